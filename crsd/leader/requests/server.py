"""Takes operators' requests, and answers each once.

An order needs a ticket that this leader gave out a moment ago, so a late or repeated copy does nothing. It is
acknowledged when every live candidate has stored it.
"""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, get_args

from crsd.actions import Job, Outbox
from crsd.leader.archive.questions import ARCHIVE_JOB, ARCHIVE_TABLE, Archive, ArchiveInput
from crsd.leader.balancer import Balancer
from crsd.leader.cluster.removals import Removals
from crsd.leader.config.shown import configuration_of
from crsd.leader.jobs import Jobs
from crsd.leader.ledger.replica import Replica
from crsd.leader.requests.latest_advice import LatestAdvice
from crsd.leader.requests.order_input import OrderInput
from crsd.leader.requests.orders import ORDER_TABLE, apply_order
from crsd.leader.requests.questions import QUESTION_TABLE, QuestionInput
from crsd.leader.roll.outlook import outlook_of
from crsd.leader.roll.progress import migrations_of
from crsd.leader.roll.roller import Roller
from crsd.model.errors import InputError, UnavailableError
from crsd.model.words.units import show_duration
from crsd.protocol.base import Term
from crsd.protocol.ledger import Version
from crsd.protocol.operator import STILL_WAITING_S, TICKET_S, VERBS, Question, Reply, Request, Status
from crsd.protocol.roll import RollRequest
from crsd.protocol.timing import nonce
from crsd.settings.schema import LEADER_PREFIX, VIEWER_PREFIX
from crsd.version import VERSION

MAX_REMEMBERED = 1000
MAX_QUESTIONS = 8
PROGRESS_EVERY_S = 5.0
GONE_AFTER_S = 5 * STILL_WAITING_S
LONGEST_QUESTION_S = 3600.0
"""For an asker who gives no sign of life, and may be long gone."""


@dataclass(frozen=True, slots=True)
class Incoming:
    """A request, who sent it and when, and how to build the status."""

    operator: str
    request: Request
    status: Callable[[], Status]
    now_s: float
    wall_s: float
    removals: Removals
    archive: Archive | None = None


@dataclass(frozen=True, slots=True)
class _Accepted:
    operator: str
    reply: Reply
    version: Version
    deadline_s: float


@dataclass(slots=True)
class _InProgress:
    job: Job
    tell_s: float
    """When the asker is next told that the work goes on."""


