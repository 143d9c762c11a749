"""Twins: two machines that go by one name. They show as two boots whose lives overlap, which a restart's never do."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from crsd.protocol.agent import Info
from crsd.protocol.timing import SILENT_INTERVALS

REMEMBERED_INTERVALS = 30
"""A twin counts as gone only after this many of its intervals, so one that is merely slow is not forgotten."""
MAX_BOOTS = 8
UNNAMED = "unnamed guests"


@dataclass(slots=True)
class Boot:
    """One process that has spoken under a name. Times are on our own clock."""

    first_s: float
    last_s: float
    interval_s: float
    made_s: float = -math.inf
    """When it made its newest message, which for a late one is long before that arrived."""
    lag_s: float = math.inf
    seq: int = -1
    revision: str | None = None
    guests: int = 0
    info: Info | None = None

    @property
    def sids(self) -> set[str]:
        if self.info and (self.info.revision == self.revision or len(self.info.guests) >= self.guests):
            return {guest.sid for guest in self.info.guests}
        return {UNNAMED} if self.guests else set()

    @property
    def forgotten_s(self) -> float:
        return self.last_s + REMEMBERED_INTERVALS * self.interval_s


class Boots:
    """The recent boots of one name."""

    def __init__(self) -> None:
        self.by_mark: dict[str, Boot] = {}
        self._twins_until_s = -math.inf

    def note(self, mark: str, seq: int, clock_s: float, interval_s: float, now_s: float) -> Boot | None:
        """Take a message that was made at `clock_s` on its sender's clock. Gives its boot, unless it is an old copy."""
        if mark not in self.by_mark:
            self.add(mark, Boot(now_s, now_s, interval_s))
        boot = self.by_mark[mark]
        if seq <= boot.seq:
            return None
        boot.seq = seq
        boot.last_s = now_s
        boot.interval_s = interval_s
        boot.lag_s = min(boot.lag_s, now_s - clock_s)
        boot.made_s = clock_s + boot.lag_s
        for other in self.others(mark, now_s):
            if min(boot.made_s, other.made_s) - max(boot.first_s, other.first_s) >= interval_s / 2:
                self._twins_until_s = max(self._twins_until_s, other.forgotten_s)
        return boot

    def add(self, mark: str, boot: Boot) -> None:
        self.by_mark[mark] = boot
        if len(self.by_mark) > MAX_BOOTS:
            del self.by_mark[min(self.by_mark, key=lambda own: self.by_mark[own].last_s)]

    def others(self, mark: str, now_s: float) -> Iterator[Boot]:
        return (boot for own, boot in self.by_mark.items() if own != mark and now_s < boot.forgotten_s)

    def presume_twins(self, interval_s: float, now_s: float) -> None:
        """An earlier leader has seen twins. They count as such until we could have seen for ourselves."""
        since_s = min((boot.first_s for boot in self.by_mark.values()), default=now_s)
        self._twins_until_s = max(self._twins_until_s, since_s + REMEMBERED_INTERVALS * interval_s)

    def are_twins(self, now_s: float) -> bool:
        return now_s < self._twins_until_s

    def may_be_twins(self, now_s: float) -> bool:
        """Whether two boots that are not yet silent do not look like a restart. A few more reports will tell."""
        if len(self.by_mark) < 2:
            return False
        live = [
            boot
            for boot in self.by_mark.values()
            if boot.seq >= 0 and now_s < boot.last_s + SILENT_INTERVALS * boot.interval_s
        ]
        return any(_are_unlike(*pair) for pair in combinations(live, 2))


def _are_unlike(earlier: Boot, later: Boot) -> bool:
    if earlier.made_s > later.first_s + earlier.interval_s / 2:
        return True
    measured = earlier.revision and later.revision
    return bool(measured) and earlier.sids != later.sids and earlier.sids.isdisjoint(later.sids)
