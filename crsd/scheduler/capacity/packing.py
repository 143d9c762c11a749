"""Whether some guests fit into the room that the nodes have left.

Best fit settles most cases with a yes, and counting most others with a no. A bounded search takes the rest, and says
so if it gives up.
"""

from bisect import bisect_left, insort
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from crsd.model.cluster import Guest
from crsd.scheduler.state.arrays import Flags, Floats

NOWHERE = -1
MOST_SEARCHED = 40
"""Items. Of more, the hardest are searched and the others follow by best fit."""


class Link(NamedTuple):
    """A strict rule between items that are packed together."""

    rule: int
    apart: bool
    domain: Sequence[int]
    """By node: its domain in the rule's scope."""


class Item(NamedTuple):
    """Guests that need one node."""

    size: int
    guests: tuple[Guest, ...] = ()
    open: Flags | None = None
    """By node: whether it could run there, given room. None for anywhere."""
    links: tuple[Link, ...] = ()

    @property
    def is_plain(self) -> bool:
        return self.open is None and not self.links


class Packing(NamedTuple):
    """A node for each item. If some have none, `certain` tells whether that is so in every packing."""

    places: list[int]
    certain: bool = True

    @property
    def fits(self) -> bool:
        return NOWHERE not in self.places


@dataclass(slots=True)
class Effort:
    """A bound on searching, in nodes looked at. It does not count time: the same cluster must give the same answer."""

    left: int


def pack(items: Sequence[Item], rooms: Floats, effort: Effort) -> Packing:
    """`rooms` are bytes by node, and negative for a node that takes nothing."""
    order = _hardest_first(items)
    first_try = _best_fit(items, order, rooms, [NOWHERE] * len(items))
    if NOWHERE not in first_try or _outnumbered(items, rooms):
        return Packing(first_try)
    hardest = order[:MOST_SEARCHED]
    found = _Search([items[number] for number in hardest], rooms, effort).run()
    if found is None:
        return Packing(first_try, certain=effort.left > 0)
    places = [NOWHERE] * len(items)
    for number, node in zip(hardest, found, strict=True):
        places[number] = node
    places = _best_fit(items, order[MOST_SEARCHED:], rooms, places)
    return Packing(places) if NOWHERE not in places else Packing(first_try, certain=False)


def taken(items: Sequence[Item], places: Sequence[int], nodes: int) -> Floats:
    """By node: the bytes that the placed items take there."""
    used = np.zeros(nodes)
    for item, node in zip(items, places, strict=True):
        if node != NOWHERE:
            used[node] += item.size
    return used


def open_beside(item: Item, items: Sequence[Item], places: Sequence[int], nodes: int) -> Flags:
    """By node: whether the item could run there, with these items in these places."""
    allowed = np.ones(nodes, dtype=bool) if item.open is None else item.open.copy()
    for link in item.links:
        linked = (node for other, node in zip(items, places, strict=True) if node != NOWHERE and _has(other, link))
        if held := [link.domain[node] for node in linked]:
            allowed &= np.isin(link.domain, held, invert=link.apart)
    return allowed


def _has(item: Item, link: Link) -> bool:
    return any(own.rule == link.rule for own in item.links)


def _hardest_first(items: Sequence[Item]) -> list[int]:
    keys = [(item.is_plain, -item.size) for item in items]
    return sorted(range(len(items)), key=keys.__getitem__)


def _best_fit(items: Sequence[Item], order: list[int], rooms: Floats, places: list[int]) -> list[int]:
    """Fill in the places of these items, each on the node that it leaves the least room. Plain ones come last."""
    left = rooms - taken(items, places, len(rooms))
    plain = [number for number in order if items[number].is_plain]
    for number in order[: len(order) - len(plain)]:
        item = items[number]
        fitting = np.where(open_beside(item, items, places, len(left)) & (left >= item.size), left, np.inf)
        if fitting[node := int(fitting.argmin())] < np.inf:
            places[number] = node
            left[node] -= item.size
    if plain:
        useful = np.flatnonzero(left >= items[plain[-1]].size)
        by_room = sorted(zip(left[useful].tolist(), useful.tolist(), strict=True))
        for number in plain:
            size = items[number].size
            if (rank := bisect_left(by_room, (size, NOWHERE))) < len(by_room):
                room, places[number] = by_room.pop(rank)
                insort(by_room, (room - size, places[number]))
    return places


