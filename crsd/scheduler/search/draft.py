"""A plan in the making: the chains so far, and the assignment that they lead to."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from crsd.model.cluster import Guest, Objection
from crsd.model.moves import Chain, Move
from crsd.model.needs import DOUBLE_UP, objections
from crsd.model.words.names import Names
from crsd.model.words.text import listed
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.state.arrays import Floats
from crsd.scheduler.state.assignment import Assignment, Unit, arrival_size

_DOUBLES_UP = Objection("it joins a guest that it should be apart from, until a node is free again", risk=DOUBLE_UP)


class Step(NamedTuple):
    """One unit's move."""

    unit: Unit
    source: int
    target: int
    overrides: Overrides


def moves_in(steps: Iterable[Step]) -> int:
    """How many migrations these steps take."""
    return sum(len(step.unit) for step in steps)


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
    """A search tries its moves on a fork, and keeps the fork that turns out best."""

    def __init__(self, gate: Gate, assignment: Assignment, present: Assignment | None = None) -> None:
        """Targets that are also open in `present`, where running migrations have freed nothing, are preferred."""
        self.gate = gate
        self.index = gate.index
        self.assignment = assignment
        self.present = present
        self.budget = SearchBudget()
        """Forks share it."""
        self.tight = False
        """Whether to fill the fullest node that fits, where the emptiest is usual."""
        self.planned: set[str] = set()
        self.chains: list[Chain] = []
        self._stopped_mem: Floats = np.zeros(len(self.index.names))
        """By node: the configured memory of the stopped guests that are planned to go there."""

    def fork(self) -> Self:
        """A draft that goes on from here without changing this one."""
        twin = copy(self)
        twin.assignment = self.assignment.copy()
        twin.planned = self.planned.copy()
        twin.chains = self.chains.copy()
        twin._stopped_mem = self._stopped_mem.copy()
        return twin

    def apply(self, steps: Iterable[Step]) -> None:
        """Count these steps as made."""
        for step in steps:
            for guest in step.unit:
                self.assignment.move(guest, step.target)
                self.planned.add(guest.sid)
                if guest.state != "running":
                    self._stopped_mem[step.target] += max(guest.maxmem, 1)

    def commit(self, steps: list[Step], reason: str) -> None:
        """Make the steps, as one chain."""
        self.apply(steps)
        self.chains.append(self.chain(steps, reason))

    def chain(self, steps: list[Step], reason: str) -> Chain:
        """The steps as moves. `reason` is that of the moves that do more than make room."""
        served = dict.fromkeys(guest.sid for step in steps if not step.overrides.makes_room for guest in step.unit)
        for_room = f"makes room for {listed(served)}: {reason}"
        return tuple(
            self._move(guest, step, for_room if step.overrides.makes_room else reason)
            for step in steps
            for guest in step.unit
        )

    def _move(self, guest: Guest, step: Step, reason: str) -> Move:
        unit, source, target, overrides = step
        index = self.index
        risks = [own for own in objections(guest, index.nodes[source], index.nodes[target]) if own.risk]
        if overrides.doubles_up:
            risks.append(_DOUBLES_UP)
        remarks = ["the container restarts"] if guest.restarts_when_moved else []
        remarks += [f"takes a risk: {risk.cause}" for risk in risks]
        return Move(
            guest.sid,
            index.names[source],
            index.names[target],
            overrides.work,
            Names(index.guests).sentence("; ".join([reason, *remarks])),
            makes_room=overrides.makes_room,
            bundle=unit[0].sid if len(unit) > 1 else "",
            ceiling=None if overrides.ceiling is None else self.gate.ceiling(overrides),
            risks=tuple(sorted({risk.risk for risk in risks})),
            name=guest.name,
        )

    def shares_with(self, unit: Unit) -> tuple[Floats, Floats]:
        """By node: its shares of CPU and memory with the unit added."""
        if all(guest.state != "running" for guest in unit):
            # Stopped guests are spread as if they were to be started.
            return self.assignment.shares(more_mem=self._stopped_mem + sum(guest.maxmem for guest in unit))
        return self.assignment.shares(sum(guest.cpu_used for guest in unit), arrival_size(unit))


Search = Callable[[Draft], Draft]
"""Gives the draft, or a fork of it, with the chains that it has found added."""
