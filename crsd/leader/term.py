"""One term of a leader: its warm-up, in which it reads the agents' journals, and all else that ends with it."""

import math
from collections import Counter
from dataclasses import dataclass, field

from crsd.actions import Outbox
from crsd.leader.balancer import Balancer, RoundInput
from crsd.leader.cluster.receiver import ReportReceiver
from crsd.leader.ledger.order_log import log_of
from crsd.leader.ledger.replica import Replica
from crsd.leader.ledger.signs import Signs
from crsd.leader.matters.teller import Teller
from crsd.leader.migrations.runner import MigrationRunner
from crsd.leader.migrations.takeover import take_over
from crsd.leader.requests.server import RequestServer
from crsd.leader.roll.roller import Roller
from crsd.protocol.agent import MAX_REPORTED_ENTRIES, Entry
from crsd.protocol.base import Term
from crsd.protocol.ledger import Version
from crsd.protocol.timing import Timing
from crsd.scheduler.state.leader_state import Decision

AFTER_MISSED_ORDERS = (
    "start the other leader candidates, see in `crsd status` that the drains are as you want them, then `crsd resume`"
)


@dataclass(slots=True)
class TermState:
    """Until it is `ready`, a term writes, plans and commands nothing."""

    term: Term
    balancer: Balancer
    receiver: ReportReceiver
    replica: Replica
    runner: MigrationRunner
    roller: Roller
    requests: RequestServer
    _out: Outbox
    wants_history: bool
    signs: Signs
    teller: Teller
    ready: bool = False
    journals_read: set[str] = field(default_factory=set)
    entries_taken: Counter[str] = field(default_factory=Counter)
    round_input: RoundInput | None = None
    decision: Decision = field(default_factory=Decision)
    drains_since_s: dict[str, float] = field(default_factory=dict)
    """When each drain was ordered, if that was in this term."""
    _base: Version = field(default_factory=Version)
    """The version of the ledger with which work began."""
    _missed: str = ""

    def is_warm(self, confirmed_s: float, now_s: float) -> bool:
        """Whether work may begin. At `confirmed_s` a heartbeat of this term first came back."""
        timing = Timing.of(self.balancer.settings)
        waited_s = now_s - confirmed_s
        # Within two beats another candidate has shown its version, or has seen ours and sent its own.
        if waited_s < max(timing.interval_s, 2 * timing.beat_s) or self.replica.is_behind(now_s):
            return False
        return waited_s >= timing.silence_s or all(self._is_followed_by(node, now_s) for node in self.receiver.agents)

    def begin_work(self, now_s: float) -> None:
        self.ready = True
        writer = self.balancer.writer
        self._base = writer.ledger.version
        self.drains_since_s = dict.fromkeys(writer.ledger.draining, -math.inf)
        for node in writer.ledger.twins:
            self.receiver.presume_twins(node, now_s)
        writer.begin_term(self.term)
        self.signs.are_new = True
        self.watch_orders(now_s)
        for node, agent in sorted(self.receiver.agents.items()):
            if agent.stats:
                self.receive_journal(node, agent.stats.journal, now_s)
        self.replica.write(self.term, now_s, force=True)
        mode = self.balancer.settings.balancer.mode
        self._out.log("info", "leading", epoch=self.term.epoch, mode=mode, nodes=len(self.journals_read))

    def watch_orders(self, now_s: float) -> None:
        """Pause at any sign of missed orders, and note when each drain began."""
        writer = self.balancer.writer
        may_be_new = self.signs.are_new and not writer.missed
        if may_be_new and (sign := self.signs.missed(log_of(writer.ledger), self._base, self.term.epoch)):
            writer.pause_for(sign)
        if writer.missed and not self._missed:
            self._out.log("error", "orders may be missing", why=writer.missed, fix=AFTER_MISSED_ORDERS)
        self._missed = writer.missed
        if writer.ledger.draining.keys() != self.drains_since_s.keys():
            self.drains_since_s = {node: self.drains_since_s.get(node, now_s) for node in writer.ledger.draining}

    def watch_twins(self, now_s: float) -> None:
        nodes = self.receiver.twins(now_s)
        self.balancer.writer.change(twins=nodes)
        self.balancer.round_log.on_twins([*nodes, *self.replica.twins(now_s)])

    def receive_journal(self, node: str, journal: tuple[Entry, ...], now_s: float) -> None:
        if node not in self.journals_read:
            # One faulty agent must not be able to fill the ledger.
            if self.entries_taken[node] < MAX_REPORTED_ENTRIES:
                self.entries_taken[node] += take_over(self.balancer.tracker, node, journal, now_s)
            # Once an agent follows us, no earlier leader can add to its journal.
            if self._is_followed_by(node, now_s):
                self.journals_read.add(node)
                if self.wants_history:
                    self.runner.recall(node)
        for entry in journal:
            self.runner.receive_entry(node, entry, now_s)

    def _is_followed_by(self, node: str, now_s: float) -> bool:
        stats = self.receiver.agents[node].stats
        follows = stats is not None and (stats.epoch, stats.holder) == self.term
        return follows and self.balancer.reports.is_fresh(node, now_s)