def _outnumbered(items: Sequence[Item], rooms: Floats) -> bool:
    """Whether counting shows that they cannot fit: all of them, or those that are confined to the same nodes."""
    confined: dict[bytes, tuple[Flags, list[int]]] = {}
    for item in items:
        if item.open is not None:
            confined.setdefault(item.open.tobytes(), (item.open, []))[1].append(item.size)
    groups = [(rooms, [item.size for item in items]), *((rooms[nodes], sizes) for nodes, sizes in confined.values())]
    return any(_too_many(np.array(sizes, dtype=float), own[own >= 0]) for own, sizes in groups)


def _too_many(sizes: Floats, rooms: Floats) -> bool:
    """For each size: those at least as large need the bytes, and the number of places, in rooms at least as large."""
    if not len(rooms):
        return True
    sizes = -np.sort(-sizes[sizes > 0])
    usable = rooms * (rooms >= sizes[:, None])
    too_large = sizes.cumsum() > usable.sum(axis=1)
    too_numerous = np.arange(1, len(sizes) + 1) > np.floor(usable / sizes[:, None]).sum(axis=1)
    return bool((too_large | too_numerous).any())


class _Search:
    """Tries every node for every item, the hardest first, leaving out what merely swaps equals."""

    def __init__(self, items: list[Item], rooms: Floats, effort: Effort) -> None:
        self._items = items
        self._effort = effort
        self._smallest = min(item.size for item in items)
        useful = rooms >= self._smallest
        self._useful: list[int] = np.flatnonzero(useful).tolist()
        self._nodes = [
            self._useful if item.open is None else np.flatnonzero(useful & item.open).tolist() for item in items
        ]
        self._rooms: list[float] = rooms.tolist()
        self._to_come = list(accumulate(item.size for item in reversed(items)))[::-1]
        self._places: list[int] = []
        self._held: dict[int, list[int]] = {link.rule: [] for item in items for link in item.links}
        """By rule: the domains of its items so far."""

    def run(self) -> list[int] | None:
        """The places; None if there are none, or the effort is spent."""
        return self._places if self._place(0) else None

    def _place(self, number: int) -> bool:
        if number == len(self._items):
            return True
        rooms = self._rooms
        self._effort.left -= len(self._useful) + 1
        usable = sum(rooms[node] for node in self._useful if rooms[node] >= self._smallest)
        if self._effort.left <= 0 or usable < self._to_come[number]:
            return False
        item = self._items[number]
        for node in self._choices(number):
            before = rooms[node]
            rooms[node] -= item.size
            self._places.append(node)
            for link in item.links:
                self._held[link.rule].append(link.domain[node])
            if self._place(number + 1):
                return True
            for link in item.links:
                self._held[link.rule].pop()
            self._places.pop()
            rooms[node] = before
        return False

    def _choices(self, number: int) -> list[int]:
        item = self._items[number]
        nodes = [node for node in self._nodes[number] if self._rooms[node] >= item.size]
        if not item.is_plain:
            return [node for node in nodes if all(self._keeps(link, node) for link in item.links)]
        previous = self._items[number - 1]
        if number and previous.is_plain and previous.size == item.size:
            nodes = [node for node in nodes if node >= self._places[-1]]
        # Only plain items follow, and to those, nodes with equal room are the same.
        first_with = {self._rooms[node]: node for node in reversed(nodes)}
        return [first_with[room] for room in sorted(first_with)]

    def _keeps(self, link: Link, node: int) -> bool:
        held = self._held[link.rule]
        return not held or (link.domain[node] in held) != link.apart
