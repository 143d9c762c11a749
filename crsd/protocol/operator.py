"""What an operator's command asks, and what the leader answers."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, PrivateAttr

from crsd.model.capacity import CapacityResult
from crsd.model.cluster import Bytes, Cluster, Cores, Label, Name
from crsd.model.hypervisor import Finding
from crsd.model.matters import Matter
from crsd.model.moves import Chain, Explanation, Move, NodeLoad, Plan, Refusal, Skipped
from crsd.model.proposed import Proposed
from crsd.model.series import Passage, Series
from crsd.model.words.times import LONGEST_ORDER_S
from crsd.protocol.archive import Exchange, Page, Query, Summary
from crsd.protocol.base import Ceiling, Counter, Detail, Message, Nonce
from crsd.protocol.config import Configuration
from crsd.protocol.ledger import FIRST_ORDERS, Record
from crsd.protocol.orders import OrderedState
from crsd.protocol.roll import RollOutlook, RollProgress, RollReport, RollRequest
from crsd.protocol.work import from_wire, to_wire

# Each verb has a row in `leader/requests/`. Readers ignore unknown fields, so an order whose meaning a new field would
# change takes a new verb.
Question = Literal[
    "ticket",
    "status",
    "history",
    "explain",
    "snapshot",
    "plan",
    "capacity",
    "past",
    "advice",
    "plan_move",
    "report",
    "config",
    "weeks",
    "plan_roll",
    "follow_roll",
]
Order = Literal[
    "drain",
    "undrain",
    "pause",
    "resume",
    "retry",
    "pause_for",
    "retry_all",
    "pin",
    "unpin",
    "move",
    "approve",
    "dismiss",
    "restore",
    "set",
    "unset",
    "forget",
    "roll",
    "resume_roll",
    "abort_roll",
    "end_update",
]

ORDERS: tuple[str, ...] = get_args(Order)
VERBS: tuple[str, ...] = (*get_args(Question), *ORDERS)

FIRST_VERBS = ("ticket", "status", "history", "explain", "snapshot", "plan", "past", *FIRST_ORDERS)
"""What a leader knows if it does not say. Never add to it."""

TICKET_S = 3.0
"""An order is good only this long after its ticket, so one that was given up on cannot take effect later."""

STILL_WAITING_S = 2.0
"""How often an asker repeats a question that is being worked on."""


class Request(Message):
    """A question, or an order with a ticket."""

    id: Nonce
    verb: Name
    """A `Question`, an `Order`, or a later release's verb, which is refused by name."""
    ticket: Nonce | None = None
    sid: Label = ""
    nodes: Annotated[tuple[Name, ...], Field(max_length=5000)] = ()
    ceiling: Ceiling | None = None
    risks: Annotated[tuple[Label, ...], Field(max_length=100)] = ()
    """For `drain`: the kinds of risk that the operator was warned of. For `plan` too: `double-up`, if allowed."""
    balance: bool = True
    """For `plan`: false leaves the policy's moves out, which can take long."""
    after: Label = ""
    """For `past` and `follow_roll`: the last id already received."""
    passages: Annotated[tuple[Passage, ...], Field(max_length=10_000)] = ()
    """For `weeks`: the migrations from and to its nodes."""
    maxcpu: Cores | None = None
    maxmem: Bytes | None = None
    """For `capacity`: the size of the guests to count."""
    query: Query | None = None
    """For `history` and `report`. Without one, `history` gives the ledger's records."""
    reason: Detail = ""
    """Why an order is given."""
    person: Label = ""
    """For whom a console gives it. The ledger takes the operator's word for that, and the log has both."""
    for_s: Annotated[float, Field(gt=0, le=LONGEST_ORDER_S)] | None = None
    """For `pause_for`, `pin` and `dismiss`: how long it lasts."""
    guests: Annotated[tuple[Name, ...], Field(max_length=5000)] = ()
    ids: Annotated[tuple[Name, ...], Field(max_length=10_000)] = ()
    """For `approve` and `dismiss`: moves of the latest advice."""
    key: Detail = ""
    value: Detail = ""
    """For `set` and `unset`, as they were typed."""
    source: Label = ""
    """For `move`: where the operator has seen the guest."""
    roll: RollRequest | None = None
    repeats: bool = False
    """The asker repeats this question, under the same id, for as long as it waits. The first release does not."""


@dataclass(frozen=True, slots=True)
class Member:
    """An agent or a candidate. `settings` has a digest of each setting that should be the same everywhere."""

    name: str
    live: bool
    age_s: float | None = None
    version: str = ""
    driver: str = ""
    trouble: str = ""
    settings: dict[str, str] = field(default_factory=dict)
    reporting: bool = False
    """For an agent: its reports arrive, whether or not they hold fresh stats."""


