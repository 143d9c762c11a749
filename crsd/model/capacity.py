"""What `crsd capacity` answers. Scripts depend on these keys: a field is never renamed or removed."""

from dataclasses import dataclass
from typing import Literal

from crsd.model.resources import Resource


@dataclass(frozen=True, slots=True)
class Unplaced:
    """A guest that would find no node. `short` is the bytes that it lacks once the others are placed, or 0."""

    sid: str
    name: str
    node: str
    reason: str
    short: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Loss:
    """The failure of one node, or of all in a rack or a room."""

    scope: str
    name: str
    nodes: tuple[str, ...]
    verdict: Literal["yes", "no", "unknown"]
    """Whether all but the `tied` guests fit on the other nodes. 'unknown' if the search gave up."""
    guests: int
    """Those that run there."""
    memory: int
    """What those that are not tied need."""
    room: int
    """What the other nodes have."""
    cpu: float | None = None
    """The share of the other nodes' cores that would be busy at the peak; None if there are none."""
    cores_left: float
    """Those that would be idle then. Negative if more are wanted than there are."""
    cpu_short: bool
    homeless: tuple[Unplaced, ...]
    tied: tuple[Unplaced, ...]


@dataclass(frozen=True, slots=True)
class Usable:
    """The cores below `cpu_high`, or the bytes below the ceiling: of all nodes, and of all but the largest."""

    resource: Resource
    total: float
    with_failover: float


@dataclass(frozen=True, slots=True)
class Growth:
    """One resource's trend, in cores or bytes. A number of days is None if it lies beyond `horizon_days`."""

    resource: Resource
    per_day: float
    """0 if there is no steady rise."""
    days_with_failover: int | None
    """Until the daily peak no longer fits on all nodes but the largest."""
    days_until_full: int | None
    horizon_days: int


@dataclass(frozen=True, slots=True, kw_only=True)
class CapacityResult:
    """The keys from `fits` to `worst_loss` are None unless a size was asked about."""

    survives: dict[str, bool]
    """By node. True only if a packing was found."""
    losses: tuple[Loss, ...]
    fits: int | None = None
    fits_without_overload: int | None = None
    """If each kept all its cores busy."""
    fits_with_failover: int | None = None
    """So many are sure to fit. It is the most that do, unless `fits_with_failover_at_most` is larger."""
    fits_with_failover_at_most: int | None = None
    limited_by: Literal["memory", "cores"] | None = None
    worst_loss: str | None = None
    """The node whose loss leaves room for the fewest."""
    history_s: float
    """How far back the search for the peak reached."""
    peak_time: str | None = None
    """Of the whole cluster's CPU, in ISO 8601 and UTC; None for the present."""
    usable: tuple[Usable, ...]
    days_recorded: int = 0
    growth: tuple[Growth, ...] = ()
    """Empty unless enough days are recorded."""
    warnings: tuple[str, ...]
