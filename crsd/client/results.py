"""What the client returns, and `--json` prints. Scripts depend on these keys, and not on those of the protocol.

A field is never renamed or removed. `pydantic.TypeAdapter` gives each type's JSON and its schema.
"""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields
from typing import TYPE_CHECKING, Literal, Self, TypeVar

from crsd.model.hypervisor import Finding
from crsd.model.matters import Matter
from crsd.model.moves import Explanation, Move, NodeLoad, Plan, Reason, Refusal, Skipped
from crsd.model.words.times import iso_time
from crsd.protocol.ledger import Record
from crsd.protocol.operator import Member, Order, OrderedStatus, OrderInForce, Status, StrandedGuest
from crsd.protocol.orders import OrderedState
from crsd.protocol.roll import RollProgress
from crsd.settings.schema import Settings

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Copied = TypeVar("Copied", bound="DataclassInstance")
DrainState = Literal["ordered", "done", "stuck", "timeout", "cancelled"]


@dataclass(frozen=True, slots=True)
class RefusalResult:
    """Why something is not done: a sentence, a code for scripts, and the setting that decided, if one did."""

    reason: str
    code: Reason
    setting: str
    until: str | None = field(default=None, kw_only=True)
    """When it ends by itself, if that is known, in ISO 8601 and UTC."""

    @property
    def detail(self) -> str:
        """The sentence without the setting's name."""
        return self.reason.removesuffix(f" ({self.setting})")


@dataclass(frozen=True, slots=True)
class SkippedGuest(RefusalResult):
    """A guest that stays on its node, and why."""

    sid: str
    node: str
    name: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class RunningMigration(Move):
    """A migration under way. 'settling' has ended and waits for reports; 'unknown' waits for a silent node."""

    id: str
    phase: Literal["running", "settling", "unknown"]
    age_s: float
    likely_s: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class EndedMigration(Move):
    """A migration in the history. `time` is its start, in ISO 8601 and UTC."""

    id: str
    time: str
    duration_s: float
    outcome: Literal["succeeded", "failed", "refused", "unknown"]
    detail: str
    imbalance_measured: float | None
    size: int | None = None
    transferred: int | None = None
    downtime_s: float | None = None

    @classmethod
    def of(cls, record: Record) -> Self:
        move = {field.name: getattr(record.move, field.name) for field in fields(Move)}
        return _copy(cls, record, **move, time=iso_time(record.started_at, "milliseconds"))


@dataclass(frozen=True, slots=True)
class DrainProgress:
    """A node that is being drained. 'stuck' means that each remaining guest is in `left`, and waiting will not help."""

    node: str
    state: Literal["running", "done", "stuck"]
    remaining: int
    left: tuple[SkippedGuest, ...]


@dataclass(frozen=True, slots=True)
class ShownOrder:
    """The pause, a drain, a pin or a dismissal. `node` is the drained node, or the dismissed target."""

    order: str
    sid: str
    name: str
    node: str
    by: str
    reason: str
    since: str
    until: str | None
    """When it ends by itself. Both times are in ISO 8601 and UTC."""

    @classmethod
    def of(cls, order: OrderInForce) -> Self:
        sid, node, *_ = ("", *order.about, "") if order.verb == "drain" else (*order.about, "", "")
        until = None if order.until is None else iso_time(order.until)
        return cls(order.verb, sid, order.name, node, order.by, order.reason, iso_time(order.since), until)


@dataclass(frozen=True, slots=True)
class OrderedProgress:
    """Moves that an operator has ordered. While they are 'ordered', `refusal` says what they wait for, if they do."""

    key: str
    moves: tuple[Move, ...]
    reason: str
    until: str
    state: OrderedState
    refusal: RefusalResult | None

    @classmethod
    def of(cls, ordered: OrderedStatus) -> Self:
        return _copy(cls, ordered, until=iso_time(ordered.until), refusal=refusal_result(ordered.refusal))


@dataclass(frozen=True, slots=True)
class StatusResult:
    """What the leader sees and does. `resting` has the guests that are in cooldown or backoff, parked or frozen."""

    cluster: str
    leader: str
    epoch: int
    ready: bool
    mode: str
    policy: str
    paused: bool
    imbalance: float
    summary: str
    idle: RefusalResult | None
    nodes: tuple[NodeLoad, ...]
    headroom: dict[str, bool]
    migrations: tuple[RunningMigration, ...]
    advice: tuple[Move, ...]
    drains: tuple[DrainProgress, ...]
    resting: tuple[SkippedGuest, ...]
    refusals: tuple[SkippedGuest, ...]
    broken_rules: tuple[str, ...]
    warnings: tuple[str, ...]
    agents: tuple[Member, ...]
    candidates: tuple[Member, ...]
    stranded: tuple[StrandedGuest, ...] = ()
    errors: tuple[Finding, ...] = ()
    roll: RollProgress | None = None
    pins: tuple[ShownOrder, ...] = ()
    in_force: tuple[ShownOrder, ...] = ()
    """All orders that stand, the pins among them."""
    ordered: tuple[OrderedProgress, ...] = ()
    matters: tuple[Matter, ...] = ()
    """All that needs a person, the gravest first."""

    @classmethod
    def of(cls, status: Status) -> Self:
        return _copy(
            cls,
            status,
            idle=refusal_result(status.idle),
            matters=_matters(status),
            migrations=tuple(_copy(RunningMigration, one, **asdict(one.move)) for one in status.migrations),
            drains=tuple(_copy(DrainProgress, one, left=skipped_guests(one.left)) for one in status.drains),
            resting=skipped_guests(status.resting),
            refusals=skipped_guests(status.refusals),
            pins=tuple(ShownOrder.of(order) for order in status.in_force if order.verb == "pin"),
            in_force=tuple(map(ShownOrder.of, status.in_force)),
            ordered=tuple(map(OrderedProgress.of, status.ordered)),
        )


