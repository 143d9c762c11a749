"""What has happened in the demo so far."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from crsd.client.results import records_as_json
from crsd.model.moves import Reason
from crsd.protocol.ledger import Record
from crsd.protocol.operator import Status
from crsd.settings.schema import Settings


@dataclass(frozen=True, slots=True)
class Moment:
    at_s: float
    imbalance: float
    migrating: bool


@dataclass(slots=True)
class Story:
    """Times are seconds since the start."""

    settings: Settings
    duration_s: float
    config_file: Path | None
    now_s: float = 0.0
    first: Status | None = None
    status: Status | None = None
    records: tuple[Record, ...] = ()
    moments: list[Moment] = field(default_factory=list)
    busy_s: float = 0.0
    """When a migration was last seen."""
    trouble: str = ""

    def hear(self, status: Status, records: tuple[Record, ...], now_s: float) -> None:
        self.now_s, self.trouble = now_s, ""
        if not (status.ready and status.nodes):
            return
        migrating = bool(status.migrations) or len(records) > len(self.records)
        self.first = self.first or status
        self.status = status
        self.records = records
        self.moments.append(Moment(now_s, status.imbalance, migrating))
        self.busy_s = now_s if migrating else self.busy_s

    def miss(self, trouble: str, now_s: float) -> None:
        self.now_s, self.trouble = now_s, trouble

    @property
    def migrations(self) -> int:
        return sum(record.outcome == "succeeded" for record in self.records)

    @property
    def is_content(self) -> bool:
        """Whether the policy sees nothing more that is worth a move."""
        status = self.status
        return bool(status and not status.migrations and status.idle and status.idle.reason == Reason.NO_GAIN)

    def as_json(self) -> dict[str, Any]:
        first, last = self.first, self.status
        return {
            "cluster": self.settings.cluster,
            "imbalance": first and first.imbalance,
            "imbalance_after": last and last.imbalance,
            "migrations": self.migrations,
            "duration_s": self.now_s,
            "even_after_s": self.busy_s if self.is_content else None,
            "before": first.nodes if first else (),
            "after": last.nodes if last else (),
            "moves": records_as_json(self.records),
        }
