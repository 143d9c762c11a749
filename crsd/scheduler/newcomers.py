"""Guests that do not exist yet, and the rules that their tags would bring."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from crsd.model.cluster import Cluster, Guest, Rule
from crsd.scheduler.constraints.affinity import crowding, open_to_newcomer
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.rules.describe import describe
from crsd.scheduler.state.arrays import Flags, Floats
from crsd.scheduler.state.assignment import Assignment
from crsd.scheduler.state.index import ClusterIndex
from crsd.scheduler.state.leader_state import LeaderState
from crsd.settings.schema import Settings


class Newcomers:
    """The rulebook reads them as stopped guests, so tags mean here what they will mean once the guests exist.

    `placed` is by node: how many of them have been given that node so far.
    """

    def __init__(self, cluster: Cluster, settings: Settings, count: int, tags: Sequence[str]) -> None:
        sids = [f"new:{number + 1}" for number in range(count if tags and cluster.nodes else 0)]
        new = tuple(Guest(sid, cluster.nodes[0].name, tags=tuple(tags), state="stopped") for sid in sids)
        index = ClusterIndex(replace(cluster, guests=(*cluster.guests, *new)), settings)
        self.gate = Gate(index, LeaderState())
        self.present = Assignment.at_present(index)
        self._refusal = index.rulebook.unsatisfiable.get("new:1")
        self._rules: list[tuple[Rule, Floats]] = []
        """Each with its existing guests by node."""
        for rule in index.rulebook.of.get("new:1", ()):
            members = self.present.rule_counts(rule).counted.copy()
            members[index.number[new[0].node]] -= count
            self._rules.append((rule, members))

    def closed(self, placed: Floats) -> dict[int, str]:
        """The nodes that strict rules close to the next one, each with why."""
        if self._refusal:
            return dict.fromkeys(range(len(placed)), f"cannot take it: {self._refusal.detail}")
        return {
            node: f"is ruled out by {describe(rule)}"
            for rule, members in reversed(self._rules)
            for node in np.flatnonzero(~open_to_newcomer(self.gate, rule, members + placed)).tolist()
        }

    def penalties(self, placed: Floats) -> list[Floats]:
        """By node, for each rule: how badly it would suit the next one."""
        penalties = []
        for rule, members in self._rules:
            if rule.type == "nodes":
                penalties.append(-np.maximum(self.gate.priorities(rule)[0], -1))
            elif rule.type == "apart":
                penalties.append(crowding(self.gate, rule, members + placed))
            else:
                penalties.append(-self.gate.index.rulebook.domains(rule).total(members + placed))
        return penalties

    def bound_to(self, first: int) -> Flags | None:
        """The nodes that are left to the others once the first is on this node. None if that decides nothing."""
        domains = self.gate.index.rulebook.domains
        together = [domains(rule).around(first) for rule, _ in self._rules if rule.type == "together" and rule.strict]
        return np.logical_and.reduce(together) if together else None