@dataclass(frozen=True, slots=True)
class StrandedGuest:
    """A guest that is halted, locked or doubled, and the shell lines that bring it back, in order."""

    sid: str
    nodes: tuple[str, ...]
    problem: str
    commands: tuple[str, ...]
    name: str = ""


@dataclass(frozen=True, slots=True)
class MigrationStatus:
    """A migration under way. 'settling' has ended and waits for reports; 'unknown' waits for a silent node."""

    id: str
    move: Move
    phase: Literal["running", "settling", "unknown"]
    age_s: float
    likely_s: float | None = None
    """How long it is likely to take in all. None from the first release."""


@dataclass(frozen=True, slots=True)
class Drain:
    """A drain's progress. 'stuck' means that each remaining guest is in `left`, for a reason that waiting won't end."""

    node: str
    state: Literal["running", "done", "stuck"]
    remaining: int
    left: tuple[Skipped, ...] = ()


@dataclass(frozen=True, slots=True)
class OrderInForce:
    """The pause, a drain, a pin or a dismissal, with `about` as in the ledger. Times are Unix time."""

    verb: str
    about: tuple[str, ...]
    by: str
    reason: str
    since: float
    until: float | None = None
    name: str = ""
    """The name of the guest that it is about, if any."""


@dataclass(frozen=True, slots=True)
class OrderedStatus:
    """Ordered moves. While their state is 'ordered', `refusal` says what they wait for, if they do."""

    key: str
    moves: Chain
    reason: str
    until: float
    state: OrderedState
    refusal: Refusal | None = None


@dataclass(frozen=True, slots=True)
class Status:
    """What the leader sees and does."""

    cluster: str
    leader: str
    epoch: int
    ready: bool
    """False while a new leader still reads the agents' journals."""
    mode: str
    policy: str
    paused: bool
    imbalance: float
    summary: str
    """One sentence on why it is or is not acting."""
    idle: Refusal | None = None
    nodes: tuple[NodeLoad, ...] = ()
    headroom: dict[str, bool] = field(default_factory=dict)
    migrations: tuple[MigrationStatus, ...] = ()
    advice: tuple[Move, ...] = ()
    drains: tuple[Drain, ...] = ()
    resting: tuple[Skipped, ...] = ()
    """Guests in cooldown or backoff, parked or frozen."""
    refusals: tuple[Skipped, ...] = ()
    broken_rules: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    agents: tuple[Member, ...] = ()
    candidates: tuple[Member, ...] = ()
    stranded: tuple[StrandedGuest, ...] = ()
    errors: tuple[Finding, ...] = ()
    """The warnings that need an operator, each with its fix."""
    matters: tuple[Matter, ...] | None = None
    """All that needs a person. None from the first release."""
    roll: RollProgress | None = None
    """The roll that is under way, or has stopped."""
    in_force: tuple[OrderInForce, ...] = ()
    ordered: tuple[OrderedStatus, ...] = ()


_REPLY_HEAD = {"v", "id", "state", "epoch"}


class Reply(Message):
    """'working' is followed by more; 'later' asks for the request again; 'invalid' is the asker's mistake."""

    id: Nonce
    state: Literal["done", "working", "later", "invalid", "failed"] = "done"
    epoch: Counter = 0
    text: str = ""
    ticket: Nonce | None = None
    verbs: tuple[Label, ...] | None = None
    """With a ticket: the verbs that this leader knows. None means `FIRST_VERBS`."""
    status: Status | None = None
    records: tuple[Record, ...] = ()
    explanation: Explanation | None = None
    cluster: Cluster | None = None
    plan: Plan | None = None
    outlook: RollOutlook | None = None
    roll: RollReport | None = None
    capacity: CapacityResult | None = None
    series: tuple[Series, ...] = ()
    config: Configuration | None = None
    page: Page | None = None
    summary: Summary | None = None
    exchange: Exchange | None = None
    """From one candidate to another."""
    proposed: Proposed | None = None
    changed: bool | None = None
    """For an order: false if all was so already. None from the first release."""
    sids: tuple[str, ...] = ()
    """The guests that an order was about."""
    keys: tuple[str, ...] = ()
    """The ordered moves that it has entered, or found entered. For `set` and `unset`: the setting's key."""
    skipped: tuple[Skipped, ...] = ()
    _body: bytes = PrivateAttr(b"")

    def packed(self) -> "Reply":
        """A reply with the same payload, quick to pickle and to encode. Of the rest, only `proposed` is kept."""
        head = Reply(id=self.id, state=self.state, epoch=self.epoch, proposed=self.proposed)
        head._body = to_wire(self.model_dump_json(exclude_none=True, exclude=_REPLY_HEAD).encode())
        return head

    @classmethod
    def from_json(cls, payload: bytes) -> Self:
        return super().from_json(from_wire(payload))

    def to_json(self) -> bytes:
        if not self._body:
            return to_wire(super().to_json())
        return self.model_dump_json(include=_REPLY_HEAD).encode()[:-1] + b"," + self._body[1:]
