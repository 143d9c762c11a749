"""One of the leader's rounds: the strategies in their order, on one cluster and one state of the ledger."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import chain, islice
from typing import Self

from crsd.model.cluster import Rule
from crsd.model.moves import Chain, Reason, Refusal, Skipped, Work, first_for_each
from crsd.scheduler.capacity.headroom import Headroom
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.constraints.work import PAUSED, WORK_TABLE
from crsd.scheduler.forecast import Forecast
from crsd.scheduler.policies.base import PolicyDecision, Proposal
from crsd.scheduler.policies.view import GatedView
from crsd.scheduler.rules.describe import describe
from crsd.scheduler.search.draft import Draft, Search
from crsd.scheduler.search.futile import FutileSearches
from crsd.scheduler.start_queue import StartQueue
from crsd.scheduler.state.leader_state import Decision
from crsd.scheduler.strategies.drain import left_behind
from crsd.scheduler.strategies.order import POLICY_STARTS, STRATEGIES
from crsd.scheduler.strategies.ordered import PASSING, make_ordered
from crsd.scheduler.strategies.repair import unrepaired
from crsd.scheduler.strategies.violations import broken_rules

_MOST_ADVICE = 100
"""Chains. The advice goes out with every status."""


class Round:
    """Everything in a round that does not depend on the time. Only the policy's hold times do."""

    def __init__(self, gate: Gate, futile: FutileSearches) -> None:
        self.gate = gate
        queue = StartQueue(gate)
        present = queue.assignment
        self.settled = present.settled()
        """The cluster once all that is under way has arrived."""

        draft = Draft(gate, self.settled.copy(), present.copy() if present.in_transit else None)
        self._unmade = make_ordered(draft.fork()) if gate.leader_state.ordered else {}
        self._planning = _RoundPlanning(queue, draft, futile)
        for strategy in STRATEGIES[:POLICY_STARTS]:
            strategy(self._planning)

        self._broken = tuple(map(describe, self._planning.broken))
        self.view = _policy_view(queue)
        self.skipped = self._skipped(self._planning.draft)
        """The guests that a drain, a rule or an overloaded node wants moved, and that cannot move."""
        self._forecast = Forecast(gate)
        self.loads = self._forecast.loads(present)

    def _skipped(self, draft: Draft) -> list[Skipped]:
        skipped = left_behind(draft)
        broken = unrepaired(draft, self._planning.broken)
        skipped += (entry for entry in broken if entry.sid not in self.settled.in_transit)
        overloaded = self.gate.overloaded(self.settled)
        if overloaded.any():
            skipped += self.view.movable.stuck(overloaded, Work.OVERLOAD)
        return skipped

    def headroom(self) -> Headroom:
        """That of the settled cluster, which is also the policy's unless this round has planned moves."""
        return Headroom(self.gate, self.settled) if self._planning.draft.chains else self.view.headroom

    def queue(self, proposed: PolicyDecision, exposed: Sequence[str]) -> tuple[StartQueue, Refusal | None]:
        """The round's migrations, given what the policy proposes, and why balancing went no further."""
        planning = self._planning.given(self.view, proposed, exposed)
        for strategy in STRATEGIES[POLICY_STARTS:]:
            strategy(planning)
        return planning.queue, planning.idle

    def conclude(self, proposed: PolicyDecision, headroom: Mapping[str, bool], exposed: Sequence[str]) -> Decision:
        """The round's decision, given what the policy proposes and the nodes to win back headroom for."""
        queue, idle = self.queue(proposed, exposed)
        if self.gate.leader_state.paused:
            idle = PAUSED
        elif deferred := queue.deferred():
            idle = deferred[0][1]

        forecast = Forecast(self.gate) if queue.started or queue.advised else self._forecast
        start = tuple(map(forecast.make, queue.started))
        advised = islice((moves for moves, _ in queue.advised), _MOST_ADVICE)
        return Decision(
            start=start,
            resume=tuple(queue.resumed),
            stuck=queue.stuck,
            ended={key: why for key, why in self._unmade.items() if not why or why.reason not in PASSING},
            waiting=self._waiting(queue),
            advice=tuple(chain.from_iterable(map(forecast.make, advised))),
            idle=idle,
            refusals=self._refusals(queue),
            broken_rules=self._broken,
            warnings=tuple(self.gate.index.rulebook.warnings),
            imbalance=self._forecast.imbalance,
            loads=self.loads,
            headroom=headroom,
        )

    def _waiting(self, queue: StartQueue) -> dict[str, Refusal]:
        queued = {moves[0].order: why for moves, why in queue.deferred() if moves[0].order}
        return queued | {key: why for key, why in self._unmade.items() if why and why.reason in PASSING}

    def _refusals(self, queue: StartQueue) -> tuple[Skipped, ...]:
        """The guests that urgent work wants moved, and that do not start in this round."""
        guests = self.gate.index.guests
        launched = {move.sid for move in queue.launched}
        waiting = [
            Skipped(move.sid, guest.node, refusal)
            for moves, refusal in queue.deferred()
            for move in moves
            if WORK_TABLE[move.work].urgent and (guest := guests.get(move.sid)) and not guest.migrating_to
        ]
        return first_for_each(entry for entry in waiting + self.skipped if entry.sid not in launched)


