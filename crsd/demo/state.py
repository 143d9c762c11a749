"""What has happened in the demo so far, and its result."""

from dataclasses import dataclass, field
from pathlib import Path

from crsd.client.results import EndedMigration, StatusResult
from crsd.model.moves import NodeLoad, Reason

_PASSING = (Reason.HOLD, Reason.MIGRATING, Reason.WARMING_UP, Reason.MOVES_PER_NODE, Reason.NODE_UNAVAILABLE)
"""A leader that is idle for one of these is about to go on."""


@dataclass(frozen=True, slots=True)
class DemoResult:
    """What `crsd demo --json` prints. The imbalances are null if it ended before the leader's first round."""

    cluster: str
    imbalance: float | None
    imbalance_after: float | None
    migrations: int
    duration_s: float
    even_after_s: float | None
    before: tuple[NodeLoad, ...]
    after: tuple[NodeLoad, ...]
    moves: tuple[EndedMigration, ...]


@dataclass(frozen=True, slots=True)
class ChartPoint:
    at_s: float
    imbalance: float
    migrating: bool


@dataclass(slots=True)
class DemoState:
    """Times are seconds since the start."""

    cluster: str
    duration_s: float
    config_file: Path | None
    address: str = ""
    """That of its console, if it has one."""
    now_s: float = 0.0
    first: StatusResult | None = None
    status: StatusResult | None = None
    history: tuple[EndedMigration, ...] = ()
    points: list[ChartPoint] = field(default_factory=list)
    busy_s: float = 0.0
    """When a migration was last seen."""
    error: str = ""
    """Why the leader's last answer is missing, if it is."""

    def update(self, status: StatusResult, history: tuple[EndedMigration, ...], now_s: float) -> None:
        self.now_s = now_s
        self.error = ""
        if not (status.ready and status.nodes):
            return
        migrating = bool(status.migrations) or len(history) > len(self.history)
        self.first = self.first or status
        self.status = status
        self.history = history
        self.points.append(ChartPoint(now_s, status.imbalance, migrating))
        self.busy_s = now_s if migrating else self.busy_s

    def fail(self, error: str, now_s: float) -> None:
        self.now_s = now_s
        self.error = error

    @property
    def migrations(self) -> int:
        return sum(migration.outcome == "succeeded" for migration in self.history)

    @property
    def is_even(self) -> bool:
        """Whether the policy sees nothing more that is worth a move, among the guests that may move."""
        status = self.status
        if not status or not status.idle or status.migrations or status.advice:
            return False
        return status.idle.code not in _PASSING

    def result(self) -> DemoResult:
        return DemoResult(
            cluster=self.cluster,
            imbalance=self.first.imbalance if self.first else None,
            imbalance_after=self.status.imbalance if self.status else None,
            migrations=self.migrations,
            duration_s=self.now_s,
            even_after_s=self.busy_s if self.is_even else None,
            before=self.first.nodes if self.first else (),
            after=self.status.nodes if self.status else (),
            moves=self.history,
        )
