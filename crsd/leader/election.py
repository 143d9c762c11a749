"""Who leads. Two back ends differ only in how a term is won and what keeps it.

In both, a candidate waits for a whole lease without a heartbeat, and takes an epoch above all that it knows of.
The leader's heartbeats come back to it through the broker, and it leads only as long as they do.
"""

import math
import random
from abc import ABC, abstractmethod

from crsd.actions import AskEtcd, EtcdGrant, Outbox
from crsd.protocol.base import MAX_COUNTER, Term, holder_of
from crsd.protocol.ledger import Lease, Version
from crsd.protocol.timing import Timing


class Election(ABC):
    def __init__(self, boot: str, timing: Timing, rng: random.Random, out: Outbox, now_s: float) -> None:
        self.holder = holder_of(out.identity, boot)
        self.highest_epoch = 0
        self.confirmed_s = math.inf
        """When a heartbeat of our term first came back. Until then we may be cut off from everyone."""
        self._boot = boot
        self._timing = timing
        self._rng = rng
        self._out = out
        self._term: Term | None = None
        self._until_s = self._beat_s = -math.inf
        self._seq = 0
        self._order = Version()
        self._sent_s: dict[int, float] = {}
        self.wait(now_s)

    def term(self, now_s: float) -> Term | None:
        """Our term, if we lead at this very moment."""
        if self._term and now_s >= self._authority_until_s():
            self._step_down("the lease has run out", now_s)
        return self._term

    def wait(self, now_s: float) -> None:
        """Start the wait for a lease of silence anew. The jitter keeps candidates from claiming all at once."""
        self._campaign_s = now_s + self._timing.lease_s * self._rng.uniform(1.0, 1.2)

    def tick(self, now_s: float, *, eligible: bool) -> None:
        if term := self.term(now_s):
            if not eligible:
                self._step_down("another candidate is fitter", now_s)
            elif now_s >= self._beat_s:
                self._beat_s = now_s + self._timing.beat_s
                self._renew(term, now_s)
        elif eligible and now_s >= self._campaign_s:
            self._campaign(now_s)

    def receive(self, sender: str, lease: Lease, now_s: float) -> None:
        holder = holder_of(sender, lease.boot)
        if holder != self.holder:
            self.wait(now_s)
            if not lease.claim:
                self.witness(Term(lease.epoch, holder), now_s)
        elif self.term(now_s) == (lease.epoch, holder) and lease.seq in self._sent_s:
            self._until_s = max(self._until_s, self._sent_s[lease.seq] + self._timing.authority_s)
            self.confirmed_s = min(self.confirmed_s, now_s)

    def announce(self, order: Version, now_s: float) -> None:
        """Have the heartbeats carry the ledger's newest order. The first goes out before that is acknowledged."""
        if order != self._order and (term := self.term(now_s)):
            self._order = order
            self._send(term.epoch, now_s)

    def is_rival(self, term: Term) -> bool:
        """Whether someone else's term ends ours."""
        return self._term is not None and term.epoch >= self._term.epoch and term != self._term

    def witness(self, term: Term, now_s: float) -> None:
        """Someone holds, or has held, this term."""
        self.highest_epoch = min(max(self.highest_epoch, term.epoch), MAX_COUNTER - 1)
        if self.is_rival(term):
            self._step_down(f"epoch {term.epoch} has another leader", now_s)

    def _begin_term(self, epoch: int, since_s: float, now_s: float) -> None:
        self._term = Term(epoch, self.holder)
        self.confirmed_s = math.inf
        self.witness(self._term, now_s)
        self._until_s = since_s + self._timing.authority_s
        self._beat_s = now_s + self._timing.beat_s
        self._out.log("info", "elected", epoch=epoch)
        self._send(epoch, now_s)

    def _step_down(self, why: str, now_s: float) -> None:
        self._term = None
        self._out.log("warning", "stepped down", why=why)
        self.wait(now_s)

    def _send(self, epoch: int, now_s: float, *, claim: bool = False) -> None:
        self._seq += 1
        self._sent_s = {seq: at_s for seq, at_s in self._sent_s.items() if now_s < at_s + self._timing.authority_s}
        self._sent_s[self._seq] = now_s
        self._out.publish(Lease(epoch=epoch, boot=self._boot, seq=self._seq, claim=claim, order=self._order))

    def _authority_until_s(self) -> float:
        return self._until_s

    @abstractmethod
    def _campaign(self, now_s: float) -> None: ...

    @abstractmethod
    def _renew(self, term: Term, now_s: float) -> None: ...


class MqttElection(Election):
    """One broker puts all claims in one order. A claim wins if it comes back before any other candidate's word."""

    _claim: int | None = None

    def _campaign(self, now_s: float) -> None:
        self.wait(now_s)
        self._send(self.highest_epoch + 1, now_s, claim=True)
        self._claim = self._seq

    def _renew(self, term: Term, now_s: float) -> None:
        self._send(term.epoch, now_s)

    def receive(self, sender: str, lease: Lease, now_s: float) -> None:
        if holder_of(sender, lease.boot) != self.holder:
            self._claim = None
        elif lease.seq == self._claim:
            self._claim = None
            sent_s = self._sent_s[lease.seq]
            if lease.epoch > self.highest_epoch and now_s < sent_s + self._timing.authority_s:
                self._begin_term(lease.epoch, sent_s, now_s)
        super().receive(sender, lease, now_s)


class EtcdElection(Election):
    """The leader is whoever holds one key under an etcd lease."""

    _lease_id: int | None = None
    _granted_until_s = -math.inf

    def _campaign(self, now_s: float) -> None:
        self._campaign_s = now_s + self._timing.beat_s / 2
        self._out.add(AskEtcd(self.holder, self._timing.lease_s, now_s))

    def _renew(self, term: Term, now_s: float) -> None:
        self._out.add(AskEtcd(self.holder, self._timing.lease_s, now_s, self._lease_id))

    def _authority_until_s(self) -> float:
        return min(self._until_s, self._granted_until_s)

    def answered(self, call: AskEtcd, grant: EtcdGrant | None, now_s: float) -> None:
        """etcd has answered a call; None means that the key is not ours. An unanswered call needs no event."""
        term = self.term(now_s)
        until_s = call.sent_s + self._timing.authority_s
        if call.lease_id is None:
            if grant and term is None and now_s < until_s:
                self._lease_id = grant.lease_id
                self._granted_until_s = until_s
                # The revision alone would fall if etcd lost its data.
                self._begin_term(max(grant.revision, self.highest_epoch + 1), call.sent_s, now_s)
        elif term and call.lease_id == self._lease_id:
            if grant is None:
                self._step_down("etcd has given up our key", now_s)
            else:
                self._granted_until_s = max(self._granted_until_s, until_s)
                self._send(term.epoch, now_s)
