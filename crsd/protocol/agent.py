"""What an agent says, and what a leader says to it."""

import re
from dataclasses import fields, make_dataclass
from operator import attrgetter
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, field_serializer, model_validator

from crsd.model.cluster import Bytes, Cores, Guest, GuestState, Label, Name, Node, Pressure, Rule
from crsd.model.hypervisor import MigrationSpec, Outcome
from crsd.model.moves import Refusal
from crsd.model.series import Series
from crsd.model.survey import Errand, Survey
from crsd.protocol.base import MAX_DETAIL, NONCE, Ceiling, Counter, Detail, Holder, Message, Nonce, Seconds
from crsd.protocol.ledger import Version

MAX_GUESTS_PER_NODE = 2000
MAX_REMEMBERED_TERMS = 8
MAX_REPORTED_ENTRIES = 64

_PER_GUEST = Field(max_length=MAX_GUESTS_PER_NODE)
_GUEST_FIELDS = [field.name for field in fields(Guest)]
_GUEST_VALUES = attrgetter(*_GUEST_FIELDS)
_UnfrozenGuest = make_dataclass("_UnfrozenGuest", _GUEST_FIELDS, slots=True)
_SENT_IF_SET = ("pool", "needs", "preallocated", "objections")
"""The first release's fields are always sent, since programs may count on them."""


def with_stats(guest: Guest, cpu: float | None, mem: int | None, memhost: int) -> Guest:
    """As `dataclasses.replace`, but quicker: a leader does this for every guest in every interval."""
    # A frozen dataclass takes a call to set each field, so the guest is filled in first and frozen afterwards.
    measured = _UnfrozenGuest(*_GUEST_VALUES(guest))
    measured.cpu = cpu
    measured.mem = mem
    measured.memhost = memhost
    measured.__class__ = Guest
    return measured  # type: ignore[no-any-return]


class Entry(Message):
    """A migration in the source's journal. It has no outcome while it runs."""

    migration: MigrationSpec
    epoch: Counter
    outcome: Outcome | None = None
    duration_s: Seconds | None = None

    @model_validator(mode="after")
    def _can_be_commanded(self) -> Self:
        if not re.fullmatch(NONCE, self.migration.id):
            raise ValueError("the migration's id is not that of a command")
        if self.outcome and len(self.outcome.detail) > MAX_DETAIL:
            raise ValueError("the outcome's detail is too long for the ledger")
        return self


class Info(Message):
    """A node's static facts. The guests' stats are left out; `Stats` gives them in this order."""

    revision: Nonce
    interval_s: Annotated[float, Field(gt=0, le=86400)]
    node: Node
    guests: Annotated[tuple[Guest, ...], _PER_GUEST] = ()
    rules: Annotated[tuple[Rule, ...], Field(max_length=4 * MAX_GUESTS_PER_NODE)] = ()
    runs: Annotated[dict[Name, Label], _PER_GUEST] = Field(default_factory=dict)
    leaving: Annotated[dict[Name, Name], _PER_GUEST] = Field(default_factory=dict)
    tells_pools: bool = False
    """Whether a guest without a `pool` is in none, unless the node has 'pool' in `unseen`."""
    runs_errands: bool = False
    """Whether it knows the step `errand`, without which no roll can include it."""
    obstacle: Detail = ""
    other_balancer: Detail = ""
    version: Label = ""
    driver: Label = ""
    settings: Annotated[dict[Label, Label], Field(max_length=100)] = Field(default_factory=dict)

    @field_serializer("guests", mode="wrap")
    def _without_unset(self, guests: tuple[Guest, ...], dump: SerializerFunctionWrapHandler) -> Any:
        dumped = dump(guests)
        for guest in dumped:
            for name in _SENT_IF_SET:
                if not guest.get(name):
                    guest.pop(name, None)
        return dumped

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if not (self.node.maxcpu >= 0.01 and self.node.maxmem) and self.node.state != "offline":
            raise ValueError("the node has a size of 0")
        if len({guest.sid for guest in self.guests}) < len(self.guests):
            raise ValueError("a sid is listed twice")
        if any(guest.migrating_to for guest in self.guests):
            raise ValueError("only the leader sets migrating_to: give a guest that is leaving the lock 'migrate'")
        return self


