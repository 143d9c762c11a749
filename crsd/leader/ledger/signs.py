"""The signs that a leader's ledger is not the newest, so that it may lack an operator's orders."""

from crsd.leader.ledger.order_log import covers
from crsd.protocol.agent import Stats
from crsd.protocol.base import Term
from crsd.protocol.ledger import Lease, OrderLog, Version
from crsd.settings.schema import LEADER_PREFIX

MAX_TERMS = 256


class Signs:
    """A candidate gathers them all the time, since agents of the first release forget a term for the next.

    A version with the sequence 0 stands for a term of which nothing is known but that it was held.
    """

    def __init__(self, holder: str, damage: str) -> None:
        self.are_new = False
        """Whether `missed` may have another answer than last time."""
        self._holder = holder
        self._damage = damage
        self._orders: dict[Term, tuple[Version, str]] = {}
        """The version of each term's newest order or first ledger, and who has told of it."""
        self._ledgers: dict[Term, tuple[Version, str]] = {}
        """Versions that may or may not hold an order."""
        self._received: dict[Term, tuple[Version, str]] = {}
        self._telling: dict[Term, tuple[Version, str]] = {}
        """The terms whose heartbeats say what they have written."""

    def receive_stats(self, node: str, stats: Stats) -> None:
        followed = Version(stats.epoch, 0, stats.holder)
        for version in (followed,) if stats.orders is None else stats.orders:
            self._note(self._orders if version.sequence else self._ledgers, version, node)
        if stats.orders is not None and followed not in stats.orders:
            self._note(self._telling, followed, node)

    def receive_lease(self, sender: str, lease: Lease, holder: str) -> None:
        held = Version(lease.epoch, 0, holder)
        if lease.order is None:
            self._note(self._ledgers, held, sender)
        else:
            self._note(self._telling, held, sender)
            self._note(self._orders, lease.order, sender)

    def receive_presence(self, sender: str, stored: Version) -> None:
        self._note(self._ledgers, stored, sender)

    def receive_ledger(self, version: Version) -> None:
        self._note(self._received, version, "")

    def missed(self, log: OrderLog, base: Version, epoch: int) -> str:
        """Why a leader of this epoch, which began with the ledger `base`, may lack orders. Empty if nothing says so."""
        self.are_new = False
        if self._damage and not base.epoch and not log.settled.epoch:
            return f"{self._damage}, and no other copy of the ledger was found"
        vague = [
            (version, who)
            for term, (version, who) in self._ledgers.items()
            if version > base and version.writer != self._holder and (version.sequence or term not in self._telling)
        ]
        for version, who in sorted([*self._orders.values(), *vague], reverse=True):
            received = self._received.get(version.term)
            if version.epoch <= epoch and not covers(log, version) and not (received and received[0] >= version):
                leader = version.writer.rpartition("#")[0]
                began = f"with a ledger of epoch {base.epoch}" if base.epoch else "without a ledger"
                return f"{who} knows that {leader} went on in epoch {version.epoch}, and this leader began {began}"
        return ""

    def _note(self, table: dict[Term, tuple[Version, str]], version: Version, who: str) -> None:
        known = table.get(version.term)
        # A faulty agent that names no candidate must not be able to pause the cluster.
        if version.writer.startswith(LEADER_PREFIX) and (known is None or version > known[0]):
            table[version.term] = version, who
            self.are_new = True
            if len(table) > MAX_TERMS:
                del table[next(iter(table))]
