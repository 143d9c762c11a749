"""A scenario: a folder with a cluster file, a trace, and the conditions of the replay."""

import gzip
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field

from crsd.files.cluster_file import dump_cluster, load_cluster
from crsd.files.documents import read_document, validate
from crsd.files.plausible import bandwidth_slip
from crsd.files.trace import COLUMNS, EARLIEST_UNIX_TIME, Trace, read_trace
from crsd.files.trace_doubts import doubt_trace
from crsd.files.writable import writable
from crsd.model.cluster import Cluster, Name
from crsd.model.errors import InputError, UnavailableError, nearest
from crsd.model.series import COARSE_S, FINE_S, NODE_PREFIX, Series
from crsd.model.words.doubts import Doubts
from crsd.model.words.text import split_list
from crsd.model.words.units import MAX_SECONDS, parse_duration, parse_size

FORMAT = 1
CLUSTER_FILE = "cluster.json"
CONDITIONS_FILE = "scenario.json"
TRACE_FILES = ("trace.csv.gz", "trace.csv")
BANDWIDTH = 1e9
LATEST_YEAR = 9980
"""Leaves room in the calendar for the longest duration."""
MONDAY = datetime(2024, 1, 1, tzinfo=UTC).timestamp()
"""When a scenario starts that does not say."""

ScenarioTime = Annotated[
    float, BeforeValidator(lambda value: parse_duration(value) if isinstance(value, str) else value)
]
Rate = Annotated[float, BeforeValidator(lambda value: parse_size(value) if isinstance(value, str) else value)]


class Conditions(BaseModel):
    """What scenario.json holds."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    format: Literal[1] = 1
    duration: Annotated[ScenarioTime, Field(gt=0, le=MAX_SECONDS, strict=True)]
    bandwidth: Annotated[Rate, Field(ge=1, strict=True)] = BANDWIDTH
    failing: tuple[Name, ...] = ()
    start: AwareDatetime | None = None


@dataclass(frozen=True, slots=True)
class Scenario:
    """The trace's ids index the cluster's guests, and after them its nodes."""

    cluster: Cluster
    trace: Trace
    duration_s: float
    bandwidth: float = BANDWIDTH
    failing: frozenset[str] = frozenset()
    start_s: float = MONDAY
    """The Unix time at which the replay begins, for blackouts."""


def trace_ids(cluster: Cluster) -> list[str]:
    """The ids that a trace of this cluster may name."""
    return [guest.sid for guest in cluster.guests] + [NODE_PREFIX + node.name for node in cluster.nodes]


def at_the_start(scenario: Scenario) -> Cluster:
    """The cluster with the use in the trace's first rows."""
    cluster, trace = scenario.cluster, scenario.trace
    stats = np.zeros((len(cluster.guests) + len(cluster.nodes), 3))
    first = trace.times <= 0
    stats[trace.ids[first]] = trace.stats[first]
    guests = tuple(
        replace(guest, cpu=cpu, mem=round(mem), memhost=round(memhost), migrating_to=None)
        for guest, (cpu, mem, memhost) in zip(cluster.guests, stats.tolist(), strict=False)
    )
    used = {node.name: own[:2] for node, own in zip(cluster.nodes, stats[len(guests) :], strict=True)}
    for guest in guests:
        used[guest.node] += guest.cpu_used, guest.footprint
    nodes = (replace(own, cpu=float(used[own.name][0]), mem=int(used[own.name][1]), arcsize=0) for own in cluster.nodes)
    return replace(cluster, nodes=tuple(nodes), guests=guests)


def load_scenario(directory: Path) -> Scenario:
    """The scenario in a folder."""
    traces = [directory / name for name in TRACE_FILES if (directory / name).exists()]
    if not directory.is_dir():
        cause = f"is not a folder: a scenario is one with {CLUSTER_FILE}, {CONDITIONS_FILE} and {TRACE_FILES[0]}"
        raise InputError(cause, file=directory)
    if len(traces) != 1:
        cause = "has both {} and {}: remove one" if traces else "has neither {} nor {}"
        raise InputError(cause.format(*TRACE_FILES), file=directory)
    cluster = load_cluster(directory / CLUSTER_FILE)
    file = directory / CONDITIONS_FILE
    if _is_dark(cluster):
        raise InputError("no node is online", file=directory / CLUSTER_FILE, place="nodes")
    conditions = _read_conditions(file)
    failing = _failing(conditions, cluster, file)
    trace = read_trace(traces[0], trace_ids(cluster))
    doubts = Doubts(traces[0])
    doubt_trace(trace, cluster, conditions.duration, doubts)
    doubts.warn()
    start_s = max(0.0, conditions.start.timestamp() if conditions.start else trace.origin_s or MONDAY)
    # Starting on a slot of the history makes the result the same however the trace writes its times.
    start_s -= start_s % COARSE_S
    return Scenario(cluster, trace, conditions.duration, conditions.bandwidth, failing, start_s)


