"""What every check reads."""

import numpy as np

from crsd.model.cluster import Rule
from crsd.model.moves import Work
from crsd.model.resources import memory_room
from crsd.scheduler.constraints.compatibility import Compatibility
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.constraints.work import WORK_TABLE
from crsd.scheduler.state.arrays import Flags, Floats
from crsd.scheduler.state.assignment import Assignment
from crsd.scheduler.state.index import ClusterIndex
from crsd.scheduler.state.leader_state import LeaderState

HIGHEST_CEILING = 0.97
"""How far a drain's own ceiling, or the relief of a node that is out of memory, may fill a target."""


def highest_ceiling(memory_ceiling: float) -> float:
    """How far any move may fill a target, given the configured ceiling."""
    return max(memory_ceiling, HIGHEST_CEILING)


class Context:
    """One cluster and one state of the ledger. Flags and numbers are by node."""

    def __init__(self, index: ClusterIndex, leader_state: LeaderState) -> None:
        self.index = index
        self.leader_state = leader_state
        self.limits = index.settings.limits
        self.highest_ceiling = highest_ceiling(self.limits.memory_ceiling)
        self.draining = index.flags(leader_state.draining)
        self.in_service: Flags = index.online & ~self.draining
        self.reachable: Flags = self.in_service & ~index.flags(leader_state.avoided_targets)
        self.receiving: Flags = self.reachable & ~index.flags(leader_state.restoring)
        """The nodes that may take any guest at all. Balancing and the searches read this without asking the gate."""
        self.compatibility = Compatibility(index)
        self._priorities: dict[int, tuple[Floats, float]] = {}

    def spared(self, work: Work) -> Flags:
        """The nodes that receive nothing from this work, for pressure that they are under or were relieved of."""
        index = self.index
        row = WORK_TABLE[work]
        names = [index.names[node] for node in index.pressed] if row.by_policy else []
        return index.flags(names if row.urgent or not row.by_policy else [*names, *sorted(self.leader_state.relieved)])

    def ceiling(self, overrides: Overrides) -> float:
        """The share of its memory that a target may reach."""
        if overrides.ceiling is None:
            return self.limits.memory_ceiling
        return min(overrides.ceiling, self.highest_ceiling)

    def room(self, assignment: Assignment, overrides: Overrides) -> Floats:
        """The bytes that each node may still take."""
        index = self.index
        return memory_room(assignment.mem, self.ceiling(overrides), maxmem=index.maxmem, reserve=index.reserve)

    def overloaded(self, assignment: Assignment) -> Flags:
        """Whether each node is in service and overloaded."""
        overloaded: Flags = self.in_service & self.index.node_thresholds.overloaded(*assignment.shares())
        return overloaded

    def separates(self, rule: Rule) -> bool:
        """Whether this is an `apart` rule whose guests no move may double up. The others only spread their guests."""
        return rule.type == "apart" and rule.strict and not self.index.rulebook.only_spreads(rule)

    def priorities(self, rule: Rule) -> tuple[Floats, float]:
        """A nodes rule's priority for each node, and the highest in service. A node left out has minus infinity."""
        if id(rule) not in self._priorities:
            ranks = self.index.ranks(rule)
            self._priorities[id(rule)] = ranks, float(ranks.max(where=self.in_service, initial=-np.inf))
        return self._priorities[id(rule)]