class RequestServer:
    """One server serves one term."""

    def __init__(
        self,
        term: Term,
        balancer: Balancer,
        replica: Replica,
        jobs: Jobs,
        roller: Roller,
        rng: random.Random,
        out: Outbox,
    ) -> None:
        self._term = term
        self._balancer = balancer
        self._replica = replica
        self._jobs = jobs
        self._roller = roller
        self._rng, self._out = rng, out
        self.advice = LatestAdvice()
        self._seen: dict[tuple[str, str], None] = {}
        self._tickets: dict[tuple[str, str | None], float] = {}
        self._accepted: list[_Accepted] = []
        self._in_progress: dict[tuple[str, str], _InProgress] = {}

    def receive(self, incoming: Incoming, *, ready: bool) -> None:
        request = incoming.request
        if work := self._in_progress.get((incoming.operator, request.id)):
            self._want(work.job, incoming)
            return
        if (incoming.operator, request.id) in self._seen:
            return
        self._seen[incoming.operator, request.id] = None
        if len(self._seen) > MAX_REMEMBERED:
            del self._seen[next(iter(self._seen))]
        if request.verb not in self.HANDLERS:
            text = f"crsd {VERSION} on {_machines([self._out.identity])} does not know `{request.verb}`: upgrade it"
            reply = Reply(id=request.id, state="failed", text=text)
        elif incoming.operator.startswith(VIEWER_PREFIX) and request.verb not in get_args(Question):
            text = f"{incoming.operator} may only ask, and `{request.verb}` is an order: use an operator's credentials"
            self._out.log("warning", "order refused", operator=incoming.operator, verb=request.verb)
            reply = Reply(id=request.id, state="failed", text=text)
        elif ready or request.verb == "status":
            reply = self.HANDLERS[request.verb](self, incoming)
        else:
            reply = Reply(id=request.id, state="later", text="a new leader is still reading the agents' journals")
        self._reply(incoming.operator, reply)

    def _status(self, incoming: Incoming) -> Reply:
        status = incoming.status()
        more = (*incoming.removals.warnings(incoming.now_s), *(incoming.archive.warnings if incoming.archive else ()))
        return Reply(id=incoming.request.id, status=replace(status, warnings=status.warnings + more))

    def _config(self, incoming: Incoming) -> Reply:
        return Reply(id=incoming.request.id, config=configuration_of(self._balancer, self._replica, incoming.now_s))

    def _history(self, incoming: Incoming) -> Reply:
        question = incoming.request
        ledger = self._balancer.writer.ledger
        if incoming.archive is None or question.query is None:
            return Reply(id=question.id, records=ledger.records)
        if self._jobs.waiting(ARCHIVE_JOB) >= MAX_QUESTIONS:
            return Reply(id=question.id, state="later", text="the leader is busy with other questions")

        def done(result: Reply | Exception, _now_s: float) -> None:
            self._in_progress.pop((incoming.operator, question.id), None)
            self._reply(incoming.operator, _failure(question, result) if isinstance(result, Exception) else result)

        snapshot = self._balancer.round_input(incoming.now_s, incoming.wall_s).snapshot
        given = ArchiveInput(incoming.archive, ledger, snapshot, incoming.wall_s)
        job = self._jobs.start(ARCHIVE_JOB, partial(ARCHIVE_TABLE[question.verb], question, given), done)
        self._in_progress[incoming.operator, question.id] = _InProgress(job, incoming.now_s + PROGRESS_EVERY_S)
        return Reply(id=question.id, state="working")

    def _follow_roll(self, incoming: Incoming) -> Reply:
        request = incoming.request
        report = self._roller.follow(request.roll or RollRequest(), incoming.now_s, incoming.wall_s)
        return Reply(id=request.id, roll=report, records=migrations_of(self._balancer.writer.ledger, request.after))

    def _plan_roll(self, incoming: Incoming) -> Reply:
        request = incoming.request
        try:
            prospect = self._roller.inquiry.prospect(request, incoming.now_s, incoming.wall_s)
        except InputError as error:
            return _failure(request, error)
        if prospect is None:
            return Reply(id=request.id, state="later", text="the nodes are still being surveyed")
        return self._question(incoming, lambda *_: Reply(id=request.id, outlook=outlook_of(request, prospect)))

    def _ticket(self, incoming: Incoming) -> Reply:
        request = incoming.request
        now_s = incoming.now_s
        self._tickets = {key: void_s for key, void_s in self._tickets.items() if now_s < void_s}
        if len(self._tickets) + len(self._accepted) >= MAX_REMEMBERED:
            return Reply(id=request.id, state="later", text="the leader is busy with other orders")
        ticket = f"{self._term.epoch}-{nonce(self._rng)}"
        # A viewer asks for a ticket only to learn the verbs, and must not be able to crowd out the operators'.
        if not incoming.operator.startswith(VIEWER_PREFIX):
            self._tickets[incoming.operator, ticket] = now_s + TICKET_S
        return Reply(id=request.id, ticket=ticket, verbs=VERBS)

    def _order(self, incoming: Incoming) -> Reply:
        operator = incoming.operator
        order = incoming.request
        now_s = incoming.now_s
        if order.ticket and not order.ticket.startswith(f"{self._term.epoch}-"):
            text = "the leader has changed, and the former one may have taken the order: see `crsd status`"
            return Reply(id=order.id, state="failed", text=text)
        if now_s >= self._tickets.pop((operator, order.ticket), now_s):
            return Reply(id=order.id, state="failed", text="the order came too late, and has no effect")
        if self._replica.error:
            text = f"the order has no effect, since the leader cannot store it: {self._replica.error}"
            return Reply(id=order.id, state="failed", text=text)
        if outdated := self._replica.unable_to_keep(order.verb, now_s):
            text = (
                f"`{order.verb}` has no effect, since a failover would lose it: upgrade crsd on {_machines(outdated)}"
            )
            return Reply(id=order.id, state="failed", text=text)
        try:
            applied = apply_order(
                OrderInput(
                    order,
                    order.person or operator,
                    self._balancer,
                    self.advice,
                    incoming.removals,
                    now_s,
                    incoming.wall_s,
                )
            )
        except InputError as error:
            return Reply(id=order.id, state="invalid", text=str(error))
        about = ", ".join(applied.sids or applied.nodes)
        self._out.log(
            "info", "order", operator=operator, verb=order.verb, about=about, reason=order.reason, person=order.person
        )
        version = self._replica.write(self._term, now_s)
        deadline_s = now_s + 1.5 * self._balancer.settings.leader.lease
        reply = Reply(
            id=order.id,
            text=applied.text,
            changed=applied.changed,
            sids=applied.sids,
            keys=applied.keys,
            skipped=applied.skipped,
        )
        self._accepted.append(_Accepted(operator, reply, version, deadline_s))
        return Reply(id=order.id, state="working", text="waiting for every candidate to store the order")

    def advance(self, now_s: float) -> None:
        """Acknowledge the orders that are now stored everywhere, and show those who wait that we are alive."""
        self._jobs.drop_unwanted(now_s)
        for (operator, key), work in self._in_progress.items():
            if now_s >= work.tell_s:
                work.tell_s = now_s + PROGRESS_EVERY_S
                self._reply(operator, Reply(id=key, state="working"))
        for order in list(self._accepted):
            lacking = self._replica.lacking(order.version, now_s)
            lacking += [] if self._replica.is_stored(order.version) else [self._out.identity]
            if lacking and now_s < order.deadline_s:
                continue
            self._accepted.remove(order)
            text = f"the order is in force, but a failover may lose it: {', '.join(lacking)} did not store it"
            self._reply(order.operator, Reply(id=order.reply.id, state="failed", text=text) if lacking else order.reply)

    def _question(self, incoming: Incoming, row: Callable[[Request, QuestionInput], Reply] | None = None) -> Reply:
        operator = incoming.operator
        question = incoming.request
        if self._jobs.waiting("question") >= MAX_QUESTIONS:
            return Reply(id=question.id, state="later", text="the leader is busy with other questions")

        def done(result: Reply | Exception, now_s: float) -> None:
            self._in_progress.pop((operator, question.id), None)
            if question.verb == "advice" and isinstance(result, Reply) and result.proposed:
                self.advice.remember(result.proposed.chains, now_s)
            if isinstance(result, TimeoutError) and question.repeats:
                # An asker who was only held up repeats the question, and the work begins anew.
                self._seen.pop((operator, question.id), None)
                self._out.log(
                    "info", "question dropped, since its asker has gone", operator=operator, verb=question.verb
                )
            else:
                self._reply(operator, _failure(question, result) if isinstance(result, Exception) else result)

        round_input = self._balancer.round_input(incoming.now_s, incoming.wall_s)
        given = QuestionInput(self._balancer, round_input, self._balancer.writer.ledger.records, self.advice.chains)
        job = self._jobs.start(
            "question", partial(row or QUESTION_TABLE[question.verb], question, given), done, read_only=True
        )
        self._in_progress[operator, question.id] = _InProgress(job, incoming.now_s + PROGRESS_EVERY_S)
        self._want(job, incoming)
        return Reply(id=question.id, state="working")

    def _want(self, job: Job, incoming: Incoming) -> None:
        if job.read_only:
            self._jobs.want(job, incoming.now_s + (GONE_AFTER_S if incoming.request.repeats else LONGEST_QUESTION_S))

    def _reply(self, operator: str, reply: Reply) -> None:
        session = reply.id.partition("-")[0]
        self._out.publish(reply.model_copy(update={"epoch": self._term.epoch}), operator, session)

    HANDLERS: ClassVar[Mapping[str, Callable[["RequestServer", Incoming], Reply]]] = {
        "status": _status,
        "config": _config,
        "ticket": _ticket,
        **dict.fromkeys(ARCHIVE_TABLE, _history),
        "plan_roll": _plan_roll,
        "follow_roll": _follow_roll,
        **dict.fromkeys(QUESTION_TABLE, _question),
        **dict.fromkeys(ORDER_TABLE, _order),
    }


def _failure(question: Request, error: Exception) -> Reply:
    if isinstance(error, InputError):
        return Reply(id=question.id, state="invalid", text=str(error))
    why = str(error) if isinstance(error, UnavailableError) else repr(error)
    if isinstance(error, TimeoutError):
        why = f"it gave up after {show_duration(LONGEST_QUESTION_S)}"
    return Reply(id=question.id, state="failed", text=f"the leader could not answer: {why}")


def _machines(candidates: list[str]) -> str:
    return ", ".join(name.removeprefix(LEADER_PREFIX) for name in candidates)