def _is_dark(cluster: Cluster) -> bool:
    return all(node.state == "offline" for node in cluster.nodes)


def _read_conditions(file: Path) -> Conditions:
    data = read_document(file, "json")
    conditions = validate(Conditions, data, file)
    if conditions.start and conditions.start.year > LATEST_YEAR:
        raise InputError(f"must be before the year {LATEST_YEAR}", file=file, place="start")
    doubts = Doubts(file)
    if slip := bandwidth_slip(data.get("bandwidth"), conditions.bandwidth):
        doubts.add("bandwidth", "bandwidth", slip)
    if conditions.start and 0 < conditions.start.timestamp() < EARLIEST_UNIX_TIME:
        doubts.add("start", "start", f"is read as {conditions.start:%Y-%m-%d}: write it like 2025-03-01T14:05:00Z")
    doubts.warn()
    return conditions


def _failing(conditions: Conditions, cluster: Cluster, file: Path) -> frozenset[str]:
    sids = {guest.sid for guest in cluster.guests}
    failing = [sid for text in conditions.failing for sid in ([text] if text in sids else split_list(text) or [text])]
    for sid in failing:
        if sid not in sids:
            raise InputError(f"{sid!r} is not in the cluster file{nearest(sid, sids)}", file=file, place="failing")
    return frozenset(failing)


def write_scenario(directory: Path, cluster: Cluster, series: Iterable[Series]) -> None:
    """Save a cluster and its history as a scenario. An existing scenario is never overwritten.

    Guests start where they are now. Each has its earliest known stats from the start, or else those of now.
    """
    for name in (CLUSTER_FILE, CONDITIONS_FILE, *TRACE_FILES):
        if (directory / name).exists():
            raise InputError("already exists: name a new folder, or remove the old scenario", file=directory / name)
    cluster = writable(cluster)
    if _is_dark(cluster):
        raise UnavailableError("no node is online, so there is nothing to replay")
    running = (guest for guest in cluster.guests if guest.state == "running")
    points = {guest.sid: _points([0], [guest.cpu_used], [guest.footprint]) for guest in running}
    wanted = {*points, *(NODE_PREFIX + node.name for node in cluster.nodes)}
    known = {one.id: _points(one.times, one.cpu, one.mem) for one in series if one.id in wanted and one.times}
    first = min((rows[0, 0] for rows in known.values()), default=MONDAY)
    last = max((rows[-1, 0] for rows in known.values()), default=first)
    points = {id: _points([0], [0], [0]) for id in wanted} | points | known
    conditions = {
        "format": FORMAT,
        "duration": min(round(last - first) + FINE_S, MAX_SECONDS),
        "bandwidth": round(BANDWIDTH),
        "start": datetime.fromtimestamp(round(first), UTC).isoformat(),
    }
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with gzip.open(directory / TRACE_FILES[0], "wt", 3, "utf-8", newline="") as file:
            file.writelines(_lines(points, first))
        for name, data in ((CLUSTER_FILE, dump_cluster(_at_rest(cluster))), (CONDITIONS_FILE, conditions)):
            (directory / name).write_text(json.dumps(data, indent=1) + "\n")
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", file=error.filename or directory) from None


def _points(times: Iterable[float], cpu: Iterable[float], mem: Iterable[float]) -> NDArray[np.float64]:
    """[point, 3] One point for each second that has any, in the order of time."""
    points = np.array([list(times), list(cpu), list(mem)], float).T
    points[:, 0] = points[:, 0].round()
    return points[np.unique(points[:, 0], return_index=True)[1]]


def _lines(points: dict[str, NDArray[np.float64]], first_s: float) -> Iterator[str]:
    yield ",".join(COLUMNS) + "\n"
    for id in sorted(points):
        # The csv module leaves a carriage return or a leading space unquoted, and neither would be read back.
        cell = '"{}"'.format(id.replace('"', '""')) if re.search(r'[\s",]', id) else id
        for place, (time, cpu, mem) in enumerate(points[id].tolist()):
            yield f"{round(time - first_s) if place else 0},{cell},{cpu:z.4f},{round(mem)},\n"


def _at_rest(cluster: Cluster) -> Cluster:
    """The cluster without the stats that the trace holds, and without what was true of one moment only."""
    nodes = tuple(replace(node, cpu=None, mem=None, arcsize=0) for node in cluster.nodes)
    guests = tuple(
        replace(guest, cpu=None, mem=None, memhost=0, lock="", migrating_to=None, resting=None)
        for guest in cluster.guests
    )
    return replace(cluster, nodes=nodes, guests=guests)
