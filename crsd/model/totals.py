"""What a whole cluster used over an hour or a day, and which of its nodes were overloaded."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from crsd.model.cluster import Name

HOUR_S = 3600
DAY_S = 86400
LATEST_TIME = 2e11
"""In the year 8307, so that any time zone can show it."""
OVERLOAD_LINES = (0.8, 0.9)
"""Overload is scored from these shares of CPU and memory whatever the configuration, so that scores can be compared."""

UnixTime = Annotated[float, Field(ge=0, le=LATEST_TIME)]
Figure = Annotated[float, Field(ge=0, le=1e30)]


@dataclass(frozen=True, slots=True)
class Overload:
    """How long a node was above `cpu_high` or `memory_high`, and its overload as `crsd simulate` scores it."""

    seconds: Figure = 0.0
    score: Figure = 0.0


@dataclass(frozen=True, slots=True)
class Totals:
    """Sums over the nodes that reported, in cores and bytes. All but the peaks are means over `seconds`."""

    at: UnixTime
    """When the hour or the day began."""
    seconds: Figure
    """How much of it a leader has watched."""
    cpu: Figure
    cpu_peak: Figure
    maxcpu: Figure
    mem: Figure
    mem_peak: Figure
    maxmem: Figure
    imbalance: Figure = 0.0
    overloads: Mapping[Name, Overload] = field(default_factory=dict, hash=False)


def combined(at: float, parts: Collection[Totals]) -> Totals:
    """The totals of a period that these parts make up."""
    seconds = math.fsum(part.seconds for part in parts)

    def mean(name: str) -> float:
        return math.fsum(getattr(part, name) * part.seconds for part in parts) / seconds if seconds else 0.0

    return Totals(
        at,
        seconds,
        cpu=mean("cpu"),
        cpu_peak=max((part.cpu_peak for part in parts), default=0.0),
        maxcpu=mean("maxcpu"),
        mem=mean("mem"),
        mem_peak=max((part.mem_peak for part in parts), default=0.0),
        maxmem=mean("maxmem"),
        imbalance=mean("imbalance"),
        overloads=_summed(part.overloads for part in parts),
    )


def _summed(tables: Iterable[Mapping[str, Overload]]) -> dict[str, Overload]:
    sums: dict[str, Overload] = {}
    for table in tables:
        for node, more in table.items():
            before = sums.get(node)
            sums[node] = Overload(before.seconds + more.seconds, before.score + more.score) if before else more
    return sums
