"""What is worked out in this process, from a cluster file or a snapshot. Unlike the other modules, it loads NumPy."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from crsd.client.results import PlanResult
from crsd.drivers.proxmox.stats.resources import cluster_from_resources
from crsd.files.cluster_file import is_resources_reply, parse_cluster
from crsd.files.documents import read_document
from crsd.files.plausible import doubt_cluster, doubt_resources
from crsd.files.scenario import at_the_start, load_scenario, trace_ids, write_scenario
from crsd.model.capacity import CapacityResult
from crsd.model.cluster import Cluster
from crsd.model.moves import MeasuredLoad
from crsd.model.series import Series
from crsd.model.words.doubts import Doubts
from crsd.model.words.units import show_duration
from crsd.scheduler import placement, whole_plan
from crsd.scheduler.capacity.peak import Recorded
from crsd.scheduler.capacity.report import capacity
from crsd.settings.schema import Settings

_DAY_S = 86400


@dataclass(frozen=True, slots=True, kw_only=True)
class RankedNode(placement.Placement):
    """One node for a new guest. `cpu`, `mem` and `measured` are its load with it; `reason` is why it does not fit."""

    measured: MeasuredLoad


@dataclass(frozen=True, slots=True)
class PlaceResult:
    """The online nodes for a new guest, best first. Those that it does not fit come last."""

    nodes: tuple[RankedNode, ...]
    warnings: tuple[str, ...]
    placements: tuple[str | None, ...]
    """A node for each of the guests, or None where it has none."""


@dataclass(frozen=True, slots=True)
class SavedScenario:
    """A scenario's folder and size. `series` counts the nodes and guests that have a history, over `span_s`."""

    scenario: str
    nodes: int
    guests: int
    series: int
    span_s: float
    warnings: tuple[str, ...]


def read_cluster(file: Path) -> tuple[Cluster, list[str]]:
    """The cluster in a cluster file or a saved Proxmox reply, and a warning for each kind of fact that it lacks."""
    data = read_document(file)
    if not is_resources_reply(data):
        return parse_cluster(data, file), []
    cluster, lacking = cluster_from_resources(data, file)
    doubts = Doubts(file)
    doubt_resources(data["data"] if isinstance(data, dict) else data, doubts)
    doubt_cluster(cluster, doubts, numbered=False)
    doubts.warn()
    return cluster, lacking


def plan_file(
    file: Path, settings: Settings, drain: Sequence[str] = (), ceiling: float | None = None, double_up: bool = False
) -> PlanResult:
    """As `Client.plan`, for the cluster in a file."""
    cluster, warnings = read_cluster(file)
    plan = whole_plan.plan(cluster, settings, drain=drain, ceiling=ceiling, double_up=double_up)
    return PlanResult.of(replace(plan, warnings=(*warnings, *plan.warnings)))


def capacity_of(source: Path, settings: Settings, maxcpu: float = 1, maxmem: int | None = None) -> CapacityResult:
    """As `Client.capacity`, for a cluster file or a scenario. Neither has the months that a forecast needs."""
    if source.is_dir():
        scenario = load_scenario(source)
        has_stats = any(guest.mem is not None for guest in scenario.cluster.guests)
        cluster = scenario.cluster if has_stats else at_the_start(scenario)
        return capacity(cluster, settings, maxcpu, maxmem, Recorded.of_scenario(scenario))
    cluster, warnings = read_cluster(source)
    result = capacity(cluster, settings, maxcpu, maxmem)
    return replace(result, warnings=(*warnings, *result.warnings))


def place(
    cluster: Cluster,
    maxcpu: float,
    maxmem: int,
    settings: Settings,
    warnings: Sequence[str] = (),
    count: int = 1,
    tags: Sequence[str] = (),
) -> PlaceResult:
    """Rank the nodes for a new guest of this size, and place so many of them under the rules of these tags."""
    placer = placement.Placer(cluster, settings, maxcpu, maxmem, count, tags)
    index, present = placer.index, placer.present
    ranked = []
    for one in placer.ranking():
        number = index.number[one.name]
        cpu = float(present.cpu[number]) + (maxcpu or index.nodes[number].maxcpu)
        mem = float(present.mem[number]) + maxmem
        ranked.append(RankedNode(**asdict(one), measured=index.measured_load(number, cpu, mem)))
    return PlaceResult(tuple(ranked), (*warnings, *index.rulebook.warnings), placer.placements())


def save_scenario(folder: Path, cluster: Cluster, history: Iterable[Series], warnings: Sequence[str]) -> SavedScenario:
    """Write a scenario for `crsd simulate`. The history is read once, and is never in memory whole."""
    ids = set(trace_ids(cluster))
    starts = list[float]()
    ends = list[float]()

    def counted() -> Iterator[Series]:
        for series in history:
            if series.times and series.id in ids:
                starts.append(min(series.times))
                ends.append(max(series.times))
            yield series

    write_scenario(folder, cluster, counted())
    span_s = max(ends, default=0) - min(starts, default=0)
    if span_s < _DAY_S:
        too_short = f"only {show_duration(span_s)} of history is on record, which says little about a setting"
        warnings = [*warnings, too_short]
    return SavedScenario(str(folder), len(cluster.nodes), len(cluster.guests), len(ends), span_s, tuple(warnings))
