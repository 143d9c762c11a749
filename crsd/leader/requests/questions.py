"""The table of questions that take long to answer. They run as read-only jobs, beside the rounds."""

from bisect import bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import cast

from crsd.leader.balancer import Balancer, RoundInput
from crsd.model.cluster import Cluster, Guest, Resting
from crsd.model.moves import AdvisedChain, Reason
from crsd.model.needs import DOUBLE_UP
from crsd.model.series import Series
from crsd.protocol.ledger import Record
from crsd.protocol.operator import Reply, Request
from crsd.scheduler.advice import advise, plan_move
from crsd.scheduler.capacity.peak import Recorded
from crsd.scheduler.capacity.report import capacity
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.state.weeks import node_week
from crsd.scheduler.whole_plan import plan
from crsd.settings.nodes import with_domains

POINTS_PER_PAGE = 100_000


@dataclass(frozen=True, slots=True)
class QuestionInput:
    """What an answer may read, as it was when the question came."""

    balancer: Balancer
    round_input: RoundInput
    records: tuple[Record, ...]
    advice: tuple[AdvisedChain, ...] = ()
    """The advice that was given last."""


def _explain(question: Request, given: QuestionInput) -> Reply:
    round_input = given.round_input
    explanation = given.balancer.planner.explain(round_input.snapshot.cluster, round_input.leader_state, question.sid)
    records = tuple(record for record in given.records if record.move.sid == explanation.sid)
    return Reply(id=question.id, explanation=explanation, records=records)


def _plan(question: Request, given: QuestionInput) -> Reply:
    moves = plan(
        given.round_input.snapshot.cluster,
        given.balancer.settings,
        drain=question.nodes,
        ceiling=question.ceiling,
        history=given.balancer.history,
        standing=given.round_input.leader_state,
        balance=question.balance,
        double_up=DOUBLE_UP in question.risks,
    )
    return Reply(id=question.id, plan=moves)


def _capacity(question: Request, given: QuestionInput) -> Reply:
    cluster = _as_cluster_file(given.round_input.snapshot.cluster, given.round_input.leader_state)
    recorded = Recorded.of_history(given.balancer.history)
    result = capacity(cluster, given.balancer.settings, question.maxcpu or 0, question.maxmem, recorded)
    return Reply(id=question.id, capacity=result)


def _advice(question: Request, given: QuestionInput) -> Reply:
    balancer = given.balancer
    cluster = given.round_input.snapshot.cluster
    proposed = advise(cluster, balancer.settings, balancer.history, given.round_input.leader_state, given.advice)
    return Reply(id=question.id, proposed=proposed)


def _plan_move(question: Request, given: QuestionInput) -> Reply:
    cluster = given.round_input.snapshot.cluster
    target = question.nodes[0] if question.nodes else None
    proposed = plan_move(cluster, given.balancer.settings, given.round_input.leader_state, question.sid, target)
    return Reply(id=question.id, proposed=proposed)


def _load_history(question: Request, given: QuestionInput) -> Reply:
    return Reply(id=question.id, series=_page(given.balancer.history, question.after))


def _weeks(question: Request, given: QuestionInput) -> Reply:
    history = given.balancer.history
    guests = given.round_input.snapshot.guests.values()
    weeks = [history.series(question.sid)] if question.sid else []
    for node in question.nodes:
        weeks.append(node_week(history, node, (one.sid for one in guests if one.node == node), question.passages))
    return Reply(id=question.id, series=tuple(weeks))


def _snapshot(question: Request, given: QuestionInput) -> Reply:
    round_input = given.round_input
    cluster = with_domains(round_input.snapshot.cluster, given.balancer.settings)
    return Reply(id=question.id, cluster=_as_cluster_file(cluster, round_input.leader_state))


QUESTION_TABLE: Mapping[str, Callable[[Request, QuestionInput], Reply]] = {
    "advice": _advice,
    "plan_move": _plan_move,
    "explain": _explain,
    "plan": _plan,
    "capacity": _capacity,
    "past": _load_history,
    "weeks": _weeks,
    "snapshot": _snapshot,
}
"""A row raises InputError for an unknown name. The server itself answers `status`, `history` and `ticket`."""


def _as_cluster_file(cluster: Cluster, leader_state: LeaderState) -> Cluster:
    """The cluster with what a cluster file can hold of the ledger."""

    def marked(guest: Guest) -> Guest:
        if guest.sid in leader_state.pins and guest.automation == "auto":
            guest = replace(guest, automation="drain-only")
        if (wait := leader_state.waits.get(guest.sid)) is None:
            return guest
        reason = Reason.PARKED if wait.refusal.reason == Reason.FROZEN else wait.refusal.reason
        return replace(guest, resting=cast(Resting, reason.value))

    nodes = (
        replace(node, state="maintenance") if node.name in leader_state.draining and node.state == "online" else node
        for node in cluster.nodes
    )
    guests = sorted(map(marked, cluster.guests), key=lambda guest: guest.sid)
    return Cluster(tuple(nodes), tuple(guests), cluster.rules)


def _page(history: History, after: str) -> tuple[Series, ...]:
    ids = sorted(history.ids())
    page = list[Series]()
    points = 0
    for name in ids[bisect_right(ids, after) :]:
        page.append(history.series(name))
        points += len(page[-1].times) + 10
        if points >= POINTS_PER_PAGE:
            break
    return tuple(page)
