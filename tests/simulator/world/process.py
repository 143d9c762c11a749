"""The shell around a state machine, which can be frozen or killed between any two of its actions."""

import random
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from crsd.actions import Action, LogLine, Save
from crsd.protocol.agent import Stats
from crsd.protocol.base import Message
from crsd.protocol.codec import encode
from crsd.protocol.topics import Envelope
from tests.simulator.world.narration import describe
from tests.simulator.world.network import Link, Packet
from tests.simulator.world.timeline import Arguments

if TYPE_CHECKING:
    from tests.simulator.world.whole import World

MAX_DRIFT = 0.001
"""How far a monotonic clock's rate is from true."""


@dataclass(slots=True)
class Disk:
    document: Message | None = None
    full_until_s: float = 0.0
    slow_until_s: float = 0.0
    behind: bool = False
    """Whether the last write failed."""
    damage: str = ""
    """What a daemon finds of a state file that was emptied."""
    losses_s: list[float] = field(default_factory=list)

    def read(self) -> bytes:
        return encode(self.document) if self.document else b"{}"


@dataclass(slots=True, eq=False)
class Seat:
    """What outlasts the processes of one identity."""

    identity: str
    node: str
    kind: "Callable[[World, Seat], Process]"
    links: list[Link]
    disk: Disk = field(default_factory=Disk)
    process: "Process | None" = None
    down_until_s: float = 0.0
    etcd_cut_until_s: float = 0.0
    wall_offset_s: float = 1.8e9


@dataclass(frozen=True, slots=True)
class Written:
    """The second half of a `Save`, so that a fault can fall between the write and the machine learning of it."""

    error: str


class Process(ABC):
    """One run of a daemon. Events wait in order while it is frozen."""

    filters: tuple[str, ...]

    def __init__(self, world: "World", seat: Seat) -> None:
        self.world, self.seat, self.timeline = world, seat, world.timeline
        self.settings = world.setup.settings.model_copy(update={"node": seat.node})
        self.alive = True
        self.frozen_until_s = self.timeline.now_s
        self.rng = random.Random(world.rng.getrandbits(64))
        self._rate = 1 + world.rng.uniform(-MAX_DRIFT, MAX_DRIFT)
        self._origin_s = world.rng.uniform(0, 1e6)
        self._events: deque[tuple[Callable[..., list[Action]], tuple[Any, ...]]] = deque()
        self._actions: deque[tuple[Action | Written, float]] = deque()
        self._working = False

    @property
    def now_s(self) -> float:
        """Its monotonic clock."""
        return self._origin_s + self.timeline.now_s * self._rate

    @property
    def wall_s(self) -> float:
        return self.seat.wall_offset_s + self.timeline.now_s

    def post(self, event: Callable[[*Arguments], list[Action]], *arguments: *Arguments) -> None:
        if self.alive:
            self._events.append((event, arguments))
            self._work()

    def later(self, delay_s: float, event: Callable[[*Arguments], list[Action]], *arguments: *Arguments) -> None:
        self.timeline.at(self.timeline.now_s + delay_s, lambda: self.post(event, *arguments))

    def freeze(self, until_s: float) -> None:
        self.frozen_until_s = max(self.frozen_until_s, until_s)
        self.timeline.at(until_s, self._work)

    def kill(self) -> None:
        self.alive, self.seat.process = False, None
        for link in self.seat.links:
            link.attach(None)

    def deliver(self, packet: Packet) -> None:
        self.post(self._hand, packet)

    def _hand(self, packet: Packet) -> list[Action]:
        self.world.witness.handed(self, packet)
        if self.timeline.trace:
            self.timeline.say(
                self.seat.identity, f"   receives from {packet.envelope.sender}: {describe(packet.envelope)}"
            )
        return self._receive(packet.envelope)

    def _work(self) -> None:
        if self._working:
            return
        self._working, now_s = True, self.timeline.now_s
        while self.alive and now_s >= self.frozen_until_s:
            if self._actions:
                if not self.world.ambush(self, self._actions[0][0]):
                    self._perform(*self._actions.popleft())
            elif self._events:
                event, arguments = self._events.popleft()
                self._decided(event(*arguments))
            else:
                break
        self._working = False

    def _decided(self, actions: list[Action]) -> None:
        for action in actions:
            if self.timeline.trace:
                self.timeline.say(self.seat.identity, describe(action))
            self.world.witness.decided(self, action)
            self._actions.append((action, self.timeline.now_s))

    def _perform(self, action: Action | Written, decided_s: float) -> None:
        if isinstance(action, Envelope):
            message = action.message
            made_s = (message.clock_s - self._origin_s) / self._rate if isinstance(message, Stats) else decided_s
            packet = self.world.network.pack(action, made_s)
            self.world.witness.published(self, message)
            for link in self.seat.links:
                link.publish(packet)
        elif isinstance(action, Save):
            self._write(action.document)
        elif isinstance(action, Written):
            self._decided(self._saved(action.error))
        elif isinstance(action, LogLine):
            self.timeline.tally[f"log: {action.event}"] += 1
        else:
            self._carry_out(action)

    def _write(self, document: Message) -> None:
        disk, now_s = self.seat.disk, self.timeline.now_s
        disk.behind = now_s < disk.full_until_s
        if not disk.behind:
            disk.document = document
        if now_s < disk.slow_until_s:
            self.freeze(self.world.rng.uniform(now_s, min(now_s + 10, disk.slow_until_s)))
        self._actions.appendleft((Written("No space left on device" if disk.behind else ""), now_s))

    @abstractmethod
    def connected(self, link: Link) -> None: ...

    @abstractmethod
    def reload(self) -> None:
        """Read the same settings again."""

    @abstractmethod
    def _receive(self, envelope: Envelope) -> list[Action]: ...

    @abstractmethod
    def _saved(self, error: str) -> list[Action]: ...

    @abstractmethod
    def _carry_out(self, action: Action) -> None: ...
