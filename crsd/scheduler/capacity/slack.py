"""The losses that are plainly survived, found for all nodes at once without packing any.

It is the argument of `proof.py`, in arrays: a guest finds a place if the room beyond its size, on the nodes open to it,
adds up to all that is placed before it. Guests that only some nodes can take are placed first.
"""

from copy import copy
from itertools import chain
from operator import attrgetter
from typing import Self

import numpy as np

from crsd.model.cluster import Guest
from crsd.scheduler.capacity.orphans import Restarts
from crsd.scheduler.state.arrays import Flags, Floats
from crsd.scheduler.state.assignment import Assignment, arrival_size


class Slack:
    """What each node's guests need. Guests that have left a node may still count there, which errs on the safe side."""

    def __init__(self, restarts: Restarts, assignment: Assignment) -> None:
        index = assignment.index
        nodes = len(index.nodes)
        guests = index.cluster.guests
        moved = [index.guests[sid] for sid in assignment.moved]
        sizes = np.fromiter(map(attrgetter("arrival_size"), chain(guests, moved, moved)), float)
        sizes[len(guests) : len(guests) + len(moved)] *= -1
        homes = map(index.number.__getitem__, map(attrgetter("node"), chain(guests, moved)))
        where = np.fromiter(chain(homes, assignment.moved.values()), np.intp)
        self._load: Floats = np.bincount(where, sizes, nodes).astype(float)
        self._largest: Floats = np.zeros(nodes)
        np.maximum.at(self._largest, where, sizes)
        self._confined_load: Floats = np.zeros(nodes)
        self._awkward: Flags = np.zeros(nodes, bool)
        """The nodes with a guest that this argument does not cover."""
        self._read_confined(restarts, assignment)

    def _read_confined(self, restarts: Restarts, assignment: Assignment) -> None:
        rooms = restarts.rooms(assignment)
        too_large = float(np.sort(rooms)[len(rooms) // 2]) if len(rooms) else 0.0
        kinds: dict[bytes, int] = {}
        entries: list[tuple[int, int, int]] = []
        self._entry: dict[str, int] = {}
        """By the sid of a guest that is not plain: its unit's entry, or -1 if it is awkward."""
        self._cut = 0
        for unit in assignment.units(restarts.special()):
            node, size = assignment.node_of(unit[0].sid), arrival_size(unit)
            homes, closed = restarts.reach(unit)
            if homes is None:
                continue
            self._confined_load[node] += size
            is_awkward = closed is None or size > too_large
            self._entry.update(dict.fromkeys(map(attrgetter("sid"), unit), -1 if is_awkward else len(entries)))
            if closed is None or is_awkward:
                self._awkward[node] = True
            else:
                entries.append((node, kinds.setdefault(homes.tobytes(), len(kinds)), closed))
                self._cut = max(self._cut, size)
        self._homes = np.frombuffer(b"".join(kinds), bool).reshape(len(kinds), len(rooms)).astype(float)
        """[kind, node]"""
        self._node, self._kind, self._closed = np.array(entries, np.intp).reshape(-1, 3).T

    def after(self, guest: Guest, source: int, target: int) -> Self:
        """The same once this guest has moved."""
        twin = copy(self)
        size = guest.arrival_size
        twin._load = _shifted(self._load, size, source, target)
        twin._largest = self._largest.copy()
        twin._largest[target] = max(size, self._largest[target])
        if (entry := self._entry.get(guest.sid)) is not None:
            twin._confined_load = _shifted(self._confined_load, size, source, target)
            if entry < 0:
                twin._awkward = self._awkward.copy()
                twin._awkward[target] = True
            else:
                twin._node = self._node.copy()
                twin._node[entry] = target
        return twin

    def ample(self, rooms: Floats) -> Flags:
        """By node: whether its loss is sure to be survived with these rooms."""
        ascending = np.sort(rooms)
        first = ascending.searchsorted(self._largest)
        beyond = np.append(ascending[::-1].cumsum()[::-1], 0)[first] - (len(rooms) - first) * self._largest
        ample: Flags = (beyond - np.maximum(rooms - self._largest, 0) > self._load) & ~self._awkward
        if len(self._node):
            spare = np.maximum(rooms - self._cut, 0)
            left = (self._homes @ spare)[self._kind] - (1 + self._closed) * spare.max()
            ample[self._node[left <= self._confined_load[self._node]]] = False
        return ample


def _shifted(by_node: Floats, size: int, source: int, target: int) -> Floats:
    shifted = by_node.copy()
    shifted[source] -= size
    shifted[target] += size
    return shifted
