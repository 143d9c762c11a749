"""How long a migration is likely to take, as learnt from those that were made."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple, Self

from crsd.model.cluster import Guest

ASSUMED_BYTES_PER_S = 125e6
OVERHEAD_S = 5.0
"""What a migration takes besides copying, unless one has been quicker than that."""
LEAST_COPYING = 0.1
"""The share of its duration that even the quickest migration is taken to have spent on copying."""
NEWEST = 9
"""The guests whose migrations tell a speed. It follows a new network once most of them have used that."""
FEWEST = 2
"""One guest may be slow by itself, so it says nothing of its nodes."""


class Timed(NamedTuple):
    """A migration that succeeded."""

    sid: str
    source: str
    target: str
    duration_s: float
    size: int
    """The memory that there was to move."""
    transferred: int | None = None
    downtime_s: float | None = None


class Habit(NamedTuple):
    """What a guest's last migration showed of the guest itself."""

    extra_s: float
    """How much longer it took than its memory and the link explain: for disks, or for memory that it kept writing."""
    downtime_s: float


@dataclass(frozen=True, slots=True)
class Durations:
    """The one estimate behind every duration that crsd shows, and behind the price of a move."""

    bytes_per_s: float | None = None
    """The cluster's usual speed, once there is one."""
    overhead_s: float = OVERHEAD_S
    speeds: Mapping[str, float] = field(default_factory=dict)
    """By node, where it is known."""
    habits: Mapping[str, Habit] = field(default_factory=dict)
    """By sid."""

    @classmethod
    def learnt(cls, migrations: Iterable[Timed]) -> Self:
        """From these migrations, oldest first. Those of stopped guests say nothing."""
        timed = [one for one in migrations if one.size and one.duration_s > 0]
        # A container is restarted, and its memory is not copied.
        live = [one for one in timed if not one.sid.startswith("ct:")]
        overhead_s = min([OVERHEAD_S, *(one.duration_s for one in live)])
        by_node = dict[str, dict[str, Timed]]()
        anywhere = dict[str, Timed]()
        for one in reversed(live):
            for newest in (anywhere, by_node.setdefault(one.source, {}), by_node.setdefault(one.target, {})):
                if len(newest) < NEWEST:
                    newest.setdefault(one.sid, one)
        speeds = {node: _speed([*own.values()], overhead_s) for node, own in by_node.items() if len(own) >= FEWEST}
        links = cls(_speed([*anywhere.values()], overhead_s) if live else None, overhead_s, speeds)
        habits = {}
        for one in timed:
            expected_s = links._copying_s(0 if one.sid.startswith("ct:") else one.size, one.source, one.target)
            habits[one.sid] = Habit(one.duration_s - expected_s, one.downtime_s or 0.0)
        return replace(links, habits=habits)

    def speed_of(self, node: str) -> float | None:
        """The bytes a second with which guests reach and leave a node, if any migration has shown that."""
        return self.speeds.get(node, self.bytes_per_s)

    def likely_s(self, guest: Guest, source: str, target: str) -> float:
        """The duration of this guest's migration between these nodes."""
        memory = guest.arrival_size if guest.migrates_live else 0
        if guest.state == "running" and (habit := self.habits.get(guest.sid)):
            return max(self._copying_s(memory, source, target) + habit.extra_s, self.overhead_s)
        disks = sum(size for label, size in (guest.takes or {}).items() if not label.startswith("hugepages:"))
        return self._copying_s(memory + disks, source, target)

    def _copying_s(self, size: int, source: str, target: str) -> float:
        return self.overhead_s + size / min(self.speed_of(node) or ASSUMED_BYTES_PER_S for node in (source, target))


def _speed(migrations: Sequence[Timed], overhead_s: float) -> float:
    """The median speed, in which each migration counts by its memory: the overhead blurs the small ones."""
    ranked = sorted(
        ((one.transferred or one.size) / max(one.duration_s - overhead_s, LEAST_COPYING * one.duration_s), one.size)
        for one in migrations
    )
    sums = list(accumulate(size for _, size in ranked))
    return next(speed for (speed, _), below in zip(ranked, sums, strict=True) if 2 * below > sums[-1])
