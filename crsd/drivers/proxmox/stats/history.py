"""The last week, from Proxmox's `rrddata`."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

from crsd.drivers.proxmox.api import ApiError, GentleApi
from crsd.drivers.proxmox.stats.entries import amount, cores_used
from crsd.drivers.proxmox.values import Row, guest_path, rows
from crsd.model.series import MAX_SERIES_POINTS, Series

Points = dict[float, tuple[float, float]]
"""By time: cores and bytes."""

# Proxmox VE 9 keeps a week at this step. Version 8 keeps only a day at it, and the week at three hours.
_FINE_STEP_S = 1800


def guests_history(api: GentleApi, homes: Mapping[str, str]) -> Iterator[Series]:
    """The series of those of these guests, given with their nodes, that Proxmox has a record of."""
    for sid, node in homes.items():
        if points := guest_points(_read_week(api, guest_path(node, sid))):
            yield series(sid, points)


def node_history(api: GentleApi, node: str) -> Points:
    """A whole host's use, less its ZFS cache."""
    points = {}
    for time, row in _timed(_read_week(api, f"/nodes/{node}")):
        cpu = cores_used(row)
        mem = amount(row.get("memused"))
        if cpu is not None and mem is not None:
            points[time] = cpu, max(0.0, mem - (amount(row.get("arcsize")) or 0))
    return points


def guest_points(record: Iterable[Row]) -> Points:
    """A guest's use. A row that has a size but no use is of a stopped guest; one with neither is a gap."""
    points = {}
    for time, row in _timed(record):
        cpu = cores_used(row)
        mem = amount(row.get("memhost")) or amount(row.get("mem"))
        if cpu is not None and mem is not None:
            points[time] = cpu, mem
        elif "maxcpu" in row and "cpu" not in row and "mem" not in row:
            points[time] = 0.0, 0.0
    return points


def series(name: str, points: Points) -> Series:
    """Points as a series, oldest first."""
    times = tuple(sorted(points)[-MAX_SERIES_POINTS:])
    return Series(name, times, tuple(points[time][0] for time in times), tuple(points[time][1] for time in times))


def _timed(record: Iterable[Row]) -> Iterator[tuple[float, Row]]:
    return ((time, row) for row in record if (time := amount(row.get("time"), 1e11)) is not None)


def _read_week(api: GentleApi, path: str) -> list[Row]:
    try:
        week = dict(_timed(rows(api.get(f"{path}/rrddata", timeframe="week"))))
        if any(later - earlier <= _FINE_STEP_S for earlier, later in itertools.pairwise(sorted(week))):
            return list(week.values())
        day = dict(_timed(rows(api.get(f"{path}/rrddata", timeframe="day"))))
    except ApiError as error:
        # A guest that is new, or has been removed since, has no record.
        if error.status == 500:
            return []
        raise
    first = min(day, default=float("inf"))
    return [row for time, row in week.items() if time < first] + list(day.values())
