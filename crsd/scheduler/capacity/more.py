"""How many more guests of one size fit, and how many while the loss of any one node is still survived.

The second is a search over where the new guests go. Filling the fullest nodes first gives a number that is sure to
fit, and counting gives one that cannot be passed. If they differ, a bounded search tries to close the gap.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from crsd.scheduler.capacity.orphans import Orphans, Restarts
from crsd.scheduler.capacity.packing import MOST_SEARCHED, Effort, Item, pack, taken
from crsd.scheduler.state.arrays import Flags, Floats
from crsd.scheduler.state.assignment import Assignment

_MOST_PACKINGS = 3000
_MOST_SEARCHED_NODES = 8
_EFFORT = 400_000


@dataclass(frozen=True, slots=True)
class More:
    """`with_failover` is sure to fit. It is the most that do, unless `with_failover_at_most` is larger."""

    fits: int
    without_overload: int
    """If each kept all its cores busy."""
    with_failover: int
    with_failover_at_most: int
    limited_by: Literal["memory", "cores"]
    worst_loss: str
    """The node whose loss leaves room for the fewest."""


def more(restarts: Restarts, assignment: Assignment, losses: Sequence[Orphans], maxcpu: float, maxmem: int) -> More:
    """`losses` are those of each node that could fail."""
    index = restarts.gate.index
    rooms = restarts.rooms(assignment)
    large_enough = restarts.gate.in_service & (index.maxcpu >= maxcpu)
    filling = _Filling(losses, rooms, maxmem, large_enough)
    slots = filling.slots
    bounds = [filling.bound(loss) for loss in losses]
    sure, most = filling.most(min(bounds, default=0))
    lacks_cores = not slots.any() and ((rooms >= maxmem).any() or restarts.gate.in_service.any() > large_enough.any())
    return More(
        int(slots.sum()),
        int(np.minimum(slots, _calm_slots(assignment, maxcpu, maxmem)).sum()),
        sure,
        most,
        "cores" if lacks_cores else "memory",
        index.names[losses[int(np.argmin(bounds))].lost[0]] if losses else "",
    )


def _calm_slots(assignment: Assignment, maxcpu: float, maxmem: int) -> Floats:
    """By node: how many would leave it below its thresholds."""
    index = assignment.index
    cpu, mem = assignment.shares()
    by_cpu = (index.thresholds.cpu - cpu) * (index.maxcpu.clip(1e-9) / max(maxcpu, 1e-9) if maxcpu else 1)
    by_mem = (index.thresholds.mem - mem) * index.maxmem.clip(1) / maxmem
    slots: Floats = np.floor(np.minimum(by_cpu, by_mem).clip(0) + 1e-9)
    return slots


class _Filling:
    """Numbers of new guests by node, each tried against every loss."""

    def __init__(self, losses: Sequence[Orphans], rooms: Floats, size: int, large_enough: Flags) -> None:
        self._losses = losses
        self._lost = [loss.lost[0] for loss in losses]
        self._items = [loss.items() for loss in losses]
        self._rooms = rooms
        self._size = size
        self._large_enough = large_enough
        self._newcomer = Item(size, open=None if large_enough[rooms >= 0].all() else large_enough)
        self.slots = self._slots(rooms)
        self._packed = np.full((len(losses), len(rooms)), np.inf)
        """[loss, node] The bytes that the guests of today took in the last packing. It often serves again."""
        self._failed_last = 0
        self._packings = 0
        self._effort = Effort(_EFFORT)
        self._is_certain = True
        """Every no so far was proved."""

    def _slots(self, rooms: Floats) -> Floats:
        slots: Floats = np.floor(rooms.clip(0) / self._size) * self._large_enough
        return slots

    def bound(self, loss: Orphans) -> int:
        """No more than this fit with the node gone: the slots of the others, less those that its guests must spoil."""
        rooms = loss.rooms(self._rooms).clip(0)
        slots = self._slots(rooms)
        by_bytes = (rooms.sum() - loss.size) // self._size
        sizes = [*loss.sizes, *(item.size for item in loss.bound)]
        spoilt = sum(size // self._size for size in sizes) if self._newcomer.is_plain else 0
        return max(int(min(by_bytes, slots.sum() - spoilt)), 0)

    def most(self, bound: int) -> tuple[int, int]:
        """The number that was found to fit, and the number that cannot be passed."""
        counts = np.zeros(len(self._rooms))
        if not bound or not self._holds(counts):
            return 0, 0 if self._is_certain else bound
        nodes = [node for node in np.argsort(self._rooms, kind="stable").tolist() if self.slots[node]]
        self._fill(counts, nodes, bound)
        sure = int(counts.sum())
        if len(nodes) > _MOST_SEARCHED_NODES:
            return sure, bound
        while sure < bound:
            self._is_certain = True
            if not self._spread(np.zeros(len(counts)), nodes, sure + 1):
                return sure, sure if self._is_certain else bound
            sure += 1
        return sure, bound

    def _fill(self, counts: Floats, nodes: list[int], bound: int) -> None:
        """Add to each of these nodes in turn as many as can be: all at once if that holds, or else by halves."""
        wanted = np.diff(np.minimum(self.slots[nodes].cumsum(), bound - counts.sum()), prepend=0)
        counts[nodes] = wanted
        if not wanted.any() or self._holds(counts):
            return
        counts[nodes] = 0
        if len(nodes) > 1:
            self._fill(counts, nodes[: len(nodes) // 2], bound)
            self._fill(counts, nodes[len(nodes) // 2 :], bound)
            return
        enough, too_many = 0, int(wanted[0])
        while too_many - enough > 1:
            counts[nodes] = middle = (enough + too_many) // 2
            enough, too_many = (middle, too_many) if self._holds(counts) else (enough, middle)
        counts[nodes] = enough

    def _spread(self, counts: Floats, nodes: list[int], number: int) -> bool:
        """Whether there is any way to add this many to these nodes."""
        if not number:
            return True
        node, *later = nodes
        fewest = max(number - int(self.slots[later].sum()), 0)
        for own in range(min(int(self.slots[node]), number), fewest - 1, -1):
            counts[node] = own
            if self._holds(counts) and self._spread(counts, later, number - own):
                return True
            if self._packings > _MOST_PACKINGS:
                self._is_certain = False
                break
        counts[node] = 0
        return False

    def _holds(self, counts: Floats) -> bool:
        """Whether every loss is survived with so many new guests on each node."""
        rooms = self._rooms - counts * self._size
        left = rooms.clip(0) - self._packed
        left[range(len(left)), self._lost] = 0
        in_doubt = (left < 0).any(axis=1) | (self._slots(left).sum(axis=1) < counts[self._lost])
        self._packings += 1
        for number in sorted(np.flatnonzero(in_doubt).tolist(), key=lambda own: own != self._failed_last):
            if not self._repack(number, rooms, int(counts[self._lost[number]])):
                self._failed_last = number
                return False
        return True

    def _repack(self, number: int, rooms: Floats, new: int) -> bool:
        self._packings += 1
        if self._packings > _MOST_PACKINGS + len(self._losses):
            self._is_certain = False
            return False
        items = self._items[number]
        rooms = self._losses[number].rooms(rooms)
        packing = pack(items, rooms, self._effort)
        used = taken(items, packing.places, len(rooms))
        if packing.fits and self._slots(rooms - used).sum() < new:
            # Packed with the new ones in mind, they may yet fit. If not even some of those do, that is certain.
            packing = pack([*items, *[self._newcomer] * min(new, MOST_SEARCHED)], rooms, self._effort)
            used = taken(items, packing.places[: len(items)], len(rooms))
        if packing.fits and self._slots(rooms - used).sum() >= new:
            self._packed[number] = used
            return True
        self._is_certain &= packing.certain and not packing.fits
        return False
