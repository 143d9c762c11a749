"""Takes the ledger's roll through its steps: gathers what each may know, and acts on its verdict."""

import math
import random
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from crsd.actions import Outbox
from crsd.leader.balancer import Balancer, RoundInput
from crsd.leader.cluster.receiver import ReportReceiver
from crsd.leader.ledger.given import subject_of
from crsd.leader.ledger.order_log import log_of
from crsd.leader.ledger.replica import Replica
from crsd.leader.roll.entry import enter
from crsd.leader.roll.holdups import drain_holdup, return_holdup
from crsd.leader.roll.inquiry import Inquiry
from crsd.leader.roll.progress import progress_of
from crsd.leader.roll.steps import STEPS, Situation, Step
from crsd.leader.roll.surveys import Answer, Surveys
from crsd.leader.roll.verdicts import Verdict, Wait, failed, turned_back
from crsd.model.moves import Move, Refusal, Skipped
from crsd.model.survey import Survey
from crsd.model.words.units import show_duration
from crsd.protocol.agent import Result
from crsd.protocol.operator import Drain
from crsd.protocol.roll import Claim, Roll, RollProgress, RollReport, RollRequest
from crsd.protocol.timing import Timing, nonce

_UNKNOWN_STEP = "a later release has taken it to a step that this one does not know"


@dataclass(slots=True)
class _Clocks:
    """When this leader first saw the step, saw it hopeless, and saw it ready to end."""

    of: tuple[object, ...]
    began_s: float
    hopeless_s: float | None = None
    ready_s: float | None = None


