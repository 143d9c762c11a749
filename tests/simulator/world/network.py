"""Brokers, and the links between them and their clients."""

import random
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

from crsd.protocol.codec import decode, encode
from crsd.protocol.ledger import Lease, Presence
from crsd.protocol.topics import Envelope, Topics
from tests.simulator.world.timeline import Timeline

LATENCY_S = 0.002


@dataclass(frozen=True, slots=True)
class Packet:
    """A message as its receivers decode it. `made_s` is the true time of what it tells, for the checks alone."""

    topic: str
    envelope: Envelope
    made_s: float


class Client(Protocol):
    filters: tuple[str, ...]

    def connected(self, link: "Link") -> None: ...

    def deliver(self, packet: Packet) -> None: ...


@lru_cache(maxsize=4096)
def _matches(filters: tuple[str, ...], topic: str) -> bool:
    levels = topic.split("/")
    return any(
        len(wanted) == len(levels) and all(want in ("+", level) for want, level in zip(wanted, levels, strict=True))
        for wanted in (pattern.split("/") for pattern in filters)
    )


class Lane:
    """One direction of a link. Until the given times it drops all, holds all back, or is noisy."""

    def __init__(self, timeline: Timeline, rng: random.Random) -> None:
        self.cut_until_s = self.stalled_until_s = self.noisy_until_s = 0.0
        self._timeline, self._rng = timeline, rng

    def arrivals(self) -> tuple[float, ...]:
        """When the copies of a message sent now arrive."""
        now_s = self._timeline.now_s
        if now_s < self.cut_until_s:
            return ()
        due_s = max(now_s, self.stalled_until_s) + LATENCY_S
        if now_s >= self.noisy_until_s or self._rng.random() < 0.5:
            return (due_s,)
        late_s = due_s + self._rng.expovariate(self._rng.choice((5, 0.5, 0.05)))
        kind, times = self._rng.choice((("lost", ()), ("late", (late_s,)), ("duplicate", (due_s, late_s))))
        self._timeline.tally[f"{kind} message"] += 1
        return times


class Broker:
    def __init__(self, name: str, timeline: Timeline) -> None:
        self.name, self._timeline = name, timeline
        self.links: list[Link] = []
        self.retained: dict[str, Packet] = {}
        self.down_until_s = self.frozen_until_s = 0.0
        self.served_s = 0.0
        """When it last passed a message on."""

    def take(self, packet: Packet) -> None:
        timeline = self._timeline
        if timeline.now_s < self.frozen_until_s:
            timeline.at(self.frozen_until_s, self.take, packet)
        elif timeline.now_s >= self.down_until_s:
            self.served_s = timeline.now_s
            if packet.envelope.channel.retained:
                self.retained[packet.topic] = packet
            for link in self.links:
                link.offer(packet)

    def freeze(self, until_s: float) -> None:
        self.frozen_until_s = max(self.frozen_until_s, until_s)

    def crash(self, until_s: float, *, forget: bool) -> None:
        self.down_until_s = max(self.down_until_s, until_s)
        if forget:
            self.retained.clear()
        for link in self.links:
            link.drop()


class Link:
    """The path between one identity and one broker. Its connections are clean sessions, made again with backoff."""

    def __init__(self, broker: Broker, timeline: Timeline, rng: random.Random) -> None:
        self.broker, self.up, self.down = broker, Lane(timeline, rng), Lane(timeline, rng)
        self.connected_s: float | None = None
        self._client: Client | None = None
        self._session = 0
        self._timeline, self._rng = timeline, rng
        broker.links.append(self)

    @property
    def blocked_until_s(self) -> float:
        broker, up, down = self.broker, self.up, self.down
        lanes = max(up.cut_until_s, up.stalled_until_s, down.cut_until_s, down.stalled_until_s)
        return max(broker.down_until_s, broker.frozen_until_s, lanes)

    def sound_since(self, time_s: float) -> bool:
        """Whether it has been connected, and has carried everything at once, since then."""
        faults_s = max(self.blocked_until_s, self.up.noisy_until_s, self.down.noisy_until_s)
        return self.connected_s is not None and max(self.connected_s, faults_s) < time_s

    def attach(self, client: Client | None) -> None:
        """End the connection, and begin one for this client."""
        self._client, self.connected_s = client, None
        self._session += 1
        if client:
            self._timeline.after(0.05, self._connect, self._session, 1.0)

    def drop(self) -> None:
        self.attach(self._client)

    def _connect(self, session: int, backoff_s: float) -> None:
        if session != self._session or self._client is None:
            return
        if self._timeline.now_s < self.blocked_until_s:
            self._timeline.after(backoff_s * self._rng.uniform(0.5, 1), self._connect, session, min(2 * backoff_s, 8))
            return
        self.connected_s = self._timeline.now_s
        self._client.connected(self)
        for packet in self.broker.retained.values():
            self.offer(packet)

    def publish(self, packet: Packet) -> None:
        if self.connected_s is not None:
            for time_s in self.up.arrivals():
                self._timeline.at(time_s, self.broker.take, packet)

    def offer(self, packet: Packet) -> None:
        if self._client and self.connected_s is not None and _matches(self._client.filters, packet.topic):
            for time_s in self.down.arrivals():
                self._timeline.at(time_s, self._arrive, self._session, packet)

    def _arrive(self, session: int, packet: Packet) -> None:
        if session == self._session and self._client:
            self._client.deliver(packet)


class Network:
    def __init__(self, cluster: str, brokers: int, timeline: Timeline, rng: random.Random) -> None:
        self.topics = Topics(cluster)
        self.brokers = [Broker(f"broker{number + 1}", timeline) for number in range(brokers)]
        self._timeline, self._rng = timeline, rng
        self._topics_of: dict[object, str] = {}

    def links(self) -> list[Link]:
        """A new identity's links, one to each broker."""
        return [Link(broker, self._timeline, self._rng) for broker in self.brokers]

    def pack(self, envelope: Envelope, made_s: float) -> Packet:
        """A message after the real codec. Messages do not change, so all receivers share one decoded copy."""
        message = envelope.message
        key = (envelope.sender, type(message), envelope.to)
        topic = self._topics_of.get(key) or self._topics_of.setdefault(key, self.topics.of(envelope))
        # Heartbeats and presences are half of all messages, and differ in little but their number.
        if not isinstance(message, Lease | Presence) or message.seq % 16 == 1:
            envelope = decode(self.topics, topic, encode(message))
        return Packet(topic, envelope, made_s)
