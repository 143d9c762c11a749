"""When the cluster runs out of room, if its daily peaks go on rising as they have.

The trend is the median slope between days that are whole weeks apart. Weekends then count for nothing, and nor do a
few odd days or a single step.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from statistics import median

from crsd.model.capacity import CapacityResult, Growth, Usable
from crsd.model.totals import DAY_S, Totals

FEWEST_DAYS = 28
_WEEK, _QUARTER, _YEAR = 7, 91, 365
_RISING = 0.8
"""The share of the slopes that must be upward, for a rise to count as a trend."""
_REACH = 3
"""A trend is followed for no more than this many times the days that it rests on, and two years at most."""

_Peaks = list[tuple[float, float]]
"""Each day's age in days, and its peak."""


def with_growth(result: CapacityResult, totals: Sequence[Totals], now_s: float) -> CapacityResult:
    """A day counts if at least half of it was watched. None does if the last week has no such day."""
    aged = [((now_s - day.at) / DAY_S, day) for day in totals if day.seconds >= DAY_S / 2]
    days = [(age, day) for age, day in aged if 0 <= age <= _YEAR]
    if not any(age <= _WEEK for age, _ in days):
        return result
    growth = (
        _growth(usable, [(age, day.cpu_peak if usable.resource == "cpu" else day.mem_peak) for age, day in days])
        for usable in result.usable
    )
    return replace(result, days_recorded=len(days), growth=tuple(growth) if len(days) >= FEWEST_DAYS else ())


def _growth(usable: Usable, peaks: _Peaks) -> Growth:
    # A rise that has only begun would be lost among the rest of the year.
    per_day = max(_trend(peaks), _trend([(age, peak) for age, peak in peaks if age <= _QUARTER]))
    level = max(peak for age, peak in peaks if age <= _WEEK)
    horizon = min(_REACH * len(peaks), 2 * _YEAR)

    def days_until(limit: float) -> int | None:
        if level >= limit:
            return 0
        return math.ceil((limit - level) / per_day) if limit - level <= per_day * horizon else None

    return Growth(usable.resource, per_day, days_until(usable.with_failover), days_until(usable.total), horizon)


def _trend(peaks: _Peaks) -> float:
    if len(peaks) < FEWEST_DAYS:
        return 0.0
    pairs = ((round(older[0] - newer[0]), newer[1] - older[1]) for newer, older in combinations(sorted(peaks), 2))
    slopes = [rise / apart for apart, rise in pairs if apart and apart % _WEEK == 0]
    return median(slopes) if slopes and sum(slope > 0 for slope in slopes) >= _RISING * len(slopes) else 0.0
