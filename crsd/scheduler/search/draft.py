"""Finding a unit a new node: the best that has room, or one on which room can be made."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from crsd.model.moves import Chain, Move
from crsd.model.text import listed
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.constraints.overrides import CROWDING, PREFERENCES, SOFT, BarrierKind, Overrides
from crsd.scheduler.state.arrays import Flags, Floats
from crsd.scheduler.state.assignment import Assignment, Unit, footprint

_TARGETS_TRIED = 8
_TRIALS_PER_TARGET = 5
_STEEPNESS = 10
"""How much more a share above `cpu_high` or `memory_high` counts against a target."""


class Step(NamedTuple):
    """One unit's move."""

    unit: Unit
    source: int
    target: int
    overrides: Overrides


@dataclass(slots=True)
class SearchBudget:
    """A bound on the search for room, so that a hopeless cluster is planned as quickly as any other.

    It counts trials and not time: the same cluster must give the same plan.
    """

    trials: int = 3000
    """Guests considered for stepping aside."""
    states: int = 30_000
    """Arrangements reached by the exhaustive search."""


class Draft:
    """Plans moves on a layout of its own."""

    def __init__(
        self, gate: Gate, assignment: Assignment, budget: SearchBudget, present: Assignment | None = None
    ) -> None:
        """Targets that are also open in `present`, where migrations in flight have freed nothing, are preferred."""
        self.gate = gate
        self.index = gate.index
        self.assignment = assignment
        self.budget = budget
        self.present = present
        self.tight = False
        """Whether to fill the fullest node that fits, where the emptiest is usual."""
        self.planned: set[str] = set()
        self.chains: list[Chain] = []
        self._dormant: Floats = np.zeros(len(self.index.names))

    def fork(self) -> "Draft":
        """A mover that goes on from here without changing this one."""
        twin = Draft(self.gate, self.assignment.copy(), self.budget, self.present)
        twin.tight, twin.planned, twin._dormant = self.tight, self.planned.copy(), self._dormant.copy()
        twin.chains = self.chains.copy()
        return twin

    def apply(self, steps: Iterable[Step]) -> None:
        """Count these steps as made."""
        for step in steps:
            for guest in step.unit:
                self.assignment.move(guest, step.target)
                self.planned.add(guest.sid)
                self._dormant[step.target] += 0 if guest.state == "running" else max(guest.maxmem, 1)

    def commit(self, steps: list[Step], reason: str) -> None:
        """Make the steps, as one chain."""
        self.apply(steps)
        self.chains.append(self.chain(steps, reason))

    def chain(self, steps: list[Step], reason: str) -> Chain:
        """The steps as moves. `reason` is that of the moves that do more than make room."""
        names = self.index.names
        served = listed(
            dict.fromkeys(guest.sid for step in steps if not step.overrides.makes_room for guest in step.unit)
        )
        moves = []
        for unit, source, target, overrides in steps:
            bundle = unit[0].sid if len(unit) > 1 else ""
            for guest in unit:
                why = f"makes room for {served}: {reason}" if overrides.makes_room else reason
                why += "; the container restarts" if guest.is_container and guest.state == "running" else ""
                move = Move(guest.sid, names[source], names[target], overrides.work, why, bundle=bundle)
                ceiling = None if overrides.ceiling is None else self.gate.ceiling(overrides)
                moves.append(replace(move, makes_room=overrides.makes_room, ceiling=ceiling))
        return tuple(moves)

    def rehome(self, unit: Unit, overrides: Overrides, within: Flags | None = None) -> list[Step] | None:
        """The steps that take a unit elsewhere, directly if possible."""
        step = self.direct(unit, overrides, within)
        return [step] if step else self.with_room(unit, overrides, within)

    def direct(self, unit: Unit, overrides: Overrides, within: Flags | None = None) -> Step | None:
        """The unit's move to the best target that will take it as things are."""
        if self.gate.mobility(self.assignment, unit, overrides) or not self._has_room(unit, overrides, within):
            return None
        allowed = self.gate.targets(self.assignment, unit, overrides)
        if within is not None:
            allowed &= within
        if not allowed.any():
            return None
        for dislike in self._dislikes(unit, overrides):
            allowed &= dislike <= dislike.min(where=allowed, initial=np.inf) + 1e-9
        return Step(unit, self.assignment.node_of(unit[0].sid), int(allowed.argmax()), overrides)

    def _has_room(self, unit: Unit, overrides: Overrides, within: Flags | None) -> bool:
        """A quick test that spares the gate's, where thousands of guests want the same full node."""
        size = footprint(unit)
        return within is None or not size or bool((self.gate.room(self.assignment, overrides)[within] >= size).any())

    def _dislikes(self, unit: Unit, overrides: Overrides) -> Iterable[Floats]:
        """What tells allowed targets apart, the weightiest first. Lower is better."""
        gate, assignment = self.gate, self.assignment
        if overrides.waived & PREFERENCES and any(guest.sid in self.index.rulebook.of for guest in unit):
            ties = list(gate.ties(assignment, unit))
            for kinds in ({BarrierKind.BROKEN}, {BarrierKind.FAILBACK}, SOFT):
                yield sum(
                    (tie.closed.astype(float) for tie in ties if tie.kind in kinds), np.zeros(len(assignment.mem))
                )
        for guest in unit:
            for rule in self.index.rulebook.of.get(guest.sid, ()):
                if rule.type == "nodes":
                    yield -np.maximum(gate.priorities(rule)[0], -1)
                elif rule.type == "apart" and not rule.strict:
                    yield gate.company(assignment, rule, unit)
            if failed := gate.leader_state.failed_targets.get(guest.sid):
                yield self.index.flags(sorted(failed)).astype(float)
        if self.present and unit[0].sid not in self.planned:
            yield (~gate.targets(self.present, unit, overrides)).astype(float)
        yield gate.room(assignment, overrides) if self.tight and footprint(unit) else self.strain(unit)

    def shares(self, unit: Unit) -> tuple[Floats, Floats]:
        """By node: its shares of CPU and memory with the unit added."""
        index, assignment = self.index, self.assignment
        cpu = (assignment.cpu + sum(guest.cpu_used for guest in unit)) / np.maximum(index.maxcpu, 1e-9)
        mem = assignment.mem + index.reserve + footprint(unit)
        if all(guest.state != "running" for guest in unit):
            # Stopped guests are spread as if they were to be started.
            mem = mem + self._dormant + sum(guest.maxmem for guest in unit)
        return cpu, mem / np.maximum(index.maxmem, 1)

    def strain(self, unit: Unit) -> Floats:
        """By node: a convex cost of its load with the unit added."""
        high = self.index.settings.balancer.steady
        cpu, mem = self.shares(unit)
        excess = np.maximum(cpu - high.cpu_high, 0) + np.maximum(mem - high.memory_high, 0)
        strain: Floats = cpu**2 + 2 * mem**2 + _STEEPNESS * excess
        return strain

    def with_room(self, unit: Unit, overrides: Overrides, within: Flags | None = None) -> list[Step] | None:
        """The fewest steps found that clear a target for the unit and then take it there."""
        gate, assignment = self.gate, self.assignment
        if self.budget.trials <= 0 or gate.mobility(assignment, unit, overrides):
            return None
        possible = self.possible(unit, overrides) if within is None else self.possible(unit, overrides) & within
        room = gate.room(assignment, overrides)
        if room.sum(where=gate.receiving & (room > 0)) < footprint(unit):
            return None
        by_room = np.argsort(-room, kind="stable")
        best: list[Step] | None = None
        for target in by_room[possible[by_room]][:_TARGETS_TRIED]:
            steps = self.fork().clear(unit, int(target), overrides)
            if steps is not None and (best is None or moves_in(steps) + len(unit) < moves_in(best)):
                best = [*steps, Step(unit, assignment.node_of(unit[0].sid), int(target), overrides)]
                if moves_in(steps) <= 1:
                    break
        return best

    def possible(self, unit: Unit, overrides: Overrides) -> Flags:
        """By node: whether it could take the unit if its own guests were out of the way."""
        capacity = self.gate.room(self.assignment, overrides) + self.assignment.mem
        fits: Flags = np.maximum(capacity, 0) >= footprint(unit)
        return fits & self.gate.targets(self.assignment, unit, overrides.waiving(CROWDING))

    def clear(self, unit: Unit, target: int, overrides: Overrides) -> list[Step] | None:
        """Move guests off the target, on this mover's layout, until the gate would admit the unit there."""
        gate = self.gate
        assignment = self.assignment
        rulebook = self.index.rulebook
        aside = replace(overrides, makes_room=True)
        soft = BarrierKind.SOFT not in overrides.waived
        rules = rulebook.shared_by(unit)
        rivals = {sid for rule in rules if rule.type == "apart" and (rule.strict or soft) for sid in rule.guests}
        mates = set((rulebook.companions if soft else rulebook.bundles).get(unit[0].sid, ()))
        rivals -= mates
        kept = self.planned | mates
        steps: list[Step] = []

        def evict(other: Unit) -> bool:
            self.budget.trials -= 1
            if step := self.direct(other, aside):
                steps.append(step)
                self.apply([step])
            return step is not None

        self.budget.trials -= _TRIALS_PER_TARGET
        others = []
        for other in assignment.units(assignment.guests_on(target), soft=soft):
            if any(guest.sid in rivals for guest in other):
                if any(guest.sid in mates for guest in other) or not evict(other):
                    return None
            elif not any(guest.sid in kept for guest in other):
                others.append((footprint(other), other))

        size = footprint(unit)
        room = gate.room(assignment, overrides)
        elsewhere = np.delete(np.where(gate.receiving, room, 0), target).clip(0)
        largest = elsewhere.max(initial=0)
        others = [(own, other) for own, other in others if 0 < own <= largest]
        others = [(own, other) for own, other in others if not gate.mobility(assignment, other, aside)]
        others.sort(key=lambda entry: entry[0])
        while size and (lack := size - gate.room(assignment, overrides)[target]) > 0:
            if self.budget.trials <= 0 or min(sum(own for own, _ in others), elsewhere.sum()) < lack:
                return None
            # The smallest guest that is enough by itself, or else the largest.
            evict(others.pop(next((place for place, (own, _) in enumerate(others) if own >= lack), -1))[1])
        return None if gate.refusal(assignment, unit, target, overrides) else steps


def moves_in(steps: Iterable[Step]) -> int:
    """How many migrations these steps take."""
    return sum(len(step.unit) for step in steps)
