"""The places that a rule's scope divides the cluster into: nodes, racks or rooms."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from crsd.model.cluster import NODE_SCOPE, Node, Rule

_Floats = NDArray[np.float64]
_Flags = NDArray[np.bool_]
_MORE_THAN_ANY_GROUP = 2**24


class Domains:
    """One scope's domains. Nodes are given by number, and arrays are by node.

    A node that names no domain might be in any. It counts as a domain of its own that is not `known`.
    """

    def __init__(self, scope: str, nodes: Sequence[Node]) -> None:
        self.scope = scope
        self.is_by_node = scope == NODE_SCOPE
        self._nodes = [node.name for node in nodes]
        self._labels = self._nodes if self.is_by_node else [(node.domains or {}).get(scope, "") for node in nodes]
        # "R1" beside "r1" is a slip, and must not pass for a second rack.
        keys = self._labels if self.is_by_node else [label.strip().casefold() for label in self._labels]
        first: dict[str, int] = {}
        self.of = [first.setdefault(key, node) if key else node for node, key in enumerate(keys)]
        """Each node's domain, as the number of its first node."""
        self.count = len(set(self.of))
        self.known: _Flags = np.array(list(map(bool, keys)), dtype=bool)
        self.unknown = [name for name, key in zip(self._nodes, keys, strict=True) if not key]
        """The names of the nodes that name no domain."""
        self.own_weight = 1 if self.is_by_node else _MORE_THAN_ANY_GROUP + 1
        """What a guest adds to the `crowding` of its own node."""
        self._of = np.array(self.of, dtype=np.intp)

    @cached_property
    def largest(self) -> int:
        """The most nodes in one domain."""
        return max(Counter(self.of).values(), default=0)

    def total(self, by_node: _Floats) -> _Floats:
        """The sum over each node's domain."""
        return by_node if self.is_by_node else np.bincount(self._of, by_node, len(by_node)).astype(float)[self._of]

    def crowding(self, members: _Floats) -> _Floats:
        """A value that ranks the nodes by a group's members in their domains, and then by those on themselves."""
        return members if self.is_by_node else self.total(members) * _MORE_THAN_ANY_GROUP + members

    def around(self, node: int) -> _Flags:
        """Whether each node is in this one's domain."""
        same: _Flags = self._of == self.of[node]
        return same

    def name(self, node: int) -> str:
        """A node's domain in a sentence: 'pve1', or 'the rack r1 of pve1'."""
        if self.is_by_node or not self.known[node]:
            return self._nodes[node]
        return f"the {self.scope} {self._labels[node]} of {self._nodes[node]}"

    def violations(self, rule: Rule, nodes: Sequence[int], permitted: Collection[int] = ()) -> int:
        """The fewest moves that repair a rule whose guests are on these nodes. `permitted` is for a nodes rule."""
        if rule.type == "nodes":
            return sum(node not in permitted for node in nodes)
        places = nodes if self.is_by_node else [self.of[node] for node in nodes]
        distinct = set(places)
        if rule.type == "together":
            return 0 if len(distinct) < 2 else len(places) - max(Counter(places).values())
        return len(places) - (sum(bool(self.known[place]) for place in distinct) if self.unknown else len(distinct))