def _policy_view(queue: StartQueue) -> GatedView:
    """The cluster with the migrations that the round has started so far."""
    leader_state = queue.leader_state
    usage = queue.index.usage
    # Balancing keeps off the nodes that a drain or an order is about to fill, as off those that migrations disturb.
    coming = (move for moves, _ in queue.waiting for move in moves if not WORK_TABLE[move.work].automatic)
    if touched := {node for move in chain(queue.launched, coming) for node in (move.source, move.target)}:
        migrations = leader_state.migrations + len(queue.launched)
        leader_state = replace(leader_state, disturbed=leader_state.disturbed | touched, migrations=migrations)
    if queue.launched:
        usage = usage.copy()
        for move in queue.launched:
            usage.begin_move(move.sid, move.target)
    return GatedView(queue.gate, queue.assignment, usage, leader_state)


class _RoundPlanning:
    """The `Planning` of a round. It offers each chain to the start queue."""

    _view: GatedView

    def __init__(self, queue: StartQueue, draft: Draft, futile: FutileSearches) -> None:
        self.queue = queue
        self.draft = draft
        self.broken: list[Rule] = broken_rules(draft.assignment)
        self.idle: Refusal | None = None
        self._futile = futile
        self._proposals: list[Proposal] = []
        self._exposed: list[int] = []
        self._chains_in_view = 0

    def given(self, view: GatedView, proposed: PolicyDecision, exposed: Sequence[str]) -> Self:
        """A planning that goes on from here with the policy's word on this view, without changing this one."""
        twin = copy(self)
        twin.queue = self.queue.fork()
        twin.draft = self.draft.fork()
        twin._view = view
        twin._exposed = [self.queue.index.number[name] for name in exposed]
        twin._chains_in_view = len(self.draft.chains)
        twin._proposals = [] if isinstance(proposed, Refusal) else list(proposed)
        twin.idle = proposed if isinstance(proposed, Refusal) else None
        return twin

    def exposed(self) -> list[int]:
        return self._exposed

    def search(self, search: Search, task: object = None) -> None:
        known = len(self.draft.chains)
        self.draft = self._futile.run(search, self.draft, task)
        self.queue.offer(self.draft.chains[known:])

    def follow_policy(self, only: Work | None = None) -> None:
        while self._proposals and only in (None, self._proposals[0].work):
            # A policy vouches only for its proposals in their order, so none may overtake one that has to wait.
            if not self._offer(self._proposals.pop(0)):
                self._proposals.clear()

    def _offer(self, proposal: Proposal) -> bool:
        """Whether the proposal starts, or would but for the mode, a pause or a budget."""
        moves = self._view.admit(proposal)
        if isinstance(moves, Refusal):
            self.idle = moves
            return False
        if any(move.sid in self.queue.assignment.in_transit for move in moves):
            self.idle = Refusal(Reason.MIGRATING, f"{proposal.sid} is to move for the sake of a rule")
            return False
        if refusal := self._loses_headroom(moves):
            self.idle = refusal
            return False
        self.draft.assignment.make(moves)
        waiting = len(self.queue.waiting)
        return self.queue.offer([moves]) or len(self.queue.waiting) == waiting

    def _loses_headroom(self, moves: Chain) -> Refusal | None:
        """The policy has judged that already, unless other moves were planned after it was asked."""
        is_bound = self.queue.gate.limits.keep_headroom and WORK_TABLE[moves[0].work].keeps_headroom
        if not is_bound or len(self.draft.chains) == self._chains_in_view:
            return None
        headroom = Headroom(self.queue.gate, self.draft.assignment)
        return headroom.objection(legs := headroom.legs(moves), headroom.after(legs))
