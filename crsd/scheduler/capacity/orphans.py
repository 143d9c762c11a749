"""The guests that would have to start elsewhere if some nodes failed, and where each of them could.

They start afresh, so any CPU will do, and no lock, automation level or soft rule counts. No other guest is moved aside.
A guest that a device, its storage or a strict rule leaves no other node is *tied*, and is not counted: no spare
capacity would help it, and a lasting "no" on its account would hide the day when the others do run out of room.
Where no other node is in service, none is tied: that loss takes every guest down.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from crsd.model.cluster import NODE_SCOPE, Guest, Rule
from crsd.model.moves import Work
from crsd.scheduler.capacity.packing import Item, Link
from crsd.scheduler.constraints.barrier import BarrierKind
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.state.arrays import Flags, Floats
from crsd.scheduler.state.assignment import Assignment, Unit, arrival_size

CLOSED = -1.0
"""The room of a node that takes nothing."""
_RESTART = Overrides(Work.DRAIN)


class Orphans(NamedTuple):
    """The running guests of some lost nodes."""

    lost: list[int]
    plain: list[Guest]
    """Those that could run on any node. They are most, so they become items only when they have to be packed."""
    sizes: list[int]
    """Of the plain ones."""
    bound: list[Item]
    tied: list[Guest]

    @property
    def size(self) -> int:
        """The bytes that those which are not tied need."""
        return sum(self.sizes) + sum(item.size for item in self.bound)

    def items(self) -> list[Item]:
        return self.bound + [Item(size, (guest,)) for guest, size in zip(self.plain, self.sizes, strict=True)]

    def rooms(self, rooms: Floats) -> Floats:
        """These rooms, with none on the lost nodes."""
        left = rooms.copy()
        left[self.lost] = CLOSED
        return left


class Restarts:
    """Works out losses on one gate, for any assignment."""

    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        self.may_fail: Flags = np.array([node.state != "offline" for node in gate.index.nodes], bool)
        self.mortal: list[int] = np.flatnonzero(self.may_fail).tolist()
        self._fewest_cores = float(gate.index.maxcpu.min(where=gate.in_service, initial=np.inf))
        self._anywhere: Flags = np.ones(len(gate.in_service), dtype=bool)
        self._nowhere: Flags = ~self._anywhere
        self._compatible: dict[Hashable, Flags] = {}

    def rooms(self, assignment: Assignment) -> Floats:
        """By node: the bytes that it could take."""
        return np.where(self.gate.in_service, self.gate.room(assignment, _RESTART).clip(0), CLOSED)

    @cached_property
    def _special(self) -> dict[str, Guest]:
        """The running guests that could not simply start on any node that has the room."""
        index = self.gate.index
        ruled, fewest, binds = index.rulebook.of, self._fewest_cores, self.gate.compatibility.binds_a_restart
        return {
            sid: guest
            for sid, guest in index.guests.items()
            if (guest.blockers or guest.maxcpu > fewest or sid in ruled or binds(guest)) and guest.state == "running"
        }

    def special(self) -> Iterable[Guest]:
        return self._special.values()

    def partner_rules(self, unit: Unit) -> list[Rule]:
        """The rules by which a restart depends on where other guests are. A bundle is one unit already."""
        rulebook = self.gate.index.rulebook
        return [
            rule
            for rule in rulebook.shared_by(unit)
            if self.gate.separates(rule) or (rule.type == "together" and rule.strict and rule.scope != NODE_SCOPE)
        ]

    def reach(self, unit: Unit) -> tuple[Flags | None, int | None]:
        """The nodes that could start a unit wherever other guests are, and the most of them that those could close.

        The first is None for a unit that a device ties to its node, and the second if there is no telling.
        """
        index = self.gate.index
        homes = self._own_homes(unit)
        if homes is self._nowhere:
            return None, None
        for guest in unit:
            if guest.maxcpu > self._fewest_cores:
                homes = homes & (index.maxcpu >= guest.maxcpu)
        if len(index.rulebook.mates(unit[0].sid, soft=False)) > len(unit):
            return homes, None
        closed = 0
        for rule in self.partner_rules(unit):
            if rule.type == "together":
                return homes, None
            domains = index.rulebook.domains(rule)
            closed += (len(rule.guests) - 1) * domains.largest + len(domains.unknown)
        return homes, closed

    def orphans(self, assignment: Assignment, lost: Sequence[int]) -> Orphans:
        plain: list[Guest] = []
        special: list[Guest] = []
        for node in lost:
            for guest in assignment.guests_on(node):
                if guest.state == "running":
                    (special if guest.sid in self._special else plain).append(guest)
        orphans = Orphans(list(lost), plain, [guest.arrival_size for guest in plain], [], [])
        if special:
            self._add(orphans, assignment, assignment.units(special))
        return orphans

    def _add(self, orphans: Orphans, assignment: Assignment, units: list[Unit]) -> None:
        gate = self.gate
        rulebook = gate.index.rulebook
        others = self._anywhere.copy()
        others[orphans.lost] = False
        serving = others & gate.in_service
        by_rule: dict[int, Flags] = {}
        counted = []
        for unit in units:
            rules = self.partner_rules(unit)
            homes = self._own_homes(unit)
            for rule in rules:
                if id(rule) not in by_rule:
                    by_rule[id(rule)] = self._beside_survivors(assignment, rule, others)
                homes = homes & by_rule[id(rule)]
            if homes is self._anywhere or np.count_nonzero(homes & others) or not serving.any():
                counted.append((unit, homes, rules))
            else:
                orphans.tied.extend(guest for guest in unit if guest.state == "running")

        members = Counter(id(rule) for _, _, rules in counted for rule in rules)
        for unit, homes, rules in counted:
            cores = max(guest.maxcpu for guest in unit)
            nodes = homes & (gate.index.maxcpu >= cores) if cores > self._fewest_cores else homes
            links = tuple(
                Link(id(rule), rule.type == "apart", rulebook.domains(rule).of)
                for rule in rules
                if members[id(rule)] > 1
            )
            is_confined = nodes is not self._anywhere and np.count_nonzero(serving > nodes)
            orphans.bound.append(Item(arrival_size(unit), unit, nodes if is_confined else None, links))

    def _beside_survivors(self, assignment: Assignment, rule: Rule, others: Flags) -> Flags:
        """The nodes that a rule leaves a lost guest, given where its other guests are."""
        domains = self.gate.index.rulebook.domains(rule)
        survivors = domains.total(assignment.rule_counts(rule).placed * others)
        if rule.type == "together" and survivors.any():
            return survivors > 0
        free: Flags = domains.known & (survivors == 0)
        return free

    def _own_homes(self, unit: Unit) -> Flags:
        """The nodes that the unit's needs and `nodes` rules leave it, whatever their state or size."""
        index = self.gate.index
        homes = self._anywhere
        for guest in unit:
            if guest.blockers:
                return self._nowhere
            if self.gate.compatibility.binds_a_restart(guest):
                homes = homes & self._compatible_nodes(guest)
            for rule in index.rulebook.of.get(guest.sid, ()):
                if rule.type == "nodes" and rule.strict:
                    homes = homes & (index.ranks(rule) > -np.inf)
        return homes

    def _compatible_nodes(self, guest: Guest) -> Flags:
        compatibility = self.gate.compatibility
        key = compatibility.key(guest)
        if key not in self._compatible:
            nodes = self._anywhere.copy()
            for barrier in compatibility.barriers(guest):
                if barrier.kind is not BarrierKind.LIVE:
                    nodes &= ~barrier.closed
            self._compatible[key] = nodes
        return self._compatible[key]
