"""Finding a unit a new node: the best that has room, or one on which room can be made."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from crsd.model.moves import Chain, Move
from crsd.scheduler.gate import Gate
from crsd.scheduler.options import Flags, Floats
from crsd.scheduler.rules.names import listed
from crsd.scheduler.survey import Layout, Unit, footprint
from crsd.scheduler.terms import CROWDING, PREFERENCES, SOFT, Kind, Terms

_TARGETS_TRIED = 8
_TRIALS_PER_TARGET = 5
_STEEPNESS = 10
"""How much more a share above `cpu_high` or `memory_high` counts against a target."""


class Step(NamedTuple):
    """One unit's move."""

    unit: Unit
    source: int
    target: int
    terms: Terms


@dataclass(slots=True)
class Effort:
    """A bound on the search for room, so that a hopeless cluster is planned as quickly as any other.

    It counts trials and not time: the same cluster must give the same plan.
    """

    trials: int = 3000
    """Guests considered for stepping aside."""
    states: int = 30_000
    """Arrangements reached by the exhaustive search."""


class Mover:
    """Plans moves on a layout of its own."""

    def __init__(self, gate: Gate, layout: Layout, effort: Effort, present: Layout | None = None) -> None:
        """Targets that are also open in `present`, where migrations in flight have freed nothing, are preferred."""
        self.gate, self.survey, self.layout, self.effort, self.present = gate, gate.survey, layout, effort, present
        self.tight = False
        """Whether to fill the fullest node that fits, where the emptiest is usual."""
        self.planned: set[str] = set()
        self.chains: list[Chain] = []
        self._dormant: Floats = np.zeros(len(self.survey.names))

    def fork(self) -> "Mover":
        """A mover that goes on from here without changing this one."""
        twin = Mover(self.gate, self.layout.copy(), self.effort, self.present)
        twin.tight, twin.planned, twin._dormant = self.tight, self.planned.copy(), self._dormant.copy()
        twin.chains = self.chains.copy()
        return twin

    def apply(self, steps: Iterable[Step]) -> None:
        """Count these steps as made."""
        for step in steps:
            for guest in step.unit:
                self.layout.move(guest, step.target)
                self.planned.add(guest.sid)
                self._dormant[step.target] += 0 if guest.state == "running" else max(guest.maxmem, 1)

    def commit(self, steps: list[Step], reason: str) -> None:
        """Make the steps, as one chain."""
        self.apply(steps)
        self.chains.append(self.chain(steps, reason))

    def chain(self, steps: list[Step], reason: str) -> Chain:
        """The steps as moves. `reason` is that of the moves that do more than make room."""
        names = self.survey.names
        served = listed(dict.fromkeys(guest.sid for step in steps if not step.terms.makes_room for guest in step.unit))
        moves = []
        for unit, source, target, terms in steps:
            bundle = unit[0].sid if len(unit) > 1 else ""
            for guest in unit:
                why = f"makes room for {served}: {reason}" if terms.makes_room else reason
                why += "; the container restarts" if guest.is_container and guest.state == "running" else ""
                move = Move(guest.sid, names[source], names[target], terms.work, why, bundle=bundle)
                ceiling = None if terms.ceiling is None else self.gate.ceiling(terms)
                moves.append(replace(move, makes_room=terms.makes_room, ceiling=ceiling))
        return tuple(moves)

    def rehome(self, unit: Unit, terms: Terms, within: Flags | None = None) -> list[Step] | None:
        """The steps that take a unit elsewhere, directly if possible."""
        step = self.direct(unit, terms, within)
        return [step] if step else self.with_room(unit, terms, within)

    def direct(self, unit: Unit, terms: Terms, within: Flags | None = None) -> Step | None:
        """The unit's move to the best target that will take it as things are."""
        if self.gate.mobility(self.layout, unit, terms) or not self._has_room(unit, terms, within):
            return None
        allowed = self.gate.targets(self.layout, unit, terms)
        if within is not None:
            allowed &= within
        if not allowed.any():
            return None
        for dislike in self._dislikes(unit, terms):
            allowed &= dislike <= dislike.min(where=allowed, initial=np.inf) + 1e-9
        return Step(unit, self.layout.node_of(unit[0].sid), int(allowed.argmax()), terms)

    def _has_room(self, unit: Unit, terms: Terms, within: Flags | None) -> bool:
        """A quick test that spares the gate's, where thousands of guests want the same full node."""
        size = footprint(unit)
        return within is None or not size or bool((self.gate.room(self.layout, terms)[within] >= size).any())

    def _dislikes(self, unit: Unit, terms: Terms) -> Iterable[Floats]:
        """What tells allowed targets apart, the weightiest first. Lower is better."""
        gate, layout = self.gate, self.layout
        if terms.waived & PREFERENCES and any(guest.sid in self.survey.rulebook.of for guest in unit):
            ties = list(gate.ties(layout, unit))
            for kinds in ({Kind.BROKEN}, {Kind.FAILBACK}, SOFT):
                yield sum((tie.closed.astype(float) for tie in ties if tie.kind in kinds), np.zeros(len(layout.mem)))
        for guest in unit:
            for rule in self.survey.rulebook.of.get(guest.sid, ()):
                if rule.type == "nodes":
                    yield -np.maximum(gate.priorities(rule)[0], -1)
                elif rule.type == "apart" and not rule.strict:
                    yield gate.company(layout, rule, unit)
            if failed := gate.standing.failed_targets.get(guest.sid):
                yield self.survey.flags(sorted(failed)).astype(float)
        if self.present and unit[0].sid not in self.planned:
            yield (~gate.targets(self.present, unit, terms)).astype(float)
        yield gate.room(layout, terms) if self.tight and footprint(unit) else self.strain(unit)

    def shares(self, unit: Unit) -> tuple[Floats, Floats]:
        """By node: its shares of CPU and memory with the unit added."""
        survey, layout = self.survey, self.layout
        cpu = (layout.cpu + sum(guest.cpu_used for guest in unit)) / np.maximum(survey.maxcpu, 1e-9)
        mem = layout.mem + survey.reserve + footprint(unit)
        if all(guest.state != "running" for guest in unit):
            # Stopped guests are spread as if they were to be started.
            mem = mem + self._dormant + sum(guest.maxmem for guest in unit)
        return cpu, mem / np.maximum(survey.maxmem, 1)

    def strain(self, unit: Unit) -> Floats:
        """By node: a convex cost of its load with the unit added."""
        high, (cpu, mem) = self.survey.settings.balancer.steady, self.shares(unit)
        excess = np.maximum(cpu - high.cpu_high, 0) + np.maximum(mem - high.memory_high, 0)
        strain: Floats = cpu**2 + 2 * mem**2 + _STEEPNESS * excess
        return strain

    def with_room(self, unit: Unit, terms: Terms, within: Flags | None = None) -> list[Step] | None:
        """The fewest steps found that clear a target for the unit and then take it there."""
        gate, layout = self.gate, self.layout
        if self.effort.trials <= 0 or gate.mobility(layout, unit, terms):
            return None
        possible = self.possible(unit, terms) if within is None else self.possible(unit, terms) & within
        room = gate.room(layout, terms)
        if room.sum(where=gate.receiving & (room > 0)) < footprint(unit):
            return None
        by_room = np.argsort(-room, kind="stable")
        best: list[Step] | None = None
        for target in by_room[possible[by_room]][:_TARGETS_TRIED]:
            steps = self.fork().clear(unit, int(target), terms)
            if steps is not None and (best is None or moves_in(steps) + len(unit) < moves_in(best)):
                best = [*steps, Step(unit, layout.node_of(unit[0].sid), int(target), terms)]
                if moves_in(steps) <= 1:
                    break
        return best

    def possible(self, unit: Unit, terms: Terms) -> Flags:
        """By node: whether it could take the unit if its own guests were out of the way."""
        capacity = self.gate.room(self.layout, terms) + self.layout.mem
        fits: Flags = np.maximum(capacity, 0) >= footprint(unit)
        return fits & self.gate.targets(self.layout, unit, terms.waiving(CROWDING))

    def clear(self, unit: Unit, target: int, terms: Terms) -> list[Step] | None:
        """Move guests off the target, on this mover's layout, until the gate would admit the unit there."""
        gate, layout, rulebook = self.gate, self.layout, self.survey.rulebook
        aside = replace(terms, makes_room=True)
        soft = Kind.SOFT not in terms.waived
        rules = rulebook.shared_by(unit)
        rivals = {sid for rule in rules if rule.type == "apart" and (rule.strict or soft) for sid in rule.guests}
        mates = set((rulebook.companions if soft else rulebook.bundles).get(unit[0].sid, ()))
        rivals -= mates
        kept = self.planned | mates
        steps: list[Step] = []

        def evict(other: Unit) -> bool:
            self.effort.trials -= 1
            if step := self.direct(other, aside):
                steps.append(step)
                self.apply([step])
            return step is not None

        self.effort.trials -= _TRIALS_PER_TARGET
        others = []
        for other in layout.units(layout.guests_on(target), soft=soft):
            if any(guest.sid in rivals for guest in other):
                if any(guest.sid in mates for guest in other) or not evict(other):
                    return None
            elif not any(guest.sid in kept for guest in other):
                others.append((footprint(other), other))

        size, room = footprint(unit), gate.room(layout, terms)
        elsewhere = np.delete(np.where(gate.receiving, room, 0), target).clip(0)
        largest = elsewhere.max(initial=0)
        others = [(own, other) for own, other in others if 0 < own <= largest]
        others = [(own, other) for own, other in others if not gate.mobility(layout, other, aside)]
        others.sort(key=lambda entry: entry[0])
        while size and (lack := size - gate.room(layout, terms)[target]) > 0:
            if self.effort.trials <= 0 or min(sum(own for own, _ in others), elsewhere.sum()) < lack:
                return None
            # The smallest guest that is enough by itself, or else the largest.
            evict(others.pop(next((place for place, (own, _) in enumerate(others) if own >= lack), -1))[1])
        return None if gate.refusal(layout, unit, target, terms) else steps


def moves_in(steps: Iterable[Step]) -> int:
    """How many migrations these steps take."""
    return sum(len(step.unit) for step in steps)
