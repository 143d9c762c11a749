"""One round's work on one cluster and one state of the ledger, in the order of the work table."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import chain, islice

from crsd.model.moves import Chain, Reason, Refusal, Skipped, Work
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.constraints.work import PAUSED
from crsd.scheduler.policies.base import Proposal
from crsd.scheduler.policies.movable import overloaded
from crsd.scheduler.policies.view import Forecast, GatedView
from crsd.scheduler.rules.describe import describe
from crsd.scheduler.search.draft import Draft, SearchBudget
from crsd.scheduler.start_queue import StartQueue
from crsd.scheduler.state.leader_state import Decision
from crsd.scheduler.strategies.drain import drain, left_behind
from crsd.scheduler.strategies.repair import broken_rules, heed_preferences, repair, unrepaired

_MOST_ADVICE = 100
"""Chains. The advice goes out with every status."""
_COSTLY_SEARCH, _RESPITE = 2000, 5


class FutileSearches:
    """Leaves a costly search that found nothing out of the next few rounds, for as long as its task is the same."""

    def __init__(self) -> None:
        self._futile: dict[object, tuple[object, int]] = {}

    def run(self, job: Callable[[Draft], Draft], draft: Draft, task: object) -> Draft:
        """Do the job with a fresh allowance of effort."""
        last_task, respite = self._futile.pop(job, (None, 0))
        budget = draft.budget = SearchBudget()
        if respite and last_task == task:
            self._futile[job] = (task, respite - 1)
            budget.states = 0
        allowance, done = budget.states, job(draft)
        if allowance - budget.states > _COSTLY_SEARCH and len(done.chains) == len(draft.chains):
            self._futile[job] = task, _RESPITE
        return done


def first_for_each(skipped: Iterable[Skipped]) -> tuple[Skipped, ...]:
    """One entry for each guest, in the order of their sids."""
    first: dict[str, Skipped] = {}
    for entry in skipped:
        first.setdefault(entry.sid, entry)
    return tuple(first[sid] for sid in sorted(first))


class Round:
    """Everything in a round that does not depend on the time. Only the policy's hold times do."""

    def __init__(self, gate: Gate, patience: FutileSearches) -> None:
        self.gate, self._queue = gate, StartQueue(gate)
        queue, present = self._queue, self._queue.assignment
        self.settled = present.settled()
        self._broken = tuple(map(describe, broken_rules(self.settled)))
        self.held: list[Skipped] = []
        self._soft: list[Chain] = []
        if gate.leader_state.draining or gate.index.rulebook.rules:
            self._plan(
                Draft(gate, self.settled.copy(), SearchBudget(), present.copy() if present.held else None), patience
            )

        # Balancing keeps off the nodes that a drain is about to fill, as off those that migrations disturb.
        coming = (move for moves, _ in queue.waiting for move in moves if move.work is Work.DRAIN)
        touched = {node for move in chain(queue.launched, coming) for node in (move.source, move.target)}
        leader_state, usage = gate.leader_state, gate.index.usage
        if touched:
            migrations = leader_state.migrations + len(queue.launched)
            leader_state = replace(leader_state, disturbed=leader_state.disturbed | touched, migrations=migrations)
        if queue.launched:
            usage = usage.copy()
            for move in queue.launched:
                usage.begin_move(move.sid, move.target)
        self.view = GatedView(gate, present, usage, leader_state)
        if (hot := overloaded(gate, self.settled)).any():
            self.held += self.view.candidates.immovable(hot, Overrides(Work.OVERLOAD))
        self._forecast = Forecast(gate)
        self.loads = self._forecast.loads(present)

    def _plan(self, draft: Draft, patience: FutileSearches) -> None:
        draft = patience.run(drain, draft, self.gate.leader_state)
        drains = len(draft.chains)
        self._queue.offer(draft.chains)
        self.held += left_behind(draft)
        if self._broken:
            draft = patience.run(repair, draft, (self._broken, bool(self.settled.held)))
            self.held += (entry for entry in unrepaired(draft) if entry.sid not in self.settled.held)
        heed_preferences(draft, strict=True)
        repairs = len(draft.chains)
        self._queue.offer(draft.chains[drains:])
        heed_preferences(draft, strict=False)
        self._soft = draft.chains[repairs:]

    def conclude(self, decision: tuple[Proposal, ...] | Refusal, headroom: Mapping[str, bool]) -> Decision:
        """The round, given what the policy has decided."""
        queue, idle = self.queue(decision)
        forecast = Forecast(self.gate) if queue.started or queue.advised else self._forecast
        start = tuple(map(forecast.make, queue.started))
        advised = islice((moves for moves, _ in queue.advised), _MOST_ADVICE)
        advice = tuple(chain.from_iterable(map(forecast.make, advised)))

        held_up = queue.held_up()
        guests = self.gate.index.guests
        launched = {move.sid for move in queue.launched}
        waiting = [
            Skipped(move.sid, guest.node, refusal)
            for moves, refusal in held_up
            for move in moves
            if move.work is not Work.EVENNESS
            and (guest := guests.get(move.sid))
            and not (guest.migrating_to or move.sid in launched)
        ]
        return Decision(
            start=start,
            resume=tuple(queue.resumed),
            stuck=queue.stuck,
            advice=advice,
            idle=PAUSED if self.gate.leader_state.paused else held_up[0][1] if held_up else idle,
            refusals=first_for_each(waiting + [entry for entry in self.held if entry.sid not in launched]),
            broken_rules=self._broken,
            warnings=tuple(self.gate.index.rulebook.warnings),
            imbalance=self._forecast.imbalance,
            loads=self.loads,
            headroom=headroom,
        )

    def queue(self, decision: tuple[Proposal, ...] | Refusal) -> tuple[StartQueue, Refusal | None]:
        """The round's migrations with balancing and soft rules added, and why balancing went no further."""
        proposals, idle = ((), decision) if isinstance(decision, Refusal) else (decision, None)
        if not proposals and not self._soft:
            return self._queue, idle
        queue, soft = self._queue.fork(), self._soft
        for proposal in proposals:
            if proposal.work is Work.EVENNESS and soft:
                queue.offer(soft)
                soft = []
            moves = self.view.admit(proposal)
            if isinstance(moves, Refusal):
                idle = moves
                break
            waiting = len(queue.waiting)
            if any(move.sid in queue.assignment.held for move in moves):
                idle = Refusal(Reason.MIGRATING, f"{proposal.sid} is to move for the sake of a rule")
                break
            # A policy vouches only for its proposals in their order, so none may overtake one that has to wait.
            if not queue.offer([moves]) and len(queue.waiting) > waiting:
                break
        queue.offer([moves for moves in soft if queue.assignment.held.isdisjoint(move.sid for move in moves)])
        return queue, idle
