"""The archive: a year of migrations, orders and totals, which every candidate keeps outside the ledger.

These are the questions about it, their answers, and what candidates send each other to keep their copies alike.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from crsd.model.cluster import Label
from crsd.model.totals import DAY_S, Totals, UnixTime
from crsd.protocol.base import Detail
from crsd.protocol.ledger import Record
from crsd.protocol.orders import OrderRecord

EntryKind = Literal["migration", "order", "totals"]

MAX_PAGE = 2000
EXCHANGE_SESSION = "archive"
"""Candidates address each other as they do an operator's command, which every release's access list allows."""


@dataclass(frozen=True, slots=True)
class Query:
    """Which entries are wanted. `guest` is a sid, a VMID or a name. A report takes only `since` and the offset."""

    kind: EntryKind = "migration"
    since: UnixTime = 0.0
    guest: Label = ""
    node: Label = ""
    limit: Annotated[int, Field(ge=1, le=MAX_PAGE)] = MAX_PAGE
    before: tuple[UnixTime, Detail] | None = None
    """The last page's `rest`."""
    utc_offset_s: Annotated[int, Field(ge=-DAY_S, le=DAY_S)] = 0
    """Where the asker's days begin."""


@dataclass(frozen=True, slots=True)
class Page:
    """The newest entries that match, oldest first. Totals come by day, and all at once."""

    migrations: tuple[Record, ...] = ()
    orders: tuple[OrderRecord, ...] = ()
    days: tuple[Totals, ...] = ()
    older: int = 0
    """How many more match."""
    rest: tuple[float, str] | None = None
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Tally:
    """Sums over migrations. A refused one was never started, and counts as that alone."""

    migrations: int = 0
    failed: int = 0
    """Those of unknown outcome too."""
    refused: int = 0
    moved: float = 0.0
    """The memory of the guests that arrived, in bytes."""


@dataclass(frozen=True, slots=True)
class Period:
    """An hour or a day. It has no totals if no leader watched it."""

    at: float
    tally: Tally
    totals: Totals | None = None


@dataclass(frozen=True, slots=True)
class GuestTally:
    sid: str
    name: str
    tally: Tally


@dataclass(frozen=True, slots=True)
class Summary:
    """A span of the archive. `periods` lacks those of which nothing is on record."""

    until: float
    step_s: int
    tally: Tally
    periods: tuple[Period, ...] = ()
    by: dict[str, int] = field(default_factory=dict)
    work: dict[str, int] = field(default_factory=dict)
    orders: dict[str, int] = field(default_factory=dict)
    guests: tuple[GuestTally, ...] = ()
    """Those that moved most."""
    failures: tuple[Record, ...] = ()
    """The latest."""
    mean_duration_s: float | None = None
    longest_downtime_s: float | None = None
    imbalance_before: float | None = None
    imbalance_after: float | None = None
    """The means over the balancing moves whose effect was measured."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Exchange:
    """With `digests`, asks for the entries of every day that differs. With `entries`, answers or tells news."""

    digests: dict[int, int] | None = None
    """By day since 1970: the sum of its entries' checksums."""
    entries: tuple[tuple[Label, Label, str], ...] = ()
    """Each one's kind, key and JSON. That stays text, so that a later release's fields pass through."""
    answers: bool = False
    rest: tuple[int, Detail] | None = None
    """The day and the key at which an answer stopped for its size, and from which the next is to go on."""
    trouble: Detail = ""
    """What is wrong with the sender's copy."""
