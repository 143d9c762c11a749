"""Each order as a request spells it, and how it is given. The API and the pages' forms share these."""

import time
from dataclasses import dataclass
from functools import partial
from typing import Annotated, ClassVar, Self, TypeVar

import structlog
from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError, model_validator
from starlette.exceptions import HTTPException
from starlette.requests import Request

from crsd.client import moves
from crsd.client.api import Client
from crsd.client.config import SettingOrderResult
from crsd.client.drain import drain, plan_drain
from crsd.client.moves import MoveResult, MovesResult
from crsd.client.results import (
    DrainResult,
    GuestOrderResult,
    GuestsOrderResult,
    NodesOrderResult,
    OrderResult,
    PlanResult,
)
from crsd.client.roll import course
from crsd.client.roll.results import RollResult
from crsd.model.cluster import Name, Text
from crsd.model.errors import InputError
from crsd.model.words.doubts import warnings_to
from crsd.model.words.options import DEFAULT_WAIT_S, parse_ceiling
from crsd.model.words.times import parse_length, parse_until
from crsd.settings.cluster.keys import parse_key, show_key
from crsd.settings.cluster.overrides import checked_value
from crsd.web.console import console_of, session_of
from crsd.web.failure import mistakes
from crsd.web.values import Names, as_text

Given = TypeVar("Given", bound="Order")
Length = Annotated[float, as_text(parse_length, "2h")]
Until = Annotated[float, as_text(lambda text: parse_until(text, time.time()), "2040-03-01T18:00Z")]
Ceiling = Annotated[float, as_text(parse_ceiling, "95%")]

log = structlog.get_logger()


