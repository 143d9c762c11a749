"""Failover forgets nothing: every candidate stores the ledger, and the highest version wins."""

import math
from dataclasses import dataclass

from crsd.actions import Outbox, Save
from crsd.leader.cluster.twins import Boots
from crsd.leader.config.differences import OwnFile
from crsd.leader.ledger.order_log import joined
from crsd.leader.ledger.writer import LedgerWriter
from crsd.protocol.base import MAX_DETAIL, Term
from crsd.protocol.ledger import Ledger, Presence, Version
from crsd.protocol.operator import ORDERS
from crsd.protocol.timing import Timing
from crsd.version import VERSION

MAX_CANDIDATES = 64
SAVE_CLOCK_EVERY_S = 60.0
"""A restart lengthens each wait by its downtime and by at most this."""


@dataclass(frozen=True, slots=True)
class Peer:
    presence: Presence
    received_s: float


class Replica:
    """This candidate's copy, and what it knows of the others'."""

    def __init__(self, writer: LedgerWriter, boot: str, timing: Timing, file: OwnFile, out: Outbox) -> None:
        self.peers: dict[str, Peer] = {}
        self.error = ""
        """Why our copy is not on disk."""
        self.file = file
        self._writer = writer
        self._boot = boot
        self._timing = timing
        self._out = out
        self._versioned = writer.ledger
        self._stored = writer.ledger.version
        self._seq = 0
        self._beat_s = self._saved_s = -math.inf
        self._retain_s = list[float]()
        """When to publish the ledger again: once for each connection, so that a flapping broker delays no other."""
        self._has_more_orders = False
        """Whether our copy has orders that the leader's lacks."""
        self._boots: dict[str, Boots] = {}

    @property
    def version(self) -> Version:
        return self._writer.ledger.version

    def live_peers(self, now_s: float) -> dict[str, Presence]:
        """The other candidates that are alive and able to store."""
        alive = (item for item in self.peers.items() if now_s < item[1].received_s + self._timing.lease_s)
        return {name: peer.presence for name, peer in alive if not peer.presence.trouble}

    def unable_to_keep(self, order: str, now_s: float) -> list[str]:
        """The other live candidates whose release does not know this order. A full disk does not excuse one."""
        alive = (name for name, peer in self.peers.items() if now_s < peer.received_s + self._timing.lease_s)
        return sorted(name for name in alive if order not in self.peers[name].presence.orders)

    def forget_if_silent(self, name: str, now_s: float) -> None:
        if now_s >= self.peers[name].received_s + self._timing.lease_s:
            del self.peers[name]

    def is_behind(self, now_s: float) -> bool:
        return any(presence.ledger > self.version for presence in self.live_peers(now_s).values())

    def is_stored(self, version: Version) -> bool:
        """Whether this version, or a later one of its term, is on our disk."""
        return self._stored.includes(version)

    def lacking(self, version: Version, now_s: float) -> list[str]:
        """The other live candidates that have not stored this version."""
        return [name for name, peer in self.live_peers(now_s).items() if not peer.ledger.includes(version)]

    def write(self, term: Term, now_s: float, *, force: bool = False) -> Version:
        """As the leader: if the ledger has changed, give it the next version, store it and publish it."""
        if force or self._writer.ledger is not self._versioned:
            self._writer.change(version=self._writer.next_version(term))
            self._versioned = self._writer.ledger
            self._has_more_orders = False
            self._out.publish(self._save(now_s))
        return self.version

    def receive_ledger(self, ledger: Ledger, now_s: float) -> bool:
        """Whether this copy was newer than ours, and has replaced it. The later orders of both count either way."""
        own = self._writer.ledger
        is_newer = ledger.version > self.version
        if is_newer:
            self._versioned = joined(ledger, own)
            self._writer.adopt(self._versioned, now_s)
            self._has_more_orders = self._versioned is not ledger
        else:
            self._writer.ledger = joined(own, ledger)
            self._has_more_orders |= self._writer.ledger is not own
        if self._writer.ledger is not own:
            self._save(now_s)
        return is_newer

    def broker_joined(self, now_s: float) -> None:
        """Have the ledger retained again, but only once a newer copy that the broker still has could have arrived."""
        self._retain_s.append(now_s + self._timing.beat_s / 3)

    def twins(self, now_s: float) -> list[str]:
        """The names that two candidates use."""
        return sorted(name for name, boots in self._boots.items() if boots.are_twins(now_s))

    def receive_presence(self, sender: str, presence: Presence, now_s: float) -> None:
        if sender in self._boots or len(self._boots) <= MAX_CANDIDATES:
            # A presence has no clock, so only a long overlap tells twins from messages that were held up.
            boots = self._boots.setdefault(sender, Boots())
            boots.note(presence.boot, presence.seq, now_s, self._timing.lease_s, now_s)
        known = self.peers.get(sender)
        if known and known.presence.boot == presence.boot and known.presence.seq >= presence.seq:
            return
        if sender != self._out.identity and (known or len(self.peers) < MAX_CANDIDATES):
            self.peers[sender] = Peer(presence, now_s)

    def saved(self, error: str) -> None:
        if error != self.error:
            self._out.log("error" if error else "info", f"ledger {'not ' if error else ''}stored", why=error)
        self.error = error
        if not error:
            self._stored = self.version
        self._announce()

    def tick(self, now_s: float) -> None:
        if self._retain_s and now_s >= self._retain_s[0]:
            self._retain_s = [due_s for due_s in self._retain_s if now_s < due_s]
            if self.version.epoch:
                self._out.publish(self.timed(now_s))
        if now_s < self._beat_s:
            return
        self._beat_s = now_s + self._timing.beat_s
        self.peers = {name: peer for name, peer in self.peers.items() if now_s < peer.received_s + 86400}
        self._announce()
        if self._has_more_orders or any(peer.ledger < self.version for peer in self.live_peers(now_s).values()):
            self._out.publish(self.timed(now_s))
        ledger = self._writer.ledger
        if self.error or (
            (ledger.guests or ledger.spent_s or ledger.given) and now_s >= self._saved_s + SAVE_CLOCK_EVERY_S
        ):
            self._save(now_s)

    def timed(self, now_s: float) -> Ledger:
        """The ledger with its clock read now."""
        return self._writer.ledger.model_copy(update={"clock_s": self._writer.clock(now_s)})

    def _save(self, now_s: float) -> Ledger:
        self._saved_s = now_s
        ledger = self.timed(now_s)
        self._out.add(Save(ledger))
        return ledger

    def _announce(self) -> None:
        self._seq += 1
        stored = self.version if self.error else self._stored
        error = self.error[:MAX_DETAIL]
        self._out.publish(
            Presence(
                boot=self._boot,
                seq=self._seq,
                ledger=stored,
                trouble=error,
                version=VERSION,
                orders=ORDERS,
                settings=self.file.digests,
                values=self.file.to_tell(peer.presence for peer in self.peers.values()),
            )
        )
