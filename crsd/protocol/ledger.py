"""The ledger: all that a leader must not forget, and what candidates tell each other about it.

Times that end in `_s` are on the ledger's own clock, which each holder advances by its monotonic clock. It stands
still while no candidate runs, so a failover, a restart or a wrong wall clock can lengthen a wait but never cut it.
"""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, PrivateAttr, ValidationError, model_validator
from pydantic_core import from_json, to_json

from crsd.model.cluster import Bytes, Guest, Label, Name
from crsd.model.hypervisor import Outcome
from crsd.model.moves import Chain, Move, Reason
from crsd.protocol.base import Ceiling, Counter, Detail, Holder, Message, Nonce, Seconds, Term
from crsd.protocol.orders import Displaced, Given, OrderedMoves, OrderRecord
from crsd.protocol.roll import Roll
from crsd.protocol.told import Notification, Told
from crsd.protocol.unknown import attach, put_stand_ins, restore
from crsd.protocol.work import from_wire, to_wire

FIRST_ORDERS = ("drain", "undrain", "pause", "resume", "retry")
"""What a candidate can keep if it does not say. Never add to it."""


class Version(NamedTuple):
    """The higher one wins. The writer only tells two leaders of one epoch apart."""

    epoch: Counter = 0
    sequence: Counter = 0
    writer: Holder = ""

    @property
    def term(self) -> Term:
        return Term(self.epoch, self.writer)

    def includes(self, other: "Version") -> bool:
        """A higher version from another term may have been written without ever seeing the other."""
        return self.term == other.term and self.sequence >= other.sequence


def with_newest(known: Iterable[Version], more: Iterable[Version]) -> tuple[Version, ...]:
    """The highest of these versions in each term, oldest first."""
    return tuple(sorted({version.term: version for version in sorted([*known, *more])}.values()))


@dataclass(frozen=True, slots=True)
class OrderLog:
    """When the pause, the drains, pins and dismissals were ordered, and whether the ledger may lack an order."""

    given: dict[Detail, Version] = field(default_factory=dict)
    """By subject, as in `Ledger.given`: the version of the last order that began or ended it."""
    since: Version = Version()  # noqa: RUF009
    """The version at which this log began, which stands for the orders before it."""
    terms: tuple[Version, ...] = ()
    """For each term whose orders the ledger holds: the version of the newest, or else of the term's first ledger."""
    settled: Version = Version()  # noqa: RUF009
    """No order up to this version counts as missed."""
    missed: str = ""
    """The sign of missed orders for which the leader has paused itself."""


@dataclass(frozen=True, slots=True)
class Migration:
    """A migration, from before its first command until reports show where the guest is."""

    id: Nonce
    epoch: Counter
    move: Move
    guest: Guest
    """As it was before the start."""
    started_s: Seconds
    started_at: float
    """Unix time, for people only."""
    outcome: Outcome | None = None
    """What the source's agent said, which the reports have yet to confirm."""
    duration_s: float | None = None


@dataclass(frozen=True, slots=True)
class Record:
    """A migration that has ended. `imbalance_measured` is that of the first round in which nothing moved any more."""

    id: str
    epoch: Counter
    move: Move
    started_at: float
    duration_s: float
    outcome: Literal["succeeded", "failed", "refused", "unknown"]
    detail: str = ""
    imbalance_measured: float | None = None
    size: Bytes | None = None
    """The memory that there was to move. None from the first release."""
    transferred: Bytes | None = None
    downtime_s: float | None = None
    """These two as in `Outcome`."""


@dataclass(frozen=True, slots=True)
class GuestLog:
    """One guest's cooldown and retries."""

    moved_s: Seconds | None = None
    streak: Counter = 0
    """Moves in quick succession, each of which doubles the cooldown."""
    setback_s: Seconds | None = None
    """When it last failed or was refused."""
    refused: bool = False
    failures: Counter = 0
    failed_targets: tuple[str, ...] = ()
    cause: str = ""
    parked: bool = False
    bundle: str = ""
    node: str = ""
    run: str = ""
    """With `node`, tells whether someone else has since moved or restarted it."""
    drained_from: str = ""
    returns: Counter = 0
    """How often someone has put it back on a node that is being drained."""
    placed_by: str | None = None
    """If a person made its last move: the operator's identity, or `outside`."""


@dataclass(frozen=True, slots=True)
class TargetLog:
    """The guests that failed in a row to reach one node, and when it began to be avoided for that."""

    failed: tuple[str, ...] = ()
    rest_s: Seconds | None = None


@dataclass(frozen=True, slots=True)
class ChainLog:
    """A chain that has begun. The first of `todo` is migrating, or next."""

    todo: Annotated[Chain, Field(min_length=1)]
    done: Chain = ()
    undoing: bool = False


