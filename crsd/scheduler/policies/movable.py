"""The units that a balancing policy may choose from."""

from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from itertools import compress
from operator import attrgetter, itemgetter

import numpy as np

from crsd.model.moves import Skipped, Work
from crsd.scheduler.constraints import mobility
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.constraints.work import WORK_TABLE
from crsd.scheduler.policies.options import Options
from crsd.scheduler.state.arrays import Flags, Floats, Indices
from crsd.scheduler.state.assignment import LARGE_RULE, Assignment, Unit, arrival_size, footprint

_OVERLOAD = Overrides(Work.OVERLOAD)
_EVENNESS = Overrides(Work.EVENNESS)


class MovableUnits:
    """Every unit that has not moved and may leave, as arrays.

    Most guests have nothing special about them, and are entered without asking the gate. Units with equal ties share
    one row in `masks`. A column is a place in `nodes`.
    """

    def __init__(self, gate: Gate, assignment: Assignment) -> None:
        self.gate = gate
        self.assignment = assignment
        self.nodes: Indices = np.flatnonzero(gate.in_service)
        """[column] The number of each node in service."""
        self._names = tuple(gate.index.names[node] for node in self.nodes)
        self._column = {name: column for column, name in enumerate(self._names)}
        self._units: list[Unit] = []
        self._immovable: list[Unit] = []
        self._place: dict[str, int] = {}
        self._firsts: list[Unit] = []
        """[row, less one] The unit for which a mask was made."""

        tied, cooling = self._enter_units()
        self._masks, self._restriction = self._restrictions(tied)
        self._unmoved: Flags = np.ones(len(self._units), dtype=bool)
        self._cooling: Flags = ~self._unmoved
        self._cooling[cooling] = True
        self._source, self._footprint, self._arrival_size, self._cores = self.arrays(self._units)

    def _enter_units(self) -> tuple[list[int], list[int]]:
        """Fill the lists of units. Gives the places of those that may have ties, and of those in cooldown."""
        gate, assignment = self.gate, self.assignment
        index, units = gate.index, self._units
        special = mobility.suspects(gate).union(assignment.moved, index.rulebook.companions)
        needy = gate.compatibility.suspects().union(index.rulebook.of)
        tied, cooling = [], []
        seen = set(assignment.moved)
        for sid, guest in index.guests.items():
            if guest.node not in self._column:
                continue
            if sid not in special:
                if guest.state == "running":
                    if sid in needy:
                        tied.append(len(units))
                    units.append((guest,))
            # A bundle is entered once, under its first sid, which may be that of a stopped guest.
            elif sid not in seen and (unit := self._fresh_unit(sid, seen)):
                if not gate.may_leave(assignment, unit, _OVERLOAD):
                    self._immovable.append(unit)
                    continue
                if not gate.may_leave(assignment, unit, _EVENNESS):
                    cooling.append(len(units))
                tied.append(len(units))
                units.append(unit)
        return tied, cooling

    def _fresh_unit(self, sid: str, seen: set[str]) -> Unit | None:
        unit = self.assignment.unit(sid, soft=True)
        seen.update(member.sid for member in unit)
        return unit if self.is_balanced(unit) else None

    def is_balanced(self, unit: Unit) -> bool:
        """Whether balancing considers the unit at all: some guest of it runs, and none has moved."""
        moved = self.assignment.moved
        return any(guest.state == "running" for guest in unit) and not any(guest.sid in moved for guest in unit)

    def _restrictions(self, tied: list[int]) -> tuple[Flags, Indices]:
        """The masks of targets, and each unit's row among them."""
        rows: dict[Hashable, int] = {None: 0}
        masks = [np.ones(len(self.nodes), dtype=bool)]
        tied_rows = []
        for place in tied:
            unit = self._units[place]
            key = self.gate.ties_key(self.assignment, unit)
            if key not in rows:
                rows[key] = len(masks)
                masks.append(self._mask(unit))
                self._firsts.append(unit)
            tied_rows.append(rows[key])
        restriction = np.zeros(len(self._units), dtype=np.intp)
        restriction[tied] = tied_rows
        return np.array(masks), restriction

    @cached_property
    def _partnered(self) -> dict[Hashable, set[int]]:
        """By a rule's id, or by what guests take: the rows that depend on where its guests are."""
        partnered = dict[Hashable, set[int]]()
        for row, unit in enumerate(self._firsts, 1):
            for shared in self._shared(unit):
                partnered.setdefault(shared, set()).add(row)
        return partnered

    def _shared(self, unit: Unit) -> Iterator[Hashable]:
        yield from map(id, self.gate.index.rulebook.shared_by(unit))
        yield from (name for guest in unit for name in guest.takes or ())

    def _mask(self, unit: Unit) -> Flags:
        known, sid = self.gate.index.known_masks, unit[0].sid
        if (places := self._only_ties(unit)) is None:
            return self.gate.untied(self.assignment, unit)[self.nodes]
        if sid not in known or known[sid][0] != places:
            known[sid] = places, self.gate.untied(self.assignment, unit)
        return known[sid][1][self.nodes]

    def _only_ties(self, unit: Unit) -> object:
        """Where its partners are, for a lone guest that nothing else ties. Its mask then outlasts the round."""
        gate, guest = self.gate, unit[0]
        rules = gate.index.rulebook.of.get(guest.sid, ())
        if len(unit) > 1 or guest.sid in gate.leader_state.dismissed or gate.compatibility.key(guest) is not None:
            return None
        if not all(gate.separates(rule) and len(rule.guests) <= LARGE_RULE for rule in rules):
            return None
        return [self.assignment.nodes_of(sid) for rule in rules for sid in rule.guests]

    def arrays(self, units: list[Unit]) -> tuple[Indices, Floats, Floats, Floats]:
        """These units' `source`, `footprint`, `arrival_size` and `cores`, as in `Options`."""
        firsts = list(map(itemgetter(0), units))
        sources = np.array([self._column[guest.node] for guest in firsts], dtype=np.intp)
        sizes, arrivals, cores = (
            np.fromiter(map(attrgetter(name), firsts), float, len(firsts))
            for name in ("footprint", "arrival_size", "maxcpu")
        )
        for place in np.flatnonzero(np.fromiter(map(len, units), np.intp, len(units)) > 1).tolist():
            sizes[place] = footprint(units[place])
            arrivals[place] = arrival_size(units[place])
            cores[place] = max(guest.maxcpu for guest in units[place])
        return sources, sizes, arrivals, cores

    def note_moves(self, sids: Iterable[str]) -> None:
        """Guests have moved on the assignment since: they move no further, and their partners are tied anew."""
        self._place = self._place or {guest.sid: place for place, unit in enumerate(self._units) for guest in unit}
        stale = set[int]()
        for sid in sids:
            if sid in self._place:
                self._unmoved[self._place[sid]] = False
            for shared in self._shared((self.gate.index.guests[sid],)):
                stale.update(self._partnered.get(shared, ()))
        if stale:
            places = np.flatnonzero(self._unmoved & np.isin(self._restriction, list(stale)))
            rows, first = np.unique(self._restriction[places], return_index=True)
            for row, place in zip(rows.tolist(), places[first].tolist(), strict=True):
                self._masks[row] = self._mask(self._units[place])

    def room(self, overrides: Overrides) -> Floats:
        """[column] The bytes that each node may still take; minus infinity if it receives nothing."""
        receiving = self.gate.receiving & ~self.gate.spared(overrides.work)
        return np.where(receiving, self.gate.room(self.assignment, overrides), -np.inf)[self.nodes]

    def options(self, work: Work, sources: Flags | None = None) -> Options:
        """The moves that the gate admits for this kind of work without any override, off these nodes or off all."""
        keep = self._unmoved & ~self._waiting(work)
        if sources is not None:
            keep &= sources[self.nodes][self._source]
        return Options(
            self._names,
            self.room(Overrides(work)),
            self.gate.index.maxcpu[self.nodes],
            tuple(compress(self._units, keep.tolist())),
            self._source[keep],
            self._footprint[keep],
            self._arrival_size[keep],
            self._cores[keep],
            self._restriction[keep],
            self._masks.copy(),
        )

    def _waiting(self, work: Work) -> Flags:
        """[unit] Whether its cooldown stops this kind of work."""
        return self._cooling & (WORK_TABLE[work].cooldown == "binds")

    def stuck(self, sources: Flags, work: Work) -> Iterator[Skipped]:
        """The running guests on these nodes that may not leave, or that no node will take."""
        options = self.options(work, sources)
        waiting = self._unmoved & self._waiting(work) & sources[self.nodes][self._source]
        units = [unit for unit in self._immovable if sources[self.assignment.node_of(unit[0].sid)]]
        units += compress(options.units, (not has_target for has_target in options.has_target()))
        units += compress(self._units, waiting.tolist())
        for unit in units:
            for sid, refusal in self.gate.obstacles(self.assignment, unit, Overrides(work)).items():
                yield Skipped(sid, unit[0].node, refusal)