class Stats(Message):
    """One interval's stats. With `trouble`, the hypervisor could not be asked and there are none."""

    boot: Nonce
    seq: Counter
    clock_s: Seconds
    """The agent's monotonic clock when it began to measure."""
    revision: Nonce | None = None
    cpu: Cores | None = None
    mem: Bytes | None = None
    arcsize: Bytes = 0
    free: dict[Label, Bytes] | None = None
    """The node's `free`, which changes too often to be among its facts."""
    pressure: Pressure | None = None
    guest_cpu: Annotated[tuple[Cores | None, ...], _PER_GUEST] = ()
    guest_mem: Annotated[tuple[Bytes | None, ...], _PER_GUEST] = ()
    guest_memhost: Annotated[tuple[Bytes, ...], _PER_GUEST] = ()
    arriving: Annotated[dict[Name, Bytes], _PER_GUEST] = Field(default_factory=dict)
    trouble: Detail = ""
    epoch: Counter = 0
    holder: Holder = ""
    orders: Annotated[tuple[Version, ...], Field(max_length=64)] | None = None
    """The newest `order` in the heartbeats of each of the last terms. None from an agent that does not keep them."""
    journal: Annotated[tuple[Entry, ...], Field(max_length=MAX_REPORTED_ENTRIES)] = ()

    @model_validator(mode="after")
    def _columns_agree(self) -> Self:
        if not len(self.guest_cpu) == len(self.guest_mem) == len(self.guest_memhost):
            raise ValueError("the guests' columns differ in length")
        return self


class HistoryPart(Message):
    """Part of the hypervisor's own history, in answer to `recall`."""

    series: Series


CommandStep = Literal["admit", "hold", "prepare", "commit", "release", "recall", "errand"]


class Command(Message):
    """A step of one migration, `recall`, or a roll's `errand`. Each step reads only the fields that it needs."""

    step: CommandStep
    id: Nonce
    epoch: Counter
    boot: Nonce
    sid: Label = ""
    target: Label = ""
    state: GuestState = "running"
    memory: Annotated[dict[Name, Bytes], _PER_GUEST] = Field(default_factory=dict)
    """For `admit` and `hold`: the bytes to reserve for each guest, which are several for a bundle."""
    ceiling: Ceiling = 0.9
    reserve: Bytes | None = None
    moves_per_node: Counter | None = None
    """For `admit` and for `prepare`: the value that is set for the cluster, if one is, above the agent's file."""
    good_for_s: Annotated[float, Field(ge=0, le=7 * 86400)] = 0
    """How long the reservation or the token lasts."""
    token: Nonce | None = None
    risks: Annotated[tuple[Label, ...], Field(max_length=100)] | None = None
    """For `prepare`: the kinds of risk that the move may take. None from a leader that knows of no risks."""
    errand: Errand | None = None
    thorough: bool = False
    """For `errand`: the survey is also to say whether the node may stop."""
    after_run: Label = ""
    """For the errand `update`: it starts only if this is still the mark of the node's latest update."""


class Result(Message):
    """The answer to a step, or news of a migration's end. It names the term that the agent follows."""

    step: CommandStep
    id: Nonce
    epoch: Counter
    holder: Holder
    refusal: Refusal | None = None
    token: Nonce | None = None
    entry: Entry | None = None
    survey: Survey | None = None
    took_s: Seconds | None = None
    """For `errand`: the time from the command's arrival to the survey's end."""

    @model_validator(mode="after")
    def _brief(self) -> Self:
        if self.refusal and len(self.refusal.detail) > MAX_DETAIL:
            raise ValueError("the refusal's detail is too long for the ledger")
        return self