class Roller:
    """Serves one term. All that a successor needs is in the ledger."""

    def __init__(
        self,
        balancer: Balancer,
        receiver: ReportReceiver,
        replica: Replica,
        surveys: Surveys,
        drains: Callable[[RoundInput], tuple[Drain, ...]],
        waiting: Callable[[], Mapping[str, Refusal]],
        rng: random.Random,
        out: Outbox,
    ) -> None:
        self.inquiry = Inquiry(balancer, receiver, surveys)
        self._surveys = surveys
        self._balancer = balancer
        self._receiver = receiver
        self._replica = replica
        self._drains = drains
        self._waiting = waiting
        self._rng = rng
        self._out = out
        self._clocks = _Clocks((), math.inf)
        self._wait = Wait("")
        self._logged: tuple[object, ...] = ()
        self._due_s = -math.inf
        self._first_s = math.inf
        self._heard: dict[str, tuple[float, str]] = {}
        """By runner: when it last asked, and the claim whose update it was running."""

    @property
    def _timing(self) -> Timing:
        return Timing.of(self._balancer.settings)

    def receive(self, node: str, result: Result, now_s: float) -> None:
        if self._surveys.receive(node, result, now_s):
            self._due_s = now_s

    def progress(self, roll: Roll) -> RollProgress:
        return progress_of(roll, self._balancer.writer.ledger.draining, self._wait_of(roll).why)

    def follow(self, asker: RollRequest, now_s: float, wall_s: float) -> RollReport | None:
        """The answer to a command that follows the roll. Asking is its runner's sign of life."""
        writer = self._balancer.writer
        if writer.ledger.roll is None:
            return None
        runners = {writer.ledger.roll.runner, _runner_of(writer.ledger.roll)} - {""}
        if asker.runner in runners:
            self._heard = {mark: said for mark, said in self._heard.items() if mark in runners}
            self._heard[asker.runner] = now_s, asker.claim
            self._due_s = now_s
            self.advance(now_s, wall_s)
        roll = writer.ledger.roll
        report = RollReport(self.progress(roll), tuple(guest for node in roll.nodes for guest in node.away))
        if roll.open_claim and asker.runner and asker.runner == roll.open_claim.runner:
            return replace(report, claim=roll.open_claim.id, may_begin=self._wait_of(roll).may_begin)
        return report

    def _wait_of(self, roll: Roll) -> Wait:
        return self._wait if self._clocks.of == _key(roll) else Wait("")

    def advance(self, now_s: float, wall_s: float) -> None:
        self.heed_doubts()
        writer = self._balancer.writer
        roll = writer.ledger.roll
        if roll is None:
            return
        self._first_s = min(self._first_s, now_s)
        is_due = now_s >= self._due_s or self._clocks.of != _key(roll)
        if is_due and (roll.is_open or roll.noout):
            self._due_s = now_s + min(self._balancer.settings.balancer.interval, self._timing.beat_s)
            if (onward := self._next(roll, now_s, wall_s)) != roll:
                enter(self._balancer, onward, now_s, wall_s)
        self._log(cast(Roll, writer.ledger.roll))

    def heed_doubts(self) -> None:
        """Call this as soon as a sign of missed orders is in the ledger, since `crsd resume` wipes that."""
        writer = self._balancer.writer
        if writer.ledger.roll and (doubt := self._doubt(writer.ledger.roll)):
            writer.set_roll(writer.ledger.roll.with_doubt(doubt), is_order=False)

    def _log(self, roll: Roll) -> None:
        if self._logged != _key(roll) and (self._logged or roll.is_open):
            self._logged = _key(roll)
            if roll.state == "failed":
                self._out.log("error", "roll failed", node=roll.node.name, step=roll.step, why=roll.failure)
            else:
                self._out.log("info", "roll", node=roll.node.name, step=roll.step, state=roll.state)

    def _doubt(self, roll: Roll) -> str:
        writer = self._balancer.writer
        if not roll.is_open or roll.doubted:
            return ""
        if writer.missed:
            return "this leader may have missed a part of it"
        if roll.step not in STEPS:
            return _UNKNOWN_STEP
        if STEPS[roll.step].drained and roll.node.name not in writer.ledger.draining:
            return "its node's drain has been lost"
        return ""

    def _next(self, roll: Roll, now_s: float, wall_s: float) -> Roll:
        is_held = self._balancer.writer.ledger.paused and not roll.aborting
        if self._clocks.of != _key(roll) or (is_held and roll.state == "running"):
            self._clocks = _Clocks(_key(roll), now_s)
            self._surveys.begin_step(roll.node.name)
        self._wait = Wait("crsd is paused, until `crsd resume`" if is_held else "")
        if roll.noout and not roll.doubted and not (roll.state == "running" and STEPS[roll.step].noout):
            roll = self._clear_noout(roll, now_s)
        if roll.state != "running" or is_held:
            return roll
        if roll.aborting and (back := turned_back(roll)) != roll:
            return back
        step = STEPS[roll.step]
        ask = partial(self._surveys.ask, roll.node.name, self._clocks.began_s, now_s, thorough=step.thorough)
        answer = ask() if step.surveyed else None
        verdict = step.judge(self._situation(roll, answer, now_s, wall_s))
        if step.lingers:
            verdict = self._lingered(verdict, answer)
        return verdict if isinstance(verdict, Roll) else self._waited(roll, step, verdict, answer, now_s)

    def _lingered(self, verdict: Verdict, answer: Answer | None) -> Verdict:
        clocks = self._clocks
        if isinstance(verdict, Wait) or answer is None:
            clocks.ready_s = None
            return verdict
        if clocks.ready_s is None:
            clocks.ready_s = answer.asked_s
        has_held = answer.asked_s >= clocks.ready_s + self._timing.silence_s
        return verdict if has_held else Wait("it answers, and has yet to show that it stays up")

    def _waited(self, roll: Roll, step: Step, wait: Wait, answer: Answer | None, now_s: float) -> Roll:
        node = roll.node.name
        clocks = self._clocks
        if error := self._surveys.errand_error(node):
            wait = replace(wait, why=error, is_hopeless=True) if wait.errand else wait
        self._wait = replace(wait, may_begin=bool(wait.may_begin and answer and answer.is_of_this_moment(now_s)))
        if wait.errand:
            self._surveys.order(node, wait.errand, now_s, roll.claim.after_run if roll.claim else "")
        if not (wait.is_hopeless or (step.out and roll.aborting and roll.failure)):
            clocks.hopeless_s = None
        elif clocks.hopeless_s is None:
            clocks.hopeless_s = now_s
        elif now_s >= clocks.hopeless_s + 2 * (self._timing.silence_s + self._timing.lease_s):
            return failed(roll, wait.why)
        patience_s = roll.timeout_s or step.patience_s
        if now_s >= clocks.began_s + patience_s:
            return failed(roll, f"after {show_duration(patience_s)}, {wait.why}")
        return roll

    def _clear_noout(self, roll: Roll, now_s: float) -> Roll:
        """Any node can do that, and the roll's own may be down."""
        for node in (roll.node.name, *roll.peers):
            if not self._balancer.reports.is_fresh(node, now_s):
                continue
            answer = self._surveys.ask(node, self._clocks.began_s, now_s)
            if answer is None:
                break
            if answer.survey and answer.survey.noout is False:
                return replace(roll, noout=False)
            if answer.survey and answer.survey.can_switch_noout:
                self._surveys.order(node, "clear-noout", now_s)
                break
        return roll

    def _situation(self, roll: Roll, answer: Answer | None, now_s: float, wall_s: float) -> Situation:
        balancer = self._balancer
        ledger = balancer.writer.ledger
        node = roll.node.name
        moves = [migration.move for migration in ledger.flights.values()]
        moves += (move for chain in ledger.chains.values() for move in chain.todo)
        newest = max(log_of(ledger).terms)
        is_stored = self._replica.is_stored(newest) and not self._replica.lacking(newest, now_s)
        stats = (agent.stats for name, agent in self._receiver.agents.items() if name in roll.peers)
        told = (each.orders for each in stats if each and each.orders is not None)
        peers = (peer for peer in roll.peers if subject_of("forget", peer) not in ledger.given)
        homeward = {key: ledger.ordered[key] for key in roll.homeward if key in ledger.ordered}
        claim = roll.open_claim
        return Situation(
            roll=roll,
            survey=answer.survey if answer else None,
            silence=f"it cannot be surveyed: {answer.error}" if answer else "it has yet to answer",
            absent=tuple(peer for peer in peers if not balancer.reports.is_fresh(peer, now_s)),
            holdup=partial(self._holdup, node, now_s, wall_s),
            is_moving=any(node in (move.source, move.target) for move in moves),
            coming=return_holdup(homeward, self._waiting()),
            away=tuple(_kept_away(entry.moves[0], entry.refusal) for entry in homeward.values() if entry.refusal),
            is_stored=is_stored,
            is_known=is_stored and all(any(own.includes(newest) for own in orders) for orders in told),
            runner=self._runner_wait(_runner_of(roll), now_s),
            has_begun=bool(claim and self._heard.get(claim.runner, (0, ""))[1] == claim.id),
            is_paused=ledger.paused,
            new_claim=partial(self._new_claim, roll, now_s),
            clock_s=balancer.writer.clock(now_s),
        )

    def _holdup(self, node: str, now_s: float, wall_s: float, left_to_ha: Container[str]) -> Wait | None:
        round_input = self._balancer.round_input(now_s, wall_s)
        drain = next(drain for drain in self._drains(round_input) if drain.node == node)
        return drain_holdup(drain, round_input.snapshot.guests, left_to_ha)

    def _runner_wait(self, runner: str, now_s: float) -> Wait | None:
        heard_s = self._heard.get(runner, (-math.inf, ""))[0]
        window_s = self._timing.lease_s + self._timing.silence_s
        if not runner or now_s < heard_s + window_s:
            return None
        return Wait("the `crsd roll` that runs its update is silent", now_s >= self._first_s + window_s)

    def _new_claim(self, roll: Roll, now_s: float, survey: Survey) -> Claim:
        return Claim(nonce(self._rng), self._balancer.writer.clock(now_s), roll.runner, survey.update.mark)


def _kept_away(move: Move, refusal: Refusal) -> Skipped:
    return Skipped(move.sid, move.source, refusal, move.name)


def _runner_of(roll: Roll) -> str:
    return roll.open_claim.runner if roll.open_claim else roll.runner


def _key(roll: Roll) -> tuple[object, ...]:
    """Whenever this changes, a step begins."""
    return roll.id, roll.state, roll.aborting, roll.position, roll.step
