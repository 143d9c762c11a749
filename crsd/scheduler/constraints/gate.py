"""The one gate that every move passes, whichever strategy asked for it.

The checks are in the files beside this one. Those in `mobility` say whether a guest may leave at all. The others each
give a barrier: the nodes that the check closes, and the words for why. A mask of targets and the refusal of one target
are both read from those barriers, so they cannot disagree.

Balancing weighs too many moves for that. It reads `ties`, and has `receiving`, the cores and the room as arrays.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from crsd.model.cluster import Guest
from crsd.model.moves import Chain, Reason, Refusal
from crsd.model.words.text import count
from crsd.scheduler.constraints import affinity, capacity
from crsd.scheduler.constraints.barrier import Barrier, BarrierKind, BarrierKinds
from crsd.scheduler.constraints.context import Context
from crsd.scheduler.constraints.mobility import why_immovable
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.constraints.work import WORK_TABLE
from crsd.scheduler.state.arrays import Flags
from crsd.scheduler.state.assignment import Assignment, Unit


class Gate(Context):
    """The checks, for one cluster and one state of the ledger."""

    def may_leave(self, assignment: Assignment, unit: Unit, overrides: Overrides) -> bool:
        """Whether the unit may leave its node."""
        return self._immovable_member(assignment, unit, overrides) is None

    def why_stays(
        self, assignment: Assignment, unit: Unit, overrides: Overrides, guest: Guest | None = None
    ) -> Refusal | None:
        """Why the unit may not leave, as told of one member, the first by default."""
        found = self._immovable_member(assignment, unit, overrides)
        return self._told_of(guest or unit[0], assignment, overrides, *found) if found else None

    def _immovable_member(
        self, assignment: Assignment, unit: Unit, overrides: Overrides
    ) -> tuple[Guest, Refusal] | None:
        for guest in unit:
            if refusal := why_immovable(self, assignment, guest, overrides):
                return guest, refusal
        if assignment.in_transit and not overrides.begun and (mate := assignment.mate_in_transit(unit[0].sid)):
            return unit[0], Refusal(Reason.MIGRATING, f"it waits for {mate}, which it must stay with, to arrive")
        return None

    def _told_of(
        self, guest: Guest, assignment: Assignment, overrides: Overrides, culprit: Guest, refusal: Refusal
    ) -> Refusal:
        """What it means for one member of a unit that the culprit may not leave."""
        if own := why_immovable(self, assignment, guest, overrides):
            return own
        if refusal.reason is Reason.MIGRATING and culprit.sid not in assignment.in_transit:
            return refusal
        return replace(refusal, detail=f"it stays together with {culprit.sid}, which cannot move: {refusal.detail}")

    def barriers(self, assignment: Assignment, unit: Unit, overrides: Overrides) -> Iterator[Barrier]:
        """Every check on where a unit may go that is not waived, the most lasting first."""
        checks = chain(
            capacity.node_barriers(self, unit, overrides),
            self.ties(assignment, unit),
            capacity.memory_barriers(self, assignment, unit, overrides),
        )
        risks = () if overrides.makes_room else overrides.risks
        waived = overrides.waived | {BarrierKind.PARTNER} if overrides.doubles_up else overrides.waived
        if self.leader_state.dismissed and not WORK_TABLE[overrides.work].advised:
            waived |= {BarrierKind.DISMISSED}
        return (barrier for barrier in checks if barrier.kind not in waived and barrier.risk not in risks)

    def ties(self, assignment: Assignment, unit: Unit) -> Iterator[Barrier]:
        """The barriers that are particular to a unit: what its guests need of a node, and their rules."""
        needy = ruled = False
        risks = []
        for guest in unit:
            for departure in self._departures(assignment, guest):
                if self.compatibility.key(departure) is not None:
                    needy = True
                    barriers = list(self.compatibility.barriers(departure))
                    yield from (barrier for barrier in barriers if not barrier.risk)
                    risks += [barrier for barrier in barriers if barrier.risk]
            if guest.sid in self.leader_state.dismissed:
                yield self._dismissals(guest.sid)
            if guest.sid in self.index.rulebook.of:
                ruled = True
                yield from affinity.node_barriers(self, assignment, guest)
        if ruled:
            yield from affinity.partner_barriers(self, assignment, unit)
        if needy:
            # Risks come after all that forbids the move, so that nobody is told to accept one in vain.
            yield from risks
            yield from self.compatibility.room_barriers(assignment, unit)

    def _dismissals(self, sid: str) -> Barrier:
        refusals = self.leader_state.dismissed[sid]
        return Barrier(BarrierKind.DISMISSED, self.index.flags(refusals), lambda node: refusals[self.index.names[node]])

    def _departures(self, assignment: Assignment, guest: Guest) -> tuple[Guest, ...]:
        """The guest on the node that it runs on, and on the one that planned moves have taken it to."""
        if guest.sid not in assignment.moved or guest.sid in assignment.in_transit:
            return (guest,)
        return guest, replace(guest, node=self.index.names[assignment.node_of(guest.sid)])

    def ties_key(self, assignment: Assignment, unit: Unit) -> Hashable:
        """A value that units share only if they have the same ties; None for one that has none."""
        guest = unit[0]
        if len(unit) > 1 or guest.sid in assignment.in_transit or guest.sid in self.leader_state.dismissed:
            return guest.sid
        needs = self.compatibility.key(guest)
        if rules := self.index.rulebook.of.get(guest.sid):
            return needs, assignment.node_of(guest.sid), *map(id, rules)
        return needs

    def untied(self, assignment: Assignment, unit: Unit, waived: BarrierKinds = frozenset()) -> Flags:
        """By node: whether the unit's ties leave it open."""
        closed = np.zeros(len(self.receiving), dtype=bool)
        for barrier in self.ties(assignment, unit):
            if barrier.kind not in waived:
                closed |= barrier.closed
        return ~closed

    def targets(self, assignment: Assignment, unit: Unit, overrides: Overrides) -> Flags:
        """By node: whether the unit may go there, if it may leave at all."""
        closed = np.zeros(len(self.receiving), dtype=bool)
        closed[assignment.node_of(unit[0].sid)] = True
        for barrier in self.barriers(assignment, unit, overrides):
            closed |= barrier.closed
        return ~closed

    def refusal(self, assignment: Assignment, unit: Unit, target: int, overrides: Overrides) -> Refusal | None:
        """Why the unit may not move to this target."""
        if refusal := self.why_stays(assignment, unit, overrides):
            return refusal
        closing = (barrier for barrier in self.barriers(assignment, unit, overrides) if barrier.closed[target])
        return next((barrier.why(target) for barrier in closing), None)

    def why_no_target(
        self, assignment: Assignment, unit: Unit, overrides: Overrides, within: Flags | None = None
    ) -> Refusal | None:
        """Why no target, or none of those given, will take the unit: told of the one that comes closest."""
        left = np.ones(len(self.receiving), dtype=bool) if within is None else within.copy()
        left[assignment.node_of(unit[0].sid)] = False
        others = int(left.sum())
        if not others:
            return Refusal(Reason.NO_TARGET, "there is no other node for it")
        for barrier in self.barriers(assignment, unit, overrides):
            passed = left & ~barrier.closed
            if not passed.any():
                refusal = barrier.why(int(np.where(left, self.room(assignment, overrides), -np.inf).argmax()))
                rest = f"; {count(others - 1, 'other node')} cannot take it either" if others > 1 else ""
                return replace(refusal, detail=refusal.detail + rest)
            left = passed
        return None

    def obstacles(
        self, assignment: Assignment, unit: Unit, overrides: Overrides, within: Flags | None = None
    ) -> dict[str, Refusal]:
        """By sid: why each member may not leave, or has nowhere to go. Empty if the unit can move."""
        if found := self._immovable_member(assignment, unit, overrides):
            return {guest.sid: self._told_of(guest, assignment, overrides, *found) for guest in unit}
        no_target = self.why_no_target(assignment, unit, overrides, within)
        return {guest.sid: no_target for guest in unit} if no_target else {}

    def step_refusal(self, assignment: Assignment, step: Chain, overrides: Overrides) -> Refusal | None:
        """Why a planned move, or the moves of a bundle, cannot be made from this assignment."""
        index = self.index
        for move in step:
            if move.sid not in index.guests:
                return Refusal(Reason.ABSENT, f"{move.sid} is gone")
            if move.sid not in assignment.in_transit and index.names[assignment.node_of(move.sid)] != move.source:
                return Refusal(Reason.ABSENT, f"{move.sid} is not on {move.source}")
        if step[0].target not in index.number:
            return Refusal(Reason.NODE_UNAVAILABLE, f"{step[0].target} is gone")
        unit = tuple(index.guests[move.sid] for move in step)
        return self.refusal(assignment, unit, index.number[step[0].target], overrides)
