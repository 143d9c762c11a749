"""The thin shell that both daemons put around their state machine: clock, brokers, disk and HTTP."""

import asyncio
import contextlib
import math
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol

import structlog
from prometheus_client import Metric

from crsd.actions import Action, LogLine, Save
from crsd.daemon.http import serving
from crsd.daemon.store import Store
from crsd.protocol.codec import encode
from crsd.protocol.timing import Timing
from crsd.protocol.topics import Envelope, Topics
from crsd.settings.schema import Settings
from crsd.transport.clock import now
from crsd.transport.credentials import Kind, login_for
from crsd.transport.inbox import Inbox
from crsd.transport.link import Link

LOG_LINES_PER_S = 200
LOG_BUG_EVERY_S = 10.0


class Machine(Protocol):
    """The events that both state machines take."""

    def connected(self, now_s: float) -> list[Action]: ...

    def broker_joined(self, now_s: float) -> list[Action]: ...

    def receive(self, envelope: Envelope, now_s: float, wall_s: float) -> list[Action]: ...

    def saved(self, error: str, now_s: float) -> list[Action]: ...


class Daemon(ABC):
    """Making one reads its credentials and its state, and raises if it cannot start. `run` then does the rest."""

    machine: Machine

    def __init__(self, settings: Settings, kind: Kind, listen: str) -> None:
        self.settings = settings
        self.kind = kind
        self.listen = listen
        self.topics = Topics(settings.cluster)
        self.inbox = Inbox(self.topics)
        self.store = Store(settings.state_dir / f"{kind}.db")
        self.links: list[Link] = []
        self.errors = Counter[str]()
        self.config_is_current = True
        self.log = structlog.get_logger(node=settings.node)
        login_for(settings, kind)
        self._tasks: set[asyncio.Task[None]] = set()
        self._log_credit_s = self._bug_logged_s = -math.inf

    async def run(self, stop: asyncio.Event, on_tick: Callable[[], None] | None = None) -> None:
        """Work until `stop` is set. `on_tick` shows that the loop is alive."""
        with serving(self.listen, self.metrics, self.health_errors):
            try:
                self.start()
                for link in self.links:
                    self.spawn(link.run())
                while not stop.is_set():
                    self.handle(self.tick)
                    if on_tick:
                        on_tick()
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(Timing.of(self.settings).tick_s):
                            await stop.wait()
            finally:
                # On Python 3.11 the MQTT client can swallow a cancellation, so it is repeated.
                while self._tasks:
                    for task in self._tasks:
                        task.cancel()
                    await asyncio.wait(self._tasks, timeout=1)
        await self.finish()

    @abstractmethod
    def start(self) -> None:
        """Add the links, and spawn what runs beside them."""

    @abstractmethod
    def tick(self) -> list[Action]: ...

    @abstractmethod
    def perform(self, action: Action) -> None:
        """Carry out an action that only this kind of daemon has."""

    @abstractmethod
    async def finish(self) -> None: ...

    @abstractmethod
    def reconfigure(self, settings: Settings) -> None:
        """Take new settings, or raise InputError and keep the old ones."""

    @abstractmethod
    def metrics(self) -> Iterable[Metric]: ...

    @abstractmethod
    def summary(self) -> str:
        """One line for `systemctl status`."""

    @property
    def mode(self) -> str:
        """As far as this daemon knows."""
        return self.settings.balancer.mode

    def health_errors(self) -> list[str]:
        """Why the daemon cannot do its work just now."""
        return [] if any(link.connection for link in self.links) else ["no broker is connected"]

    def add_link(self, urls: Sequence[str], filters: Sequence[str]) -> None:
        login = partial(login_for, self.settings, self.kind)
        self.links.append(Link(urls, login, filters, self._deliver, self._connected))

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run this until it ends or the daemon stops."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.report_bug(error)

    def report_bug(self, error: BaseException) -> None:
        self.errors["internal"] += 1
        if now() >= self._bug_logged_s + LOG_BUG_EVERY_S:
            self._bug_logged_s = now()
            self.log.error("internal error", exc_info=error)

    def handle(self, event: Callable[[], list[Action]]) -> None:
        """Give the machine an event, and carry out what follows. A bug costs that event, not the daemon."""
        actions: list[Action] = []
        with self._contained():
            actions = event()
        while actions:
            # The machine waits for ever on a job or a migration that is dropped, so no action takes another with it.
            with self._contained():
                match action := actions.pop(0):
                    case Envelope():
                        self.publish(action)
                    case Save():
                        actions += self.machine.saved(self._save(action), now())
                    case LogLine():
                        self._log_line(action)
                    case _:
                        self.perform(action)

    @contextlib.contextmanager
    def _contained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.report_bug(error)

    def _save(self, save: Save) -> str:
        """Why the document is not stored, if it is not. The machine must learn of a bug too, so as not to act."""
        with self._contained():
            return self.store.save([encode(save.document)])
        return f"{self.store.path}: an internal error; see the log"

    def publish(self, envelope: Envelope) -> None:
        channel = envelope.channel
        topic = self.topics.of(envelope)
        payload = encode(envelope.message)
        if len(payload) > channel.max_bytes:
            self.errors["unsent"] += 1
            self._log_line(LogLine("error", "message too large to send", {"topic": topic, "bytes": len(payload)}))
            return
        for link in self.links:
            if link.connection and not link.connection.publish(topic, payload, channel.qos, channel.retained):
                self.errors["unsent"] += 1

    def _log_line(self, line: LogLine) -> None:
        self._log_credit_s = max(self._log_credit_s, now() - 5)
        if self._log_credit_s > now():
            self.errors["unlogged"] += 1
            return
        self._log_credit_s += 1 / LOG_LINES_PER_S
        getattr(self.log, line.level)(line.event, **{key: value for key, value in line.fields.items() if value != ""})

    def _deliver(self, topic: str, payload: bytes, retained: bool) -> None:
        self.handle(partial(self._receive, topic, payload, retained))

    def _receive(self, topic: str, payload: bytes, retained: bool) -> list[Action]:
        envelope = self.inbox.accept(topic, payload, retained, now())
        return self.receive(envelope) if envelope else []

    def receive(self, envelope: Envelope) -> list[Action]:
        return self.machine.receive(envelope, now(), time.time())

    def _connected(self) -> None:
        if sum(link.connection is not None for link in self.links) == 1:
            self.handle(lambda: self.machine.connected(now()))
        self.handle(lambda: self.machine.broker_joined(now()))
