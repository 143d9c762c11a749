"""What `crsd report` gives. As in `results`, scripts depend on these keys."""

import math
from dataclasses import dataclass
from typing import Self

from crsd.client.results import EndedMigration
from crsd.model.totals import HOUR_S, Totals, combined
from crsd.model.words.times import iso_time
from crsd.model.words.units import GIB
from crsd.protocol.archive import GuestTally, Period, Summary


@dataclass(frozen=True, slots=True)
class ReportedUse:
    """The cluster as a leader has watched it. CPU and memory are shares of all nodes that reported."""

    watched_hours: float
    cpu: float
    cpu_peak: float
    mem: float
    mem_peak: float
    imbalance: float

    @classmethod
    def of(cls, totals: Totals) -> Self:
        cores, size = totals.maxcpu or 1, totals.maxmem or 1
        return cls(
            watched_hours=totals.seconds / HOUR_S,
            cpu=totals.cpu / cores,
            cpu_peak=totals.cpu_peak / cores,
            mem=totals.mem / size,
            mem_peak=totals.mem_peak / size,
            imbalance=totals.imbalance,
        )


@dataclass(frozen=True, slots=True)
class ReportedPeriod:
    """An hour or a day, from `time` on."""

    time: str
    migrations: int
    failed: int
    moved_gib: float
    overload: float
    overloaded_hours: float
    use: ReportedUse | None

    @classmethod
    def of(cls, period: Period) -> Self:
        overloads = period.totals.overloads.values() if period.totals else ()
        return cls(
            time=iso_time(period.at),
            migrations=period.tally.migrations,
            failed=period.tally.failed,
            moved_gib=period.tally.moved / GIB,
            overload=math.fsum(each.score for each in overloads),
            overloaded_hours=math.fsum(each.seconds for each in overloads) / HOUR_S,
            use=ReportedUse.of(period.totals) if period.totals else None,
        )


@dataclass(frozen=True, slots=True)
class ReportedGuest:
    sid: str
    name: str
    migrations: int
    failed: int
    moved_gib: float

    @classmethod
    def of(cls, guest: GuestTally) -> Self:
        return cls(guest.sid, guest.name, guest.tally.migrations, guest.tally.failed, guest.tally.moved / GIB)


@dataclass(frozen=True, slots=True)
class ReportedNode:
    name: str
    overload: float
    overloaded_hours: float


@dataclass(frozen=True, slots=True)
class ReportResult:
    """A span of the history. `migrations` counts all that anyone started; `overload` is `crsd simulate`'s score."""

    cluster: str
    since: str
    until: str
    migrations: int
    failed: int
    refused: int
    moved_gib: float
    overload: float
    overloaded_hours: float
    """Summed over nodes: the time above `cpu_high` or `memory_high`."""
    use: ReportedUse | None
    imbalance_before: float | None
    imbalance_after: float | None
    mean_duration_s: float | None
    longest_downtime_s: float | None
    by: dict[str, int]
    work: dict[str, int]
    orders: dict[str, int]
    guests: tuple[ReportedGuest, ...]
    """Those that moved most."""
    nodes: tuple[ReportedNode, ...]
    """Those that were overloaded, the longest first."""
    failures: tuple[EndedMigration, ...]
    """The latest."""
    step_s: int
    periods: tuple[ReportedPeriod, ...]
    warnings: tuple[str, ...]

    @classmethod
    def of(cls, summary: Summary, cluster: str, since: float) -> Self:
        totals = combined(since, [period.totals for period in summary.periods if period.totals])
        nodes = [ReportedNode(name, each.score, each.seconds / HOUR_S) for name, each in totals.overloads.items()]
        nodes.sort(key=lambda node: (-node.overloaded_hours, -node.overload, node.name))
        return cls(
            cluster=cluster,
            since=iso_time(since),
            until=iso_time(summary.until),
            migrations=summary.tally.migrations,
            failed=summary.tally.failed,
            refused=summary.tally.refused,
            moved_gib=summary.tally.moved / GIB,
            overload=math.fsum(node.overload for node in nodes),
            overloaded_hours=math.fsum(node.overloaded_hours for node in nodes),
            use=ReportedUse.of(totals) if totals.seconds else None,
            imbalance_before=summary.imbalance_before,
            imbalance_after=summary.imbalance_after,
            mean_duration_s=summary.mean_duration_s,
            longest_downtime_s=summary.longest_downtime_s,
            by=summary.by,
            work=summary.work,
            orders=summary.orders,
            guests=tuple(map(ReportedGuest.of, summary.guests)),
            nodes=tuple(nodes),
            failures=tuple(map(EndedMigration.of, summary.failures)),
            step_s=summary.step_s,
            periods=tuple(map(ReportedPeriod.of, summary.periods)),
            warnings=summary.warnings,
        )