class Ledger(Message):
    """Published by the leader and stored by every candidate, with all that a later release has put into it."""

    version: Version = Version()
    clock_s: Seconds = 0
    paused: bool = False
    draining: dict[Name, Ceiling | None] = Field(default_factory=dict)
    drain_risks: dict[Name, tuple[Label, ...]] = Field(default_factory=dict)
    """By draining node: the kinds of risk that its operator was warned of. The drain takes no others."""
    flights: dict[str, Migration] = Field(default_factory=dict)
    chains: dict[str, ChainLog] = Field(default_factory=dict)
    guests: dict[str, GuestLog] = Field(default_factory=dict)
    targets: dict[str, TargetLog] = Field(default_factory=dict)
    spent_s: dict[str, Seconds] = Field(default_factory=dict)
    """When each migration that counts against `moves_per_hour` began."""
    records: tuple[Record, ...] = ()
    forgotten_epoch: Counter = 0
    """The highest epoch of a record that has been dropped for room."""
    orders: OrderLog | None = None
    """None from the first release."""
    twins: tuple[Name, ...] = ()
    """The node names that two machines use."""
    told: dict[str, Told] = Field(default_factory=dict)
    """By a matter's kind and subject."""
    notifications: tuple[Notification, ...] = ()
    noticed_s: dict[Label, Seconds] = Field(default_factory=dict)
    """When a pause or a drain that is not in `given` was first seen."""
    given: dict[Detail, Given] = Field(default_factory=dict)
    """The orders in force, by subject: "" for the pause, a drained node, or a verb and what it is about."""
    ordered: dict[str, OrderedMoves] = Field(default_factory=dict)
    displaced: dict[Name, Displaced] = Field(default_factory=dict)
    recent_orders: tuple[OrderRecord, ...] = ()
    outside: tuple[Record, ...] = ()
    """The latest migrations by others. Their `duration_s` is not known, and stands as 0."""
    roll: Roll | None = None
    _unknown: dict[str, Any] | None = PrivateAttr(None)
    """Its own unknown fields; None if nothing in it is unknown, at any depth."""

    @classmethod
    def from_json(cls, payload: bytes) -> Self:
        payload = from_wire(payload)
        with contextlib.suppress(ValidationError):
            ledger = cls.model_validate_json(payload, extra="forbid")
            # An unknown reason raises nothing: it is read as `other`.
            if not any(each.outcome and each.outcome.reason is Reason.OTHER for each in ledger.flights.values()):
                return ledger
        try:
            ledger = cls.model_validate_json(payload)
        except ValidationError as error:
            if not any(fault["type"] == "literal_error" for fault in error.errors()):
                raise
            readable = from_json(payload)
            put_stand_ins(readable, error)
            ledger = cls.model_validate_json(to_json(readable))
        data = from_json(payload)
        parts = {name: attach(part, data[name]) for name, part in ledger if name in data}
        ledger = ledger.model_copy(update=parts)
        ledger._unknown = {key: sent for key, sent in data.items() if key not in parts}
        return ledger

    def to_json(self) -> bytes:
        if self._unknown is None:
            return to_wire(super().to_json())
        data = self.model_dump(mode="json", exclude_none=True)
        for name, part in self:
            restore(part, data.get(name))
        return to_wire(to_json(data | self._unknown))

    @model_validator(mode="after")
    def _can_be_commanded(self) -> Self:
        if any(
            (key, migration.guest.sid) != (migration.id, migration.move.sid) for key, migration in self.flights.items()
        ):
            raise ValueError("a migration is listed under another's id, or with another's guest")
        moves = [migration.move for migration in self.flights.values()]
        moves += (move for chain in self.chains.values() for move in chain.todo + chain.done)
        moves += (move for ordered in self.ordered.values() for move in ordered.moves)
        for move in moves:
            named = all(0 < len(name) <= 255 for name in (move.sid, move.source, move.target))
            if not (named and move.source != move.target and (move.ceiling is None or 0 < move.ceiling <= 1)):
                raise ValueError("a move cannot be commanded")
        return self


class Lease(Message):
    """A claim to lead, or the leader's heartbeat."""

    epoch: Counter
    boot: Nonce
    seq: Counter
    claim: bool = False
    order: Version | None = None
    """The newest of its ledger's `orders.terms`, for agents to remember. None from the first release."""


class Presence(Message):
    """A candidate is alive, holds this version and, unless it has `trouble`, has stored it."""

    boot: Nonce
    seq: Counter
    ledger: Version
    trouble: Detail = ""
    version: Label = ""
    orders: Annotated[tuple[Label, ...], Field(max_length=200)] = FIRST_ORDERS
    """The orders that it would keep if it took over."""
    settings: dict[Label, Label] = Field(default_factory=dict, max_length=100)
    values: dict[str, dict[str, str]] | None = None
    """For each digest in `settings` that another candidate has otherwise: its values. None from the first release."""
