"""A trial arrangement of the guests on the nodes, which planning changes move by move."""

from collections.abc import Iterable
from copy import copy
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np

from crsd.model.cluster import Guest, Rule
from crsd.model.moves import Chain
from crsd.model.resources import shares
from crsd.scheduler.state.arrays import Floats
from crsd.scheduler.state.index import ClusterIndex

Unit = tuple[Guest, ...]
"""Guests on one node that move as one, ordered by sid: a single guest, or a `together` bundle."""

LARGE_RULE = 32
"""Guests. One tag can put thousands into a rule, so such a rule is not gone through again for each of them."""


def footprint(unit: Unit) -> int:
    """The memory that a unit costs its host, and frees when it leaves."""
    return sum(guest.footprint for guest in unit)


def arrival_size(unit: Unit) -> int:
    """The memory that a unit takes on a target."""
    return sum(guest.arrival_size for guest in unit)


class RuleCounts(NamedTuple):
    """By node: how many of a rule's guests it has."""

    placed: Floats
    """Those that are there, or will be once they have arrived."""
    counted: Floats
    """Also those that have not finished leaving it."""


class Assignment:
    """Where each guest is after the moves made so far, and each node's measured use then."""

    def __init__(self, index: ClusterIndex) -> None:
        """The cluster as reported, with the running migrations not yet counted."""
        self.index = index
        self.cpu: Floats = index.measured[0].copy()
        self.mem: Floats = index.measured[1].copy()
        self.moved: dict[str, int] = {}
        self.in_transit: set[str] = set()
        """Guests that are under way or promised to a chain, and so closed to new plans."""
        self.taken: dict[str, Floats] = {}
        """What the guests that arrive take of each node's `free`. Copies share the arrays, which are never changed."""
        self._still_on: dict[str, tuple[int, ...]] = {}
        self._rule_counts: dict[int, RuleCounts] = {}
        """By a large rule's id. Copies of the assignment share them, so they are replaced and never changed."""

    def copy(self) -> Self:
        """An assignment that changes independently."""
        twin = copy(self)
        twin.cpu = self.cpu.copy()
        twin.mem = self.mem.copy()
        twin.taken = self.taken.copy()
        twin.moved = self.moved.copy()
        twin.in_transit = self.in_transit.copy()
        twin._still_on = self._still_on.copy()
        twin._rule_counts = self._rule_counts.copy()
        return twin

    def shares(self, more_cpu: Floats | float = 0.0, more_mem: Floats | float = 0.0) -> tuple[Floats, Floats]:
        """By node: its shares of CPU and memory, if it used this much more."""
        index = self.index
        cpu = self.cpu + more_cpu
        mem = self.mem + more_mem
        return shares(cpu, mem, maxcpu=index.maxcpu, maxmem=index.maxmem, reserve=index.reserve)

    def node_of(self, sid: str) -> int:
        """Where the guest is, or will be once it has arrived."""
        node = self.moved.get(sid)
        return self.index.number[self.index.guests[sid].node] if node is None else node

    def nodes_of(self, sid: str) -> tuple[int, ...]:
        """Every node that the guest counts on."""
        return (self.node_of(sid), *self._still_on.get(sid, ()))

    def mate_in_transit(self, sid: str) -> str | None:
        """The first guest of this one's bundle that is in transit."""
        bundles = self.index.rulebook.bundles
        bundle = bundles.get(sid, ())
        fewer = self.in_transit if len(self.in_transit) < len(bundle) else bundle
        return min((mate for mate in fewer if mate in self.in_transit and bundles.get(mate) is bundle), default=None)

    def rule_counts(self, rule: Rule) -> RuleCounts:
        """Where the guests of one of the rulebook's own rules are."""
        if (rule_counts := self._rule_counts.get(id(rule))) is None:
            rule_counts = self._count(rule.guests)
            if len(rule.guests) > LARGE_RULE:
                self._rule_counts[id(rule)] = rule_counts
        return rule_counts

    def _count(self, sids: tuple[str, ...]) -> RuleCounts:
        placed, counted = np.zeros((2, len(self.mem)))
        for sid in sids:
            placed[self.node_of(sid)] += 1
            for node in self.nodes_of(sid):
                counted[node] += 1
        return RuleCounts(placed, counted)

    def _recount(self, sid: str, sign: int) -> None:
        """Take a guest out of the rule counts before it moves, or put it back afterwards."""
        for rule in self.index.rulebook.of.get(sid, ()) if self._rule_counts else ():
            if (rule_counts := self._rule_counts.get(id(rule))) is not None:
                own = self._count((sid,))
                self._rule_counts[id(rule)] = RuleCounts(
                    rule_counts.placed + sign * own.placed, rule_counts.counted + sign * own.counted
                )

    def guests_on(self, node: int) -> list[Guest]:
        """The guests that are on a node or will be."""
        stayed = [guest for guest in self.index.residents[node] if guest.sid not in self.moved]
        return stayed + [self.index.guests[sid] for sid, at in self.moved.items() if at == node]

    def unit(self, sid: str, *, soft: bool = False) -> Unit:
        """The guest, with those on its node that strict rules bind it to, or soft rules as well."""
        rulebook, guests = self.index.rulebook, self.index.guests
        groups = rulebook.companions if soft else rulebook.bundles
        group = groups.get(sid)
        if group is None:
            return (guests[sid],)
        node = self.node_of(sid)
        if len(group) > LARGE_RULE:
            mates = (guest for guest in self.guests_on(node) if groups.get(guest.sid) is group)
            return tuple(sorted(mates, key=attrgetter("sid")))
        return tuple(guests[member] for member in group if self.node_of(member) == node)

    def units(self, guests: Iterable[Guest], *, soft: bool = False) -> list[Unit]:
        """The units that these guests belong to, each once."""
        units, seen = [], set[str]()
        for guest in guests:
            if guest.sid not in seen:
                units.append(self.unit(guest.sid, soft=soft))
                seen.update(member.sid for member in units[-1])
        return units

    def move(self, guest: Guest, target: int) -> None:
        """Count a move as completed."""
        source = self.node_of(guest.sid)
        self._recount(guest.sid, -1)
        self.mem[source] = max(self.mem[source] - self._size_on(guest, source), 0)
        self.cpu[source] = max(self.cpu[source] - guest.cpu_used, 0)
        self._arrive(guest, target)
        self._recount(guest.sid, +1)

    def make(self, moves: Chain) -> None:
        """Count these moves as completed."""
        for move in moves:
            self.move(self.index.guests[move.sid], self.index.number[move.target])

    def begin(self, guest: Guest, target: int) -> None:
        """Count a move as under way: the guest takes room on the target and frees none."""
        occupied = self.nodes_of(guest.sid)
        self._recount(guest.sid, -1)
        self._still_on[guest.sid] = tuple(node for node in occupied if node != target)
        self.in_transit.add(guest.sid)
        if target in occupied:
            self.moved[guest.sid] = target
        else:
            self._arrive(guest, target)
        self._recount(guest.sid, +1)

    def _arrive(self, guest: Guest, target: int) -> None:
        self.mem[target] += guest.arrival_size
        self.cpu[target] += guest.cpu_used
        self.moved[guest.sid] = target
        for name, size in guest.takes.items() if guest.takes else ():
            self.taken[name] = self.taken.get(name, np.zeros(len(self.mem))).copy()
            self.taken[name][target] += size

    def _size_on(self, guest: Guest, node: int) -> int:
        return guest.footprint if node == self.index.number[guest.node] else guest.arrival_size

    @classmethod
    def at_present(cls, index: ClusterIndex) -> Self:
        """The cluster with each running migration counted on both of its nodes."""
        assignment = cls(index)
        for guest in index.migrating:
            assignment.begin(guest, index.number[guest.migrating_to or guest.node])
        return assignment

    def settled(self) -> Self:
        """The assignment once all that is under way has arrived. Those guests stay in transit."""
        twin = self.copy()
        for sid, nodes in self._still_on.items():
            guest = self.index.guests[sid]
            for node in nodes:
                twin.mem[node] = max(twin.mem[node] - self._size_on(guest, node), 0)
                twin.cpu[node] = max(twin.cpu[node] - guest.cpu_used, 0)
        twin._still_on, twin._rule_counts = {}, {}
        return twin
