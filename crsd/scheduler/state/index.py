"""A cluster indexed for planning."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from operator import attrgetter

import numpy as np

from crsd.model.cluster import Cluster, Guest, Rule
from crsd.model.moves import MeasuredLoad
from crsd.model.resources import RESOURCE_WORDS, Resource, Thresholds, Use, node_use, pressed, shares
from crsd.scheduler.rules.rulebook import Rulebook
from crsd.scheduler.state.arrays import Flags, Floats
from crsd.scheduler.state.usage import UsageModel
from crsd.settings.nodes import configured
from crsd.settings.schema import Settings


class ClusterIndex:
    """What is known of one cluster, whatever is planned for it. Nodes are numbered in the order of their names."""

    def __init__(self, cluster: Cluster, settings: Settings, previous: "ClusterIndex | None" = None) -> None:
        """`previous` is an earlier index under the same settings, whose rulebook is kept if it still applies."""
        self.cluster, self.settings = cluster, settings
        self.thresholds = settings.balancer.steady.thresholds.balancing(settings.balancer.resources)
        """Those of a node without pressure. To judge nodes, use `node_thresholds`."""
        self.nodes = [configured(node, settings) for node in sorted(cluster.nodes, key=attrgetter("name"))]
        self.names = [node.name for node in self.nodes]
        self.number = {name: number for number, name in enumerate(self.names)}
        self.guests = {guest.sid: guest for guest in sorted(cluster.guests, key=attrgetter("sid"))}
        self.migrating = [guest for guest in self.guests.values() if guest.migrating_to]

        self.online: Flags = np.array([node.state == "online" for node in self.nodes], dtype=bool)
        self.maxcpu: Floats = np.array([node.maxcpu for node in self.nodes], dtype=float)
        self.maxmem: Floats = np.array([node.maxmem for node in self.nodes], dtype=float)
        self.reserve: Floats = np.array([node.reserve for node in self.nodes], dtype=float)

        kept = previous if previous and previous.rulebook.applies_to(self.nodes, self.guests, cluster.rules) else None
        self.rulebook: Rulebook = kept.rulebook if kept else Rulebook(self.nodes, self.guests, cluster.rules, settings)
        self._ranks: dict[int, Floats] = kept._ranks if kept else {}
        self.known_masks: dict[str, tuple[object, Flags]] = kept.known_masks if kept else {}
        """By sid: where a guest's partners were, and the nodes that this left it."""
        self._flags: dict[tuple[str, ...], Flags] = {}

    @cached_property
    def residents(self) -> list[list[Guest]]:
        """By node: the guests that it reports."""
        on: dict[str, list[Guest]] = {name: [] for name in self.names}
        for guest in self.guests.values():
            on[guest.node].append(guest)
        return list(on.values())

    @property
    def containers(self) -> list[str]:
        """The sids of the containers, which the order of sids puts side by side."""
        sids = list(self.guests)
        return list(takewhile(lambda sid: self.guests[sid].is_container, sids[bisect_left(sids, "ct:") :]))

    @cached_property
    def measured(self) -> Floats:
        """[resource, node] The cores and bytes in use as reported, whatever the configured view."""
        if self.settings.balancer.usage == "dynamic" and not self.migrating:
            # The usage model has the same sums then, and keeps them.
            used = list(map(self.usage.use, self.names))
        else:
            used = list(map(node_use, self.nodes, self.residents))
        return np.array(used, dtype=float).reshape(-1, 2).T

    @cached_property
    def usage(self) -> UsageModel:
        """The usage model in the configured view. Copy it before changing it."""
        balancer = self.settings.balancer
        return UsageModel.from_cluster(
            replace(self.cluster, nodes=tuple(self.nodes)), balancer.usage, balancer.resources
        )

    @cached_property
    def pressed(self) -> dict[int, tuple[Resource, ...]]:
        """The nodes that are under pressure as reported, each with the resources that its tasks wait for."""
        balancer = self.settings.balancer
        found = {}
        for number, node in enumerate(self.nodes):
            if node.pressure:
                cpu, mem = self.measured[:, number].tolist()
                used = Use(*shares(cpu, mem, maxcpu=node.maxcpu, maxmem=node.maxmem, reserve=node.reserve))
                found[number] = pressed(node.pressure, used, balancer.steady.pressure_high, balancer.resources)
        return {number: scarce for number, scarce in found.items() if scarce}

    def waiting(self, node: int) -> str:
        """For a node under pressure: 'its tasks wait for CPU 45% of the time'."""
        pressure = self.nodes[node].pressure
        waits = (f"for {RESOURCE_WORDS[one]} {getattr(pressure, one):.0f}%" for one in self.pressed[node])
        return f"its tasks wait {' and '.join(waits)} of the time"

    def thresholds_of(self, node: int) -> Thresholds:
        """Where overload begins on one node."""
        return self.thresholds.under_pressure(self.pressed[node]) if node in self.pressed else self.thresholds

    @cached_property
    def node_thresholds(self) -> Thresholds:
        """Where overload begins, for arrays of shares by node."""
        if not self.pressed:
            return self.thresholds
        return Thresholds(*np.array([self.thresholds_of(node) for node in range(len(self.nodes))]).T)

    def measured_load(self, number: int, cpu: float, mem: float) -> MeasuredLoad:
        """How a node is judged if it uses so many cores and bytes."""
        node = self.nodes[number]
        high = self.thresholds_of(number)
        load = MeasuredLoad.of(cpu, mem, high, maxcpu=node.maxcpu, maxmem=node.maxmem, reserve=node.reserve)
        if not node.pressure:
            return load
        scarce = tuple(one for one in self.pressed.get(number, ()) if one in load.overloaded)
        return replace(load, pressure=node.pressure, pressed=scarce)

    def ranks(self, rule: Rule) -> Floats:
        """By node: its class of priority in one of the rulebook's nodes rules, or minus infinity if it is left out."""
        if (ranks := self._ranks.get(id(rule))) is None:
            ranks = self._ranks[id(rule)] = np.full(len(self.names), -np.inf)
            classes = {priority: rank for rank, priority in enumerate(sorted(set(rule.nodes.values())))}
            ranks[[self.number[name] for name in rule.nodes]] = [classes[own] for own in rule.nodes.values()]
        return ranks

    def flags(self, names: Iterable[str]) -> Flags:
        """By node: whether it is among these names. The array is shared."""
        key = tuple(names)
        if (flags := self._flags.get(key)) is None:
            flags = self._flags[key] = np.zeros(len(self.names), dtype=bool)
            flags[[self.number[name] for name in key if name in self.number]] = True
        return flags
