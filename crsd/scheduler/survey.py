"""A cluster indexed for planning, and the arrangements of its guests that planning tries out."""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np

from crsd.model.cluster import Cluster, Guest, Rule
from crsd.scheduler.options import Flags, Floats
from crsd.scheduler.rules.book import Rulebook
from crsd.scheduler.usage import UsageModel
from crsd.settings.schema import Settings

Unit = tuple[Guest, ...]
"""Guests on one node that move as one, ordered by sid: a single guest, or a `together` bundle."""

LARGE_RULE = 32
"""Guests. One tag can put thousands into a rule, so such a rule is not gone through again for each of them."""


def footprint(unit: Unit) -> int:
    """The memory that a unit costs its host."""
    return sum(guest.footprint for guest in unit)


class Survey:
    """What is known of one cluster, whatever is planned for it. Nodes are numbered in the order of their names."""

    def __init__(self, cluster: Cluster, settings: Settings, previous: "Survey | None" = None) -> None:
        """`previous` is an earlier survey under the same settings, whose rulebook is kept if it still applies."""
        self.cluster, self.settings = cluster, settings
        self.nodes = [
            replace(node, reserve=max(node.reserve, own.reserve)) if (own := settings.nodes.get(node.name)) else node
            for node in sorted(cluster.nodes, key=attrgetter("name"))
        ]
        self.names = [node.name for node in self.nodes]
        self.number = {name: number for number, name in enumerate(self.names)}
        self.guests = {guest.sid: guest for guest in sorted(cluster.guests, key=attrgetter("sid"))}
        self.migrating = [guest for guest in self.guests.values() if guest.migrating_to]

        self.online: Flags = np.array([node.state == "online" for node in self.nodes], dtype=bool)
        self.maxcpu: Floats = np.array([node.maxcpu for node in self.nodes], dtype=float)
        self.maxmem: Floats = np.array([node.maxmem for node in self.nodes], dtype=float)
        self.reserve: Floats = np.array([node.reserve for node in self.nodes], dtype=float)

        tags = [(guest.sid, guest.tags, guest.state == "template") for guest in self.guests.values() if guest.tags]
        self._rule_inputs: object = (self.names, list(self.guests), tags, cluster.rules)
        self.rulebook: Rulebook = (
            previous.rulebook
            if previous and previous._rule_inputs == self._rule_inputs
            else Rulebook(self.names, self.guests, cluster.rules, settings)
        )
        self._flags: dict[tuple[str, ...], Flags] = {}

    @cached_property
    def residents(self) -> list[list[Guest]]:
        """By node: the guests that it reports."""
        on: dict[str, list[Guest]] = {name: [] for name in self.names}
        for guest in self.guests.values():
            on[guest.node].append(guest)
        return list(on.values())

    @cached_property
    def vendors(self) -> np.typing.NDArray[np.str_]:
        """By node: its CPU vendor, or nothing where that is not known."""
        return np.array([node.cpu_vendor for node in self.nodes], dtype=str)

    @cached_property
    def usage(self) -> UsageModel:
        """The usage model in the configured view. Copy it before changing it."""
        return UsageModel.from_cluster(replace(self.cluster, nodes=tuple(self.nodes)), self.settings.balancer.usage)

    def flags(self, names: Iterable[str]) -> Flags:
        """By node: whether it is among these names. The array is shared."""
        key = tuple(names)
        if (flags := self._flags.get(key)) is None:
            flags = self._flags[key] = np.zeros(len(self.names), dtype=bool)
            flags[[self.number[name] for name in key if name in self.number]] = True
        return flags


class Census(NamedTuple):
    """By node: how many of a rule's guests it has."""

    placed: Floats
    """Those that are there, or will be once they have arrived."""
    counted: Floats
    """Also those that have not finished leaving it."""