@dataclass(frozen=True, slots=True)
class GivenOrder:
    """An order in the history. `message` is what its operator was told."""

    id: str
    time: str
    order: str
    by: str
    reason: str
    message: str
    sids: tuple[str, ...]
    nodes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class HistoryResult:
    """Migrations and orders, oldest first, and how many older ones match too."""

    migrations: tuple[EndedMigration, ...]
    orders: tuple[GivenOrder, ...] = ()
    omitted: int = 0
    omitted_orders: int = 0
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class TargetVerdict:
    """What moving a guest to one target would bring, or what forbids it."""

    target: str
    detail: str
    refusal: RefusalResult | None


@dataclass(frozen=True, slots=True)
class ExplainResult:
    """Why a guest stays, or with no `refusal` why it is about to move, and its migrations so far."""

    sid: str
    node: str
    summary: str
    refusal: RefusalResult | None
    targets: tuple[TargetVerdict, ...]
    rules: tuple[str, ...]
    migrations: tuple[EndedMigration, ...]
    name: str = ""

    @classmethod
    def of(cls, explanation: Explanation, records: Iterable[Record]) -> Self:
        targets = tuple(_copy(TargetVerdict, one, refusal=refusal_result(one.refusal)) for one in explanation.targets)
        migrations = tuple(map(EndedMigration.of, records))
        return _copy(
            cls, explanation, refusal=refusal_result(explanation.refusal), targets=targets, migrations=migrations
        )


@dataclass(frozen=True, slots=True)
class PlanResult:
    """Moves in a safe order. It is not `complete` if a drain leaves a guest behind or a strict rule stays broken."""

    imbalance: float
    imbalance_after: float
    complete: bool
    moves: tuple[Move, ...]
    skipped: tuple[SkippedGuest, ...]
    before: tuple[NodeLoad, ...]
    after: tuple[NodeLoad, ...]
    warnings: tuple[str, ...]

    @classmethod
    def of(cls, plan: Plan) -> Self:
        return _copy(cls, plan, skipped=skipped_guests(plan.skipped))


@dataclass(frozen=True, slots=True)
class OrderResult:
    """An order that every live leader candidate has stored. `message` says what now holds."""

    order: Order
    message: str
    changed: bool | None = field(default=None, kw_only=True)
    """False if all was so already. None if the leader's release does not tell."""


@dataclass(frozen=True, slots=True)
class NodesOrderResult(OrderResult):
    """A stored order about nodes."""

    nodes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class GuestOrderResult(OrderResult):
    """A stored order about a guest."""

    sid: str


@dataclass(frozen=True, slots=True)
class GuestsOrderResult(OrderResult):
    """A stored order about any number of guests."""

    sids: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class DrainResult:
    """How far a drain has come, after a wait of `waited_s`. `skipped` has the guests that stay."""

    order: Literal["drain"] = "drain"
    nodes: tuple[str, ...]
    state: DrainState
    complete: bool = False
    migrations: tuple[EndedMigration, ...] = ()
    skipped: tuple[SkippedGuest, ...] = ()
    warnings: tuple[str, ...] = ()
    waited_s: float = 0.0
    changed: bool | None = None
    maybe_lost: bool = False
    """For 'cancelled': the leader may have missed orders, so it need not have been called off."""

    @property
    def leaves_guests(self) -> bool:
        """Whether the nodes are neither empty nor expected to become so."""
        return bool(self.skipped) if self.state == "ordered" else not self.complete


@dataclass(frozen=True, slots=True)
class DoctorResult:
    """What `crsd doctor` found. It is `ok` if there is no error."""

    ok: bool
    errors: int
    warnings: int
    findings: tuple[Finding, ...]

    @classmethod
    def of(cls, findings: tuple[Finding, ...]) -> Self:
        levels = [finding.level for finding in findings]
        return cls("error" not in levels, levels.count("error"), levels.count("warning"), findings)


@dataclass(frozen=True, slots=True)
class ConfigResult:
    """A valid configuration file, and the settings in force with it."""

    file: str
    valid: bool
    settings: Settings
    warnings: tuple[str, ...] = ()


def skipped_guests(skipped: Iterable[Skipped]) -> tuple[SkippedGuest, ...]:
    return tuple(
        SkippedGuest(
            str(one.refusal),
            one.refusal.reason,
            one.refusal.setting,
            one.sid,
            one.node,
            one.name,
            until=_until(one.refusal),
        )
        for one in skipped
    )


def refusal_result(refusal: Refusal | None) -> RefusalResult | None:
    return RefusalResult(str(refusal), refusal.reason, refusal.setting, until=_until(refusal)) if refusal else None


def _until(refusal: Refusal) -> str | None:
    return None if refusal.until is None else iso_time(refusal.until)


def _copy(kind: type[Copied], origin: object, /, **given: object) -> Copied:
    """A result with the `given` fields, and each other one from the attribute of its name in `origin`."""
    copied = {field.name: getattr(origin, field.name) for field in fields(kind) if field.name not in given}
    return kind(**copied, **given)


def _matters(status: Status) -> tuple[Matter, ...]:
    if status.matters is not None:
        return status.matters
    # A leader of the first release does not list them. The import brings NumPy, which a command is otherwise spared.
    from crsd.leader.matters.find import matters_of

    return matters_of(status, {}, {})
