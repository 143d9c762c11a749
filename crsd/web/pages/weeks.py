"""A week of a node or a guest, as a chart with its migrations marked."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache

from crsd.client.api import Client
from crsd.client.history import PAGE
from crsd.client.results import EndedMigration
from crsd.model.series import COARSE_S, Series
from crsd.model.totals import DAY_S, HOUR_S
from crsd.report.charts import Chart, Key, Line, Tick, scale_for

WEEK_S = 7 * DAY_S
MOST_MARKS = 100
_KEYS = (Key("CPU", "first"), Key("memory", "second"))


@dataclass(frozen=True, slots=True, eq=False)
class Week:
    """`name` is the node's, or the guest's sid. Before `since` it is not known where the guests were."""

    name: str
    series: Series
    migrations: Sequence[EndedMigration]
    since: float
    until: float


@dataclass(frozen=True, slots=True)
class Mark:
    place: float
    migration: EndedMigration


async def guest_week(client: Client, sid: str) -> Week:
    now = time.time()
    history = await client.archive(guest=sid, last=MOST_MARKS)
    return Week(sid, await client.guest_week(sid), history.migrations, now - WEEK_S, now)


async def node_weeks(client: Client, nodes: tuple[str, ...]) -> list[Week]:
    now = time.time()
    history = await client.archive(node=nodes[0] if len(nodes) == 1 else "", since=now - WEEK_S, last=PAGE)
    since = _started(history.migrations[0]) if history.omitted else now - WEEK_S
    ours = [one for one in history.migrations if one.source in nodes or one.target in nodes]
    passages = [
        (round(_started(one) + one.duration_s), one.sid, one.source, one.target)
        for one in ours
        if one.outcome == "succeeded"
    ]
    return [
        Week(node, series, [one for one in ours if node in (one.source, one.target)], since, now)
        for node, series in zip(nodes, await client.node_weeks(nodes, passages), strict=True)
    ]


@lru_cache(maxsize=64)
def week_chart(week: Week, cores: float, size: float, zone: tzinfo) -> tuple[Chart, list[Mark]] | None:
    """The load as shares of so many cores and bytes. None if too little is recorded to draw a line."""
    series = week.series
    points = [point for point in zip(series.times, series.cpu, series.mem, strict=True) if point[0] >= week.since]
    if len(points) < 2:
        return None
    start = min(points[0][0], week.until - HOUR_S)
    end = max(points[-1][0], week.until)

    def place(at: float) -> float:
        return 100 * (at - start) / (end - start)

    times, cpus, mems = zip(*points, strict=True)
    # A container may have no limit, and is then drawn against its own peak.
    shares = [[used / (whole or max(uses) or 1) for used in uses] for uses, whole in ((cpus, cores), (mems, size))]
    highest = max(map(max, shares))
    top, levels = scale_for(max(highest, 1), "{:.0%}".format, 0.5 if highest <= 1 else 0.25)
    lines = [Line(_path(times, own, place, top), key.style) for own, key in zip(shares, _KEYS, strict=True)]
    peaks = f"CPU peaked at {max(shares[0]):.0%}, and memory at {max(shares[1]):.0%}"
    begun = (one for one in week.migrations[-MOST_MARKS:] if one.outcome != "refused")
    marks = [Mark(place(at), one) for one in begun if start <= (at := _started(one)) <= end]
    return Chart(peaks, _KEYS, _ticks(start, end, place, zone), levels, (), lines), marks


def _started(migration: EndedMigration) -> float:
    return datetime.fromisoformat(migration.time).timestamp()


def _path(times: Sequence[float], shares: Sequence[float], place: Callable[[float], float], top: float) -> str:
    """It breaks where nothing was recorded."""
    earlier = (-math.inf, *times)
    return "".join(
        f"{' ' if at - before <= 2 * COARSE_S else 'M'}{place(at):.2f} {100 - 100 * share / top:.1f}"
        for at, before, share in zip(times, earlier, shares, strict=False)
    )


def _ticks(start: float, end: float, place: Callable[[float], float], zone: tzinfo) -> list[Tick]:
    hours = next((step for step in (0.25, 1, 3, 6, 12) if end - start <= 7 * step * HOUR_S), 24)
    midnight = datetime.fromtimestamp(start, zone).replace(hour=0, minute=0, second=0, microsecond=0)
    moments = (midnight + timedelta(hours=hours * number) for number in range(round(24 / hours) + 9))
    return [
        Tick(place(moment.timestamp()), f"{moment:%H:%M}" if moment.hour or moment.minute else f"{moment:%a %-d}")
        for moment in moments
        if 2 <= place(moment.timestamp()) <= 97
    ]