class Layout:
    """Where each guest is after the moves made so far, and each node's measured use then."""

    def __init__(self, survey: Survey) -> None:
        """The cluster as reported, with the migrations in flight not yet counted."""
        self.survey = survey
        mem, cpu = [], []
        for number, node in enumerate(survey.nodes):
            own = survey.residents[number] if node.mem is None or node.cpu is None else []
            mem.append(sum(guest.footprint for guest in own) if node.mem is None else max(node.mem - node.arcsize, 0))
            cpu.append(sum(guest.cpu_used for guest in own) if node.cpu is None else node.cpu)
        self.mem: Floats = np.array(mem, dtype=float)
        self.cpu: Floats = np.array(cpu, dtype=float)
        self.moved: dict[str, int] = {}
        self.held: set[str] = set()
        """Guests that are under way or promised to a chain, and so closed to new plans."""
        self._still_on: dict[str, tuple[int, ...]] = {}
        self._censuses: dict[int, Census] = {}
        """By a large rule's id. Copies of the layout share them, so they are replaced and never changed."""

    def copy(self) -> Self:
        """A layout that changes independently."""
        twin = copy(self)
        twin.mem, twin.cpu, twin.held = self.mem.copy(), self.cpu.copy(), self.held.copy()
        twin.moved, twin._still_on = self.moved.copy(), self._still_on.copy()
        twin._censuses = self._censuses.copy()
        return twin

    def node_of(self, sid: str) -> int:
        """Where the guest is, or will be once it has arrived."""
        node = self.moved.get(sid)
        return self.survey.number[self.survey.guests[sid].node] if node is None else node

    def nodes_of(self, sid: str) -> tuple[int, ...]:
        """Every node that the guest counts on."""
        return (self.node_of(sid), *self._still_on.get(sid, ()))

    def census(self, rule: Rule) -> Census:
        """Where the guests of one of the rulebook's own rules are."""
        if (census := self._censuses.get(id(rule))) is None:
            census = self._count(rule.guests)
            if len(rule.guests) > LARGE_RULE:
                self._censuses[id(rule)] = census
        return census

    def _count(self, sids: tuple[str, ...]) -> Census:
        placed, counted = np.zeros((2, len(self.mem)))
        for sid in sids:
            placed[self.node_of(sid)] += 1
            for node in self.nodes_of(sid):
                counted[node] += 1
        return Census(placed, counted)

    def _recount(self, sid: str, sign: int) -> None:
        """Take a guest out of the censuses before it moves, or put it back afterwards."""
        for rule in self.survey.rulebook.of.get(sid, ()) if self._censuses else ():
            if (census := self._censuses.get(id(rule))) is not None:
                own = self._count((sid,))
                self._censuses[id(rule)] = Census(
                    census.placed + sign * own.placed, census.counted + sign * own.counted
                )

    def guests_on(self, node: int) -> list[Guest]:
        """The guests that are on a node or will be."""
        stayed = [guest for guest in self.survey.residents[node] if guest.sid not in self.moved]
        return stayed + [self.survey.guests[sid] for sid, at in self.moved.items() if at == node]

    def unit(self, sid: str, *, soft: bool = False) -> Unit:
        """The guest, with those on its node that strict rules bind it to, or soft rules as well."""
        rulebook, guests = self.survey.rulebook, self.survey.guests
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
        self.mem[source] = max(self.mem[source] - guest.footprint, 0)
        self.cpu[source] = max(self.cpu[source] - guest.cpu_used, 0)
        self._arrive(guest, target)
        self._recount(guest.sid, +1)

    def begin(self, guest: Guest, target: int) -> None:
        """Count a move as under way: the guest takes room on the target and frees none."""
        occupied = self.nodes_of(guest.sid)
        self._recount(guest.sid, -1)
        self._still_on[guest.sid] = tuple(node for node in occupied if node != target)
        self.held.add(guest.sid)
        if target in occupied:
            self.moved[guest.sid] = target
        else:
            self._arrive(guest, target)
        self._recount(guest.sid, +1)

    def _arrive(self, guest: Guest, target: int) -> None:
        self.mem[target] += guest.footprint
        self.cpu[target] += guest.cpu_used
        self.moved[guest.sid] = target

    @classmethod
    def at_present(cls, survey: Survey) -> Self:
        """The cluster with each migration in flight counted on both of its nodes."""
        layout = cls(survey)
        for guest in survey.migrating:
            layout.begin(guest, survey.number[guest.migrating_to or guest.node])
        return layout

    def settled(self) -> Self:
        """The layout once all that is under way has arrived. Those guests stay held."""
        twin = self.copy()
        for sid, nodes in self._still_on.items():
            guest = self.survey.guests[sid]
            for node in nodes:
                twin.mem[node] = max(twin.mem[node] - guest.footprint, 0)
                twin.cpu[node] = max(twin.cpu[node] - guest.cpu_used, 0)
        twin._still_on, twin._censuses = {}, {}
        return twin
