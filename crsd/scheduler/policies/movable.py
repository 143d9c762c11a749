"""The units that a balancing policy may choose from, and the terms on which each would move."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import compress

import numpy as np

from crsd.model.moves import Skipped, Work
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.constraints.overrides import SOFT, Overrides
from crsd.scheduler.policies.options import Options
from crsd.scheduler.state.arrays import Flags, Floats, Indices
from crsd.scheduler.state.assignment import Assignment, Unit, footprint
from crsd.scheduler.state.index import ClusterIndex

_OVERLOAD = Overrides(Work.OVERLOAD)
_EVENNESS = Overrides(Work.EVENNESS)
_BLOCK = 2048
"""Units whose targets are worked out at once, which bounds the memory that it takes."""


class MovableUnits:
    """Every unit that has not moved, as arrays. Guests with nothing special about them skip the gate's own checks."""

    def __init__(self, gate: Gate, assignment: Assignment) -> None:
        self._gate = gate
        self._assignment = assignment
        index = gate.index
        self._nodes: Indices = np.flatnonzero(gate.in_service)
        self._names = tuple(index.names[node] for node in self._nodes)
        self._column = {name: column for column, name in enumerate(self._names)}
        self._units: list[Unit] = []
        self._held: list[Unit] = []
        self._partnered: dict[int, set[int]] = {}
        """By a rule's id: the rows that depend on where its guests are."""

        rulebook = index.rulebook
        column = self._column
        units = self._units
        special = {*assignment.moved, *gate.leader_state.waits}
        special.update(rulebook.of, rulebook.automation, rulebook.frozen)
        rows: dict[Hashable, int] = {None: 0}
        masks = [np.ones(len(self._nodes), dtype=bool)]
        tied = {}
        cooling = []
        seen = set[str]()
        for sid, guest in index.guests.items():
            if (guest.state != "running" and sid not in rulebook.companions) or guest.node not in column:
                continue
            unit: Unit = (guest,)
            if sid in special or guest.lock or guest.blockers or guest.resting or guest.automation != "auto":
                # A bundle is entered once, under its first sid, which may be that of a stopped guest.
                if sid in seen or sid in assignment.moved:
                    continue
                unit = assignment.unit(sid, soft=True)
                seen.update(member.sid for member in unit)
                if any(member.sid in assignment.moved for member in unit):
                    continue
                if all(member.state != "running" for member in unit):
                    continue
                if gate.mobility(assignment, unit, _EVENNESS):
                    if gate.mobility(assignment, unit, _OVERLOAD):
                        self._held.append(unit)
                        continue
                    cooling.append(len(units))
            elif guest.is_container and not gate.limits.move_containers:
                self._held.append(unit)
                continue
            elif guest.allowed_nodes is None and not guest.cpu_model:
                units.append(unit)
                continue
            like = gate.likeness(assignment, unit)
            if like not in rows:
                rows[like] = len(masks)
                masks.append(self._mask(unit))
                for rule in gate.index.rulebook.shared_by(unit):
                    self._partnered.setdefault(id(rule), set()).add(rows[like])
            tied[len(units)] = rows[like]
            units.append(unit)

        self._masks: Flags = np.array(masks)
        self._restriction: Indices = np.zeros(len(units), dtype=np.intp)
        self._restriction[list(tied)] = list(tied.values())
        self._alive: Flags = np.ones(len(units), dtype=bool)
        self._rested = self._alive.copy()
        self._rested[cooling] = False
        self._source, self._footprint, self._cores = self._figures(units)
        self._place: dict[str, int] = {}

    def _figures(self, units: list[Unit]) -> tuple[Indices, Floats, Floats]:
        column = self._column
        sizes = [unit[0].footprint if len(unit) == 1 else footprint(unit) for unit in units]
        cores = [unit[0].maxcpu if len(unit) == 1 else max(guest.maxcpu for guest in unit) for unit in units]
        sources = np.array([column[unit[0].node] for unit in units], dtype=np.intp)
        return sources, np.array(sizes, dtype=float), np.array(cores, dtype=float)

    def _mask(self, unit: Unit) -> Flags:
        return self._gate.untied(self._assignment, unit)[self._nodes]

    def note_moves(self, sids: Iterable[str]) -> None:
        """Guests have moved on the layout since: they now cool down, and their partners are tied anew."""
        self._place = self._place or {guest.sid: place for place, unit in enumerate(self._units) for guest in unit}
        stale = set[int]()
        for sid in sids:
            if sid in self._place:
                self._alive[self._place[sid]] = False
            for rule in self._gate.index.rulebook.of.get(sid, ()):
                stale.update(self._partnered.get(id(rule), ()))
        if stale:
            places = np.flatnonzero(self._alive & np.isin(self._restriction, list(stale)))
            rows, first = np.unique(self._restriction[places], return_index=True)
            for row, place in zip(rows.tolist(), places[first].tolist(), strict=True):
                self._masks[row] = self._mask(self._units[place])

    def options(self, work: Work) -> Options:
        """The moves that the gate admits for this kind of work."""
        ordinary = self._ordinary(self._alive & self._rested if work is Work.EVENNESS else self._alive)
        relief = self.relief() if work is Work.OVERLOAD else {}
        return self._with_relief(ordinary, relief) if relief else ordinary

    def _room(self, overrides: Overrides) -> Floats:
        return np.where(self._gate.receiving, self._gate.room(self._assignment, overrides), -np.inf)[self._nodes]

    def _ordinary(self, keep: Flags) -> Options:
        return Options(
            self._names,
            self._room(_OVERLOAD),
            self._gate.index.maxcpu[self._nodes],
            tuple(compress(self._units, keep.tolist())),
            self._source[keep],
            self._footprint[keep],
            self._cores[keep],
            self._restriction[keep],
            self._masks.copy(),
        )

    def relief(self) -> dict[int, Overrides]:
        """The overloaded nodes that moves on the usual terms cannot relieve, with the terms that they get instead."""
        gate = self._gate
        assignment = self._assignment
        index = self._gate.index
        highest = gate.highest_ceiling
        excess = assignment.mem - highest * index.maxmem
        soft = np.zeros(len(index.names), dtype=bool)
        for rule in index.rulebook.rules:
            if not (rule.strict or (rule.type == "nodes" and rule.failback)):
                soft[[assignment.node_of(sid) for sid in rule.guests]] = True
        strained = (overloaded(gate, assignment) & soft) | (gate.in_service & (excess > 0))
        if not strained.any():
            return {}
        usual = self._ordinary(self._alive & strained[self._nodes][self._source])
        free_mem, free_cpu = np.zeros((2, len(index.names)))
        for guest in (guest for unit in compress(usual.units, _can_go(usual)) for guest in unit):
            free_mem[index.number[guest.node]] += guest.footprint
            free_cpu[index.number[guest.node]] += guest.cpu_used
        still_full = free_mem < excess
        still_hot = _above(index, assignment.cpu - free_cpu, assignment.mem - free_mem)
        return {
            node: Overrides(Work.OVERLOAD, highest if still_full[node] else None, SOFT if soft[node] else frozenset())
            for node in np.flatnonzero(strained & (still_full | (still_hot & soft))).tolist()
        }

    def _with_relief(self, usual: Options, relief: dict[int, Overrides]) -> Options:
        """The options, with the units of some nodes on easier terms."""
        gate, assignment = self._gate, self._assignment
        eased, eased_masks = [], []
        for node, overrides in relief.items():
            for unit in assignment.units(assignment.guests_on(node), soft=not overrides.waived):
                fresh = all(guest.sid not in assignment.moved for guest in unit)
                if fresh and any(g.state == "running" for g in unit) and not gate.mobility(assignment, unit, overrides):
                    eased.append(unit)
                    eased_masks.append(gate.targets(assignment, unit, overrides)[self._nodes])

        # `room` rises for all, so the usual ceiling goes into the others' masks. Those that fit equally share a row.
        keep = ~np.isin(self._nodes[usual.source], list(relief))
        fits = np.searchsorted(np.sort(usual.room), usual.footprint[keep])
        likeness = usual.restriction[keep] * (len(self._nodes) + 1) + fits
        _, first, row = np.unique(likeness, return_index=True, return_inverse=True)
        masks = usual.masks[usual.restriction[keep][first]] & (usual.footprint[keep][first, None] <= usual.room)

        units = [*compress(usual.units, keep.tolist()), *eased]
        order = sorted(range(len(units)), key=lambda place: units[place][0].sid)
        units = [units[place] for place in order]
        source, size, cores = self._figures(units)
        return replace(
            usual,
            room=self._room(max(relief.values(), key=gate.ceiling)),
            units=tuple(units),
            source=source,
            footprint=size,
            cores=cores,
            restriction=np.concatenate([1 + row, 1 + len(masks) + np.arange(len(eased))])[order],
            masks=np.vstack([usual.masks[:1], masks, *eased_masks]),
        )

    def immovable(self, sources: Flags, overrides: Overrides) -> Iterator[Skipped]:
        """The running guests on these nodes that may not leave, or that no node will take."""
        gate, assignment = self._gate, self._assignment
        options = self._ordinary(self._alive & sources[self._nodes][self._source])
        stuck = [unit for unit in self._held if sources[assignment.node_of(unit[0].sid)]]
        stuck += compress(options.units, (not free for free in _can_go(options)))
        if overrides.work is Work.EVENNESS:
            stuck += compress(self._units, (self._alive & ~self._rested & sources[self._nodes][self._source]).tolist())
        for unit in stuck:
            for sid, refusal in gate.obstacles(assignment, unit, overrides).items():
                yield Skipped(sid, unit[0].node, refusal)


def _can_go(options: Options) -> Iterator[bool]:
    """For each unit: whether any node will take it."""
    for start in range(0, len(options.units), _BLOCK):
        yield from np.logical_or.reduce(options.allowed(slice(start, start + _BLOCK)), axis=1).tolist()


def overloaded(gate: Gate, assignment: Assignment) -> Flags:
    """By node: whether it is in service and above `cpu_high` or `memory_high`."""
    return gate.in_service & _above(gate.index, assignment.cpu, assignment.mem)


def _above(index: ClusterIndex, cpu: Floats, mem: Floats) -> Flags:
    high = index.settings.balancer.steady
    return (cpu > high.cpu_high * index.maxcpu) | (mem > high.memory_high * index.maxmem)
