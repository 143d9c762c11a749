"""The leader's answers, shared by all open pages, so that their number does not matter to it."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import structlog

from crsd.client.api import Client
from crsd.client.results import StatusResult
from crsd.model.errors import InputError, UnavailableError
from crsd.settings.schema import Settings
from crsd.transport.clock import now

Value = TypeVar("Value")

STATUS_KEEP_S = 2.0
KEEP_S = 10.0
KEEP_FACTOR = 12
"""An answer is also kept for this many times as long as it took."""
REST_FACTOR = 9
"""After a question, open pages leave the leader alone for this many times as long as it took."""
OUTDATED_S = 120.0
"""An answer that no page has shown for this long is shown again only if no newer one can be had."""
OPEN_S = 5.0
"""An open page asks more often than this."""
MOST_AT_ONCE = 3
MOST_KEPT = 200
INTERNAL_ERROR = "an internal error; the console's log has more"

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Answer(Generic[Value]):
    """With an `error`, the value is the last that was had, if any. With neither, it is on its way."""

    value: Value | None = None
    at: float = 0.0
    """The Unix time of the value."""
    error: InputError | UnavailableError | None = None
    is_superseded: bool = False
    """A newer one is on its way."""

    @property
    def is_pending(self) -> bool:
        return not self.at and self.error is None


@dataclass(slots=True)
class _Entry:
    answer: Answer[Any] = field(default_factory=Answer)
    until_s: float = -math.inf
    orders: int = -1
    """How many orders had been given here when it was asked for."""
    state: object = None
    asking: asyncio.Task[None] | None = None
    wanted_s: float = -math.inf
    is_outdated: bool = True

    def want(self) -> None:
        self.is_outdated |= not self.answer.error and now() > self.wanted_s + OUTDATED_S
        self.wanted_s = now()


class Answers:
    """A question is a coroutine function that takes a client first. It is the same question with the same arguments."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._entries: dict[Hashable, _Entry] = {}
        self._status = _Entry()
        self._idle: list[Client] = []
        self._turns = asyncio.Semaphore(MOST_AT_ONCE)
        self._tasks: set[asyncio.Task[None]] = set()
        self._rest_until_s = -math.inf
        self._orders = 0
        self._state: object = None

    def outdate(self) -> None:
        """An order was given, and whoever gave it must see its effect."""
        self._orders += 1

    async def status(self, until_s: float) -> Answer[StatusResult]:
        entry = self._status
        entry.want()
        if entry.orders != self._orders:
            # What is being asked may be from before the order.
            await _awaited(entry, until_s)
        if not entry.asking and (now() >= entry.until_s or entry.orders != self._orders):
            self._begin(entry, self._ask_status(entry))
        return await _awaited(entry, 0 if entry.answer.error else until_s)

    async def get(
        self, question: Callable[..., Awaitable[Value]], *arguments: Hashable, until_s: float, is_repeat: bool
    ) -> Answer[Value]:
        """The answer, waited for until `until_s` at most. An open page that repeats its question waits its turn."""
        key = (question, arguments)
        entry = self._entries[key] = self._entries.pop(key, _Entry())
        entry.want()
        if len(self._entries) > MOST_KEPT:
            del self._entries[next(iter(self._entries))]
        if isinstance(lost := self._status.answer.error, UnavailableError):
            return Answer(entry.answer.value, entry.answer.at, lost)
        if not entry.asking and self._is_due(entry) and (not is_repeat or entry.is_outdated or self._has_turn(entry)):
            self._begin(entry, self._ask_in_turn(entry, lambda client: question(client, *arguments)))
        return await _awaited(entry, until_s)

    async def close(self) -> None:
        # The MQTT client can swallow a cancellation while it connects.
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks, timeout=1)
        await self._hang_up()

    def _is_due(self, entry: _Entry) -> bool:
        return now() >= entry.until_s or (entry.state, entry.orders) != (self._state, self._orders) or entry.is_outdated

    def _has_turn(self, entry: _Entry) -> bool:
        """Open pages renew one answer at a time, the most overdue first, with a rest after each."""
        if now() < self._rest_until_s or any(other.asking for other in self._entries.values()):
            return False
        shown = (other for other in self._entries.values() if now() < other.wanted_s + OPEN_S and self._is_due(other))
        return all(entry.until_s <= other.until_s for other in shown)

    def _begin(self, entry: _Entry, asking: Coroutine[Any, Any, None]) -> None:
        entry.asking = asyncio.create_task(asking)
        self._tasks.add(entry.asking)
        entry.asking.add_done_callback(self._tasks.discard)

    async def _ask_status(self, entry: _Entry) -> None:
        await self._ask(entry, Client.status)
        entry.until_s = now() + min(STATUS_KEEP_S, 2 * self._settings.balancer.interval)
        self._state = _state_of(entry.answer)

    async def _ask_in_turn(self, entry: _Entry, question: Callable[[Client], Awaitable[object]]) -> None:
        async with self._turns:
            began_s = now()
            await self._ask(entry, question)
        took_s = now() - began_s
        failed = isinstance(entry.answer.error, UnavailableError)
        entry.until_s = now() + (STATUS_KEEP_S if failed else max(KEEP_S, KEEP_FACTOR * took_s))
        self._rest_until_s = max(self._rest_until_s, now() + min(REST_FACTOR * took_s, 0 if failed else OUTDATED_S))

    async def _ask(self, entry: _Entry, question: Callable[[Client], Awaitable[object]]) -> None:
        orders, state = self._orders, self._state
        try:
            client = self._idle.pop() if self._idle else Client(self._settings)
            try:
                entry.answer = Answer(await question(client), time.time())
            finally:
                self._idle.append(client)
        except InputError as error:
            entry.answer = Answer(error=error)
        except UnavailableError as error:
            entry.answer = Answer(entry.answer.value, entry.answer.at, error)
            await self._hang_up()
        except Exception:
            log.exception("internal error")
            entry.answer = Answer(error=UnavailableError(INTERNAL_ERROR))
        finally:
            entry.orders, entry.state, entry.asking, entry.is_outdated = orders, state, None, False

    async def _hang_up(self) -> None:
        """What broke one connection has probably broken the others."""
        while self._idle:
            await self._idle.pop().__aexit__()


async def _awaited(entry: _Entry, until_s: float) -> Answer[Any]:
    if entry.asking and until_s > now():
        await asyncio.wait([entry.asking], timeout=until_s - now())
    if entry.asking is None:
        return entry.answer
    return Answer() if entry.is_outdated else replace(entry.answer, is_superseded=True)


def _state_of(answer: Answer[StatusResult]) -> object:
    """When this changes, the other answers have too."""
    if answer.error or (status := answer.value) is None:
        return None
    return (
        (status.epoch, status.ready, status.mode, status.paused, status.drains, status.roll, status.in_force),
        [(migration.id, migration.phase) for migration in status.migrations],
        [(node.name, node.state, node.guests) for node in status.nodes],
        [(move.sid, move.target) for move in status.advice],
    )
