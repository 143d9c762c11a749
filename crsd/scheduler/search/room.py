"""Making room on a target, by moving other guests off it first."""

from dataclasses import replace

import numpy as np

from crsd.model.cluster import Rule
from crsd.scheduler.constraints.affinity import keeps_apart
from crsd.scheduler.constraints.barrier import BarrierKind
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.search.draft import Draft, Step, moves_in
from crsd.scheduler.search.target import direct_step, possible_targets
from crsd.scheduler.state.arrays import Flags
from crsd.scheduler.state.assignment import Unit, arrival_size, footprint

_TARGETS_TRIED = 8
_TRIALS_PER_TARGET = 5


def find_steps(draft: Draft, unit: Unit, overrides: Overrides, within: Flags | None = None) -> list[Step] | None:
    """The steps that take a unit to another node, or to one of those given: directly if possible."""
    return direct_steps(draft, unit, overrides, within) or steps_making_room(draft, unit, overrides, within)


def direct_steps(draft: Draft, unit: Unit, overrides: Overrides, within: Flags | None = None) -> list[Step] | None:
    """The one step that does, if no room need be made."""
    step = direct_step(draft, unit, overrides, within)
    return [step] if step else None


def steps_making_room(draft: Draft, unit: Unit, overrides: Overrides, within: Flags | None = None) -> list[Step] | None:
    """The fewest steps found that clear a target for the unit and then take it there."""
    gate = draft.gate
    if draft.budget.trials <= 0 or not gate.may_leave(draft.assignment, unit, overrides):
        return None
    room = gate.room(draft.assignment, overrides)
    if room.sum(where=gate.receiving & (room > 0)) < arrival_size(unit):
        return None
    possible = possible_targets(draft, unit, overrides)
    if within is not None:
        possible &= within
    by_room = np.argsort(-room, kind="stable")
    best: list[Step] | None = None
    for target in by_room[possible[by_room]][:_TARGETS_TRIED].tolist():
        steps = _Clearing(draft.fork(), unit, target, overrides).steps()
        if steps is not None and (best is None or moves_in(steps) + len(unit) < moves_in(best)):
            best = [*steps, Step(unit, draft.assignment.node_of(unit[0].sid), target, overrides)]
            if moves_in(steps) <= 1:
                break
    return best


class _Clearing:
    """Moves guests off one target, on a draft of its own, until the gate would admit the unit there."""

    def __init__(self, draft: Draft, unit: Unit, target: int, overrides: Overrides) -> None:
        self._draft = draft
        self._unit = unit
        self._target = target
        self._overrides = overrides
        self._aside = replace(overrides, makes_room=True)
        self._steps: list[Step] = []

    def steps(self) -> list[Step] | None:
        """None if the target cannot be cleared."""
        draft = self._draft
        draft.budget.trials -= _TRIALS_PER_TARGET
        bystanders = self._evict_rivals()
        if bystanders is None or not self._free_memory(bystanders):
            return None
        return None if draft.gate.refusal(draft.assignment, self._unit, self._target, self._overrides) else self._steps

    def _evict_rivals(self) -> list[Unit] | None:
        """Move off those that the unit must stay apart from. Gives the other units that could go; None on failure."""
        assignment = self._draft.assignment
        rulebook = assignment.index.rulebook
        soft = BarrierKind.SOFT not in self._overrides.waived
        mates = set(rulebook.mates(self._unit[0].sid, soft=soft))
        apart = [rule for rule in rulebook.shared_by(self._unit) if keeps_apart(self._draft.gate, rule, soft=soft)]
        if self._overrides.doubles_up:
            apart = []
        if not all(self._clear_domain(rule, mates, soft=soft) for rule in apart):
            return None
        rivals = {sid for rule in apart for sid in rule.guests} - mates
        kept = self._draft.planned | mates

        bystanders = []
        for other in assignment.units(assignment.guests_on(self._target), soft=soft):
            if any(guest.sid in rivals for guest in other):
                if any(guest.sid in mates for guest in other) or not self._evict(other):
                    return None
            elif not any(guest.sid in kept for guest in other):
                bystanders.append(other)
        return bystanders

    def _clear_domain(self, rule: Rule, mates: set[str], *, soft: bool) -> bool:
        """Move a rule's other guests out of the target's rack, unless the unit is in it already."""
        assignment = self._draft.assignment
        domains = assignment.index.rulebook.domains(rule)
        if domains.is_by_node or (near := domains.around(self._target))[assignment.node_of(self._unit[0].sid)]:
            return True
        for sid in rule.guests:
            if near[assignment.node_of(sid)] and (
                sid in mates or not self._evict(assignment.unit(sid, soft=soft), ~near)
            ):
                return False
        return True

    def _free_memory(self, bystanders: list[Unit]) -> bool:
        """Move bystanders off until the unit fits."""
        gate = self._draft.gate
        assignment = self._draft.assignment
        size = arrival_size(self._unit)
        room = gate.room(assignment, self._overrides)
        elsewhere = np.delete(np.where(gate.receiving, room, 0), self._target).clip(0)
        largest = elsewhere.max(initial=0)
        others = [
            (footprint(other), other)
            for other in bystanders
            if 0 < arrival_size(other) <= largest and gate.may_leave(assignment, other, self._aside)
        ]
        others.sort(key=lambda entry: entry[0])

        while size and (lack := size - gate.room(assignment, self._overrides)[self._target]) > 0:
            if self._draft.budget.trials <= 0 or min(sum(own for own, _ in others), elsewhere.sum()) < lack:
                return False
            # The smallest guest that is enough by itself, or else the largest.
            place = next((place for place, (own, _) in enumerate(others) if own >= lack), -1)
            self._evict(others.pop(place)[1])
        return True

    def _evict(self, other: Unit, within: Flags | None = None) -> bool:
        self._draft.budget.trials -= 1
        if step := direct_step(self._draft, other, self._aside, within):
            self._steps.append(step)
            self._draft.apply([step])
        return step is not None
