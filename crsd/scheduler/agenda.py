"""One round's work on one cluster and one state of the ledger, in the order of the work table."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import chain, islice

from crsd.model.moves import Chain, Reason, Refusal, Skipped, Work
from crsd.scheduler.board import Forecast, GatedBoard
from crsd.scheduler.candidates import overloaded
from crsd.scheduler.dispatch import Dispatch
from crsd.scheduler.drain import drain, left_behind
from crsd.scheduler.gate import Gate
from crsd.scheduler.mover import Effort, Mover
from crsd.scheduler.permits import PAUSED
from crsd.scheduler.policy import Proposal
from crsd.scheduler.repair import broken_rules, heed_preferences, repair, unmended
from crsd.scheduler.rules.names import describe
from crsd.scheduler.standing import Round
from crsd.scheduler.terms import Terms

_MOST_ADVICE = 100
"""Chains. The advice goes out with every status."""
_COSTLY_SEARCH, _RESPITE = 2000, 5


class Patience:
    """Leaves a costly search that found nothing out of the next few rounds, for as long as its task is the same."""

    def __init__(self) -> None:
        self._futile: dict[object, tuple[object, int]] = {}

    def run(self, job: Callable[[Mover], Mover], mover: Mover, task: object) -> Mover:
        """Do the job with a fresh allowance of effort."""
        last_task, respite = self._futile.pop(job, (None, 0))
        effort = mover.effort = Effort()
        if respite and last_task == task:
            self._futile[job], effort.states = (task, respite - 1), 0
        allowance, done = effort.states, job(mover)
        if allowance - effort.states > _COSTLY_SEARCH and len(done.chains) == len(mover.chains):
            self._futile[job] = task, _RESPITE
        return done


def first_for_each(skipped: Iterable[Skipped]) -> tuple[Skipped, ...]:
    """One entry for each guest, in the order of their sids."""
    first: dict[str, Skipped] = {}
    for entry in skipped:
        first.setdefault(entry.sid, entry)
    return tuple(first[sid] for sid in sorted(first))


class Agenda:
    """Everything in a round that does not depend on the time. Only the policy's hold times do."""

    def __init__(self, gate: Gate, patience: Patience) -> None:
        self.gate, self._dispatch = gate, Dispatch(gate)
        dispatch, present = self._dispatch, self._dispatch.layout
        self.settled = present.settled()
        self._broken = tuple(map(describe, broken_rules(self.settled)))
        self.held: list[Skipped] = []
        self._soft: list[Chain] = []
        if gate.standing.draining or gate.survey.rulebook.rules:
            self._plan(Mover(gate, self.settled.copy(), Effort(), present.copy() if present.held else None), patience)

        # Balancing keeps off the nodes that a drain is about to fill, as off those that migrations disturb.
        coming = (move for moves, _ in dispatch.waiting for move in moves if move.work is Work.DRAIN)
        touched = {node for move in chain(dispatch.launched, coming) for node in (move.source, move.target)}
        standing, usage = gate.standing, gate.survey.usage
        if touched:
            migrations = standing.migrations + len(dispatch.launched)
            standing = replace(standing, disturbed=standing.disturbed | touched, migrations=migrations)
        if dispatch.launched:
            usage = usage.copy()
            for move in dispatch.launched:
                usage.begin_move(move.sid, move.target)
        self.board = GatedBoard(gate, present, usage, standing)
        if (hot := overloaded(gate, self.settled)).any():
            self.held += self.board.candidates.immovable(hot, Terms(Work.OVERLOAD))
        self._forecast = Forecast(gate)
        self.loads = self._forecast.loads(present)

    def _plan(self, mover: Mover, patience: Patience) -> None:
        mover = patience.run(drain, mover, self.gate.standing)
        drains = len(mover.chains)
        self._dispatch.offer(mover.chains)
        self.held += left_behind(mover)
        if self._broken:
            mover = patience.run(repair, mover, (self._broken, bool(self.settled.held)))
            self.held += (entry for entry in unmended(mover) if entry.sid not in self.settled.held)
        heed_preferences(mover, strict=True)
        repairs = len(mover.chains)
        self._dispatch.offer(mover.chains[drains:])
        heed_preferences(mover, strict=False)
        self._soft = mover.chains[repairs:]

    def conclude(self, decision: tuple[Proposal, ...] | Refusal, headroom: Mapping[str, bool]) -> Round:
        """The round, given what the policy has decided."""
        dispatch, idle = self.dispatch(decision)
        forecast = Forecast(self.gate) if dispatch.started or dispatch.advised else self._forecast
        start = tuple(map(forecast.make, dispatch.started))
        advised = islice((moves for moves, _ in dispatch.advised), _MOST_ADVICE)
        advice = tuple(chain.from_iterable(map(forecast.make, advised)))

        held_up = dispatch.held_up()
        guests, launched = self.gate.survey.guests, {move.sid for move in dispatch.launched}
        waiting = [
            Skipped(move.sid, guest.node, refusal)
            for moves, refusal in held_up
            for move in moves
            if move.work is not Work.EVENNESS
            and (guest := guests.get(move.sid))
            and not (guest.migrating_to or move.sid in launched)
        ]
        return Round(
            start=start,
            resume=tuple(dispatch.resumed),
            stuck=dispatch.stuck,
            advice=advice,
            idle=PAUSED if self.gate.standing.paused else held_up[0][1] if held_up else idle,
            refusals=first_for_each(waiting + [entry for entry in self.held if entry.sid not in launched]),
            broken_rules=self._broken,
            warnings=tuple(self.gate.survey.rulebook.warnings),
            imbalance=self._forecast.imbalance,
            loads=self.loads,
            headroom=headroom,
        )

    def dispatch(self, decision: tuple[Proposal, ...] | Refusal) -> tuple[Dispatch, Refusal | None]:
        """The round's migrations with balancing and soft rules added, and why balancing went no further."""
        proposals, idle = ((), decision) if isinstance(decision, Refusal) else (decision, None)
        if not proposals and not self._soft:
            return self._dispatch, idle
        dispatch, soft = self._dispatch.fork(), self._soft
        for proposal in proposals:
            if proposal.work is Work.EVENNESS and soft:
                dispatch.offer(soft)
                soft = []
            moves = self.board.admit(proposal)
            if isinstance(moves, Refusal):
                idle = moves
                break
            waiting = len(dispatch.waiting)
            if any(move.sid in dispatch.layout.held for move in moves):
                idle = Refusal(Reason.MIGRATING, f"{proposal.sid} is to move for the sake of a rule")
                break
            # A policy vouches only for its proposals in their order, so none may overtake one that has to wait.
            if not dispatch.offer([moves]) and len(dispatch.waiting) > waiting:
                break
        dispatch.offer([moves for moves in soft if dispatch.layout.held.isdisjoint(move.sid for move in moves)])
        return dispatch, idle
