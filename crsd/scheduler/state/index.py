"""A cluster indexed for planning."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from operator import attrgetter

import numpy as np

from crsd.model.cluster import Cluster, Guest
from crsd.scheduler.rules.rulebook import Rulebook, rule_inputs
from crsd.scheduler.state.arrays import Flags, Floats
from crsd.scheduler.state.usage import UsageModel
from crsd.settings.schema import Settings


class ClusterIndex:
    """What is known of one cluster, whatever is planned for it. Nodes are numbered in the order of their names."""

    def __init__(self, cluster: Cluster, settings: Settings, previous: "ClusterIndex | None" = None) -> None:
        """`previous` is an earlier index under the same settings, whose rulebook is kept if it still applies."""
        self.cluster, self.settings = cluster, settings
        self.thresholds = settings.balancer.steady.thresholds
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

        self._rule_inputs = rule_inputs(self.nodes, self.guests, cluster.rules, settings)
        self.rulebook: Rulebook = (
            previous.rulebook
            if previous and previous._rule_inputs == self._rule_inputs
            else Rulebook(self.nodes, self.guests, cluster.rules, settings)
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
