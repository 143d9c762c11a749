"""What a row of the table of orders is given, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass

from crsd.leader.balancer import Balancer
from crsd.leader.cluster.removals import Removals
from crsd.leader.ledger.writer import LedgerWriter
from crsd.leader.requests.latest_advice import LatestAdvice
from crsd.model.cluster import Guest
from crsd.model.errors import InputError
from crsd.model.moves import Skipped
from crsd.model.words.lookup import require_node
from crsd.protocol.operator import Request
from crsd.protocol.orders import Given


@dataclass(frozen=True, slots=True)
class OrderInput:
    """An order, who gave it and when, and what it may read and change."""

    request: Request
    operator: str
    balancer: Balancer
    advice: LatestAdvice
    removals: Removals
    now_s: float
    wall_s: float

    @property
    def writer(self) -> LedgerWriter:
        return self.balancer.writer

    @property
    def guests(self) -> Mapping[str, Guest]:
        return self.balancer.round_input(self.now_s, self.wall_s).snapshot.guests

    @property
    def key(self) -> str:
        """A name that no other order has."""
        return f"{self.balancer.tracker.epoch}-{self.request.id}"

    def given(self, for_s: float | None = None) -> Given:
        """The ledger's entry for this order, if it ends after so long."""
        at_s = self.writer.clock(self.now_s)
        return Given(self.operator, self.request.reason, self.wall_s, at_s, None if for_s is None else at_s + for_s)

    def nodes(self) -> tuple[str, ...]:
        """The order's nodes. Raises InputError unless it has some, and all are known."""
        if not self.request.nodes:
            raise InputError(f"{self.request.verb} needs a node")
        for node in self.request.nodes:
            require_node(node, self.balancer.reports.latest.keys() | self.writer.ledger.draining.keys())
        return tuple(dict.fromkeys(self.request.nodes))


@dataclass(frozen=True, slots=True)
class Applied:
    """What holds after an order, in words, and whether that is new. The rest is as in `Reply`."""

    text: str
    changed: bool
    sids: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    skipped: tuple[Skipped, ...] = ()