class Order(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    may_be_refused: ClassVar[bool] = False
    """Whether its result can have the state 'refused'."""

    reason: Text = ""

    @model_validator(mode="before")
    @classmethod
    def _as_options_are_spelt(cls, body: object) -> object:
        return {key.replace("-", "_"): value for key, value in body.items()} if isinstance(body, dict) else body

    async def give(self, client: Client) -> object:
        raise NotImplementedError


class Lasting(Order):
    wait: bool = Field(False, description="Answer once it has ended, or after an hour.")
    timeout: Length | None = Field(None, description="Wait this long at most; implies `wait`.")

    @property
    def wait_s(self) -> float | None:
        return self.timeout or (DEFAULT_WAIT_S if self.wait else None)


class Pause(Order):
    """Start no new migration, not even for a drain. Those under way go on."""

    length: Length | None = Field(None, alias="for")

    async def give(self, client: Client) -> OrderResult:
        return await client.pause(self.length, reason=self.reason)


class Resume(Order):
    """End a pause."""

    async def give(self, client: Client) -> OrderResult:
        return await client.resume(reason=self.reason)


class Drain(Lasting):
    """Empty nodes, and keep them empty. A dry run gives the plan."""

    nodes: Names = Field(min_length=1)
    ceiling: Ceiling | None = None
    double_up: bool = False
    dry_run: bool = False

    async def give(self, client: Client) -> DrainResult | PlanResult:
        if self.dry_run:
            return await plan_drain(client, self.nodes, self.ceiling, self.double_up)
        return await drain(
            client, self.nodes, ceiling=self.ceiling, double_up=self.double_up, wait_s=self.wait_s, reason=self.reason
        )


class Undrain(Lasting):
    """Put drained nodes back in service. With `restore`, bring their guests back too."""

    may_be_refused = True

    nodes: Names = Field(min_length=1)
    restore: bool = False

    async def give(self, client: Client) -> MovesResult | NodesOrderResult:
        if self.restore:
            return await moves.restore(client, self.nodes, reason=self.reason, wait_s=self.wait_s)
        return await client.undrain(self.nodes, reason=self.reason)


class Move(Lasting):
    """Move one guest through the gate: to `node`, or else to the best target."""

    may_be_refused = True

    guest: Name
    node: Name | None = None
    dry_run: bool = False

    async def give(self, client: Client) -> MoveResult:
        return await moves.move(
            client, self.guest, self.node, dry_run=self.dry_run, reason=self.reason, wait_s=self.wait_s
        )


class Approve(Lasting):
    """Make advised moves, if the gate still admits them."""

    may_be_refused = True

    ids: Names = ()
    all: bool = False

    @model_validator(mode="after")
    def _some(self) -> Self:
        return _either(self, bool(self.ids), self.all, "`ids` or `all`")

    async def give(self, client: Client) -> MovesResult:
        return await moves.approve(client, self.ids or None, reason=self.reason, wait_s=self.wait_s)


class Dismiss(Order):
    """Stop advising and making these moves, by default for a day."""

    ids: Names = Field(min_length=1)
    length: Length | None = Field(None, alias="for")

    async def give(self, client: Client) -> GuestsOrderResult:
        return await moves.dismiss(client, self.ids, self.length, reason=self.reason)


class OfGuests(Order):
    guest: Name | None = None
    guests: Names = ()

    @model_validator(mode="after")
    def _some(self) -> Self:
        return _either(self, bool(self.guest), bool(self.guests), "`guest` or `guests`")

    @property
    def named(self) -> tuple[str, ...]:
        return (self.guest,) if self.guest else self.guests


class Pin(OfGuests):
    """Let only a drain move these guests."""

    length: Length | None = Field(None, alias="for")
    until: Until | None = None

    @model_validator(mode="after")
    def _one_end(self) -> Self:
        if self.length and self.until:
            raise ValueError("`for` and `until` say the same: leave out one of them")
        return self

    async def give(self, client: Client) -> GuestsOrderResult:
        return await client.pin(self.named, self.length or self.until, reason=self.reason)


class Unpin(OfGuests):
    """End these guests' pins."""

    async def give(self, client: Client) -> GuestsOrderResult:
        return await client.unpin(self.named, reason=self.reason)


class Retry(Order):
    """Release a parked guest, or all, and forget the failures."""

    guest: Name | None = None
    all: bool = False

    @model_validator(mode="after")
    def _some(self) -> Self:
        return _either(self, bool(self.guest), self.all, "`guest` or `all`")

    async def give(self, client: Client) -> GuestOrderResult | GuestsOrderResult:
        if self.guest:
            return await client.retry(self.guest, reason=self.reason)
        return await client.retry_all(reason=self.reason)


class Forget(Order):
    """Have the leaders forget a node that is dead or runs no guest, as `crsd node remove --config FILE` does."""

    node: Name

    async def give(self, client: Client) -> NodesOrderResult:
        return await client.forget_node(self.node, reason=self.reason)


class Roll(Order):
    """Update these nodes, or all, one after another. Each runs its own update unit: no command is taken."""

    may_be_refused = True

    nodes: Names = ()
    ceiling: Ceiling | None = None
    double_up: bool = False
    timeout: Length | None = Field(None, description="Stop if one step takes longer.")
    dry_run: bool = False
    resume: bool = False
    abort: bool = False
    wait: bool = Field(False, description="Answer once it has ended.")

    @model_validator(mode="after")
    def _one_action(self) -> Self:
        if self.resume + self.abort + bool(self.nodes or self.dry_run) > 1:
            raise ValueError("`resume` and `abort` go with neither each other, `nodes` nor `dry_run`")
        return self

    async def give(self, client: Client) -> RollResult:
        if self.dry_run:
            return await course.plan_roll(client, self.nodes, self.ceiling, self.double_up)
        if self.abort:
            return await course.abort_roll(client, reason=self.reason, wait=self.wait)
        start = course.resume_roll if self.resume else partial(course.roll, nodes=self.nodes)
        return await start(
            client,
            ceiling=self.ceiling,
            double_up=self.double_up,
            timeout_s=self.timeout,
            reason=self.reason,
            wait=self.wait,
        )


@dataclass(frozen=True, slots=True)
class SettingsChanged:
    """What `crsd config set` or `unset` gives, for each key."""

    changed: bool
    results: tuple[SettingOrderResult, ...]


class Config(Order):
    """Set keys for the whole cluster, above the files, or leave them to the files again. Values are text."""

    set: dict[Name, Text] = Field({}, max_length=100, examples=[{"balancer.steady.eagerness": "4"}])
    unset: Names = ()

    @property
    def values(self) -> dict[str, JsonValue]:
        """As `crsd config show` would spell them. Raises InputError."""
        return {show_key(parse_key(key)): checked_value(parse_key(key), text) for key, text in self.set.items()}

    @property
    def unset_keys(self) -> list[str]:
        """As `crsd config show` would spell them. Raises InputError."""
        return [show_key(parse_key(key)) for key in self.unset]

    async def give(self, client: Client) -> SettingsChanged:
        if not (self.values or self.unset):
            raise InputError("give `set` or `unset`")
        results = [await client.unset_setting(key, reason=self.reason) for key in self.unset_keys]
        # The mode goes last, so that crsd does not begin to act on half of the change.
        for key in sorted(self.set, key="balancer.mode".__eq__):
            results.append(await client.set_setting(key, self.set[key], reason=self.reason))
        return SettingsChanged(any(result.changed for result in results), tuple(results))


ORDERS: dict[str, type[Order]] = {
    kind.__name__.lower(): kind
    for kind in (Pause, Resume, Drain, Undrain, Move, Approve, Dismiss, Pin, Unpin, Retry, Forget, Roll, Config)
}


def checked(kind: type[Given], fields: dict[str, object]) -> Given:
    """The order with these fields. Raises InputError."""
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise InputError(mistakes((one["loc"], one) for one in error.errors())) from None


async def require_operator(request: Request) -> None:
    person = session_of(request).person
    if not person.may_order:
        raise HTTPException(403, f"{person.name} is a viewer, and only an operator may give orders")


async def give(request: Request, order: Order) -> object:
    """Give the order in the name of whoever sent the request."""
    await require_operator(request)
    console = console_of(request)
    try:
        async with Client(console.settings, session_of(request).person.name) as client:
            with warnings_to(_log_doubt):
                return await order.give(client)
    finally:
        console.answers.outdate()


def _log_doubt(warning: str) -> None:
    log.warning("doubtful input", why=warning)


def _either(order: Given, one: bool, other: bool, names: str) -> Given:
    if one == other:
        raise ValueError(f"give either {names}")
    return order
