"""Keeps each migration in the ledger from its end until the reports show its outcome, and then closes it."""

from collections import Counter
from dataclasses import replace

from crsd.actions import Outbox
from crsd.leader.cluster.reports import NodeReports
from crsd.leader.ledger.parking import attention
from crsd.leader.ledger.writer import LedgerWriter
from crsd.leader.migrations import blame as blaming
from crsd.leader.migrations.outcome import MigrationEnd, judge
from crsd.leader.round_log import RoundLog
from crsd.model.hypervisor import Outcome
from crsd.model.moves import Refusal
from crsd.protocol.ledger import Migration
from crsd.protocol.timing import SILENT_INTERVALS


class MigrationTracker:
    """Knows nothing of commands: whoever runs a migration reports its end with `ended` or `cancel`."""

    def __init__(
        self, writer: LedgerWriter, reports: NodeReports, round_log: RoundLog, silence_s: float, out: Outbox
    ) -> None:
        self.writer = writer
        self.reports = reports
        self.silence_s = silence_s
        self.epoch = 0
        """That of our latest term."""
        self.outcomes = Counter[tuple[str, str]]()
        """Migrations by outcome and work."""
        self.node_waits = blaming.NodeWaits()
        self._refusers: dict[str, str] = {}
        self._round_log = round_log
        self._out = out
        self._ends: dict[str, MigrationEnd] = {}

    def ended(self, migration_id: str, outcome: Outcome, now_s: float, duration_s: float | None = None) -> None:
        """The source's agent says that a migration is over. The reports will have the last word."""
        migration = self.writer.ledger.flights.get(migration_id)
        if migration and migration.outcome is None:
            self._ends[migration_id] = MigrationEnd(now_s, now_s)
            if duration_s is None:
                duration_s = max(self.writer.clock(now_s) - migration.started_s, 0.0)
            self.writer.set_migration(replace(migration, outcome=outcome, duration_s=duration_s))

    def refused_by(self, migration_id: str, node: str) -> None:
        """The refusal that ends this migration is that node's agent's own; the leader's, if `node` is empty."""
        if (migration := self.writer.ledger.flights.get(migration_id)) and migration.outcome is None:
            self._refusers[migration_id] = node

    def has_brief_wait(self, now_s: float) -> bool:
        """Whether a node is left out for a fault that may well pass."""
        return any(wait.refusals <= blaming.BRIEF_REFUSALS for wait in self.node_waits.current(now_s).values())

    def cancel(self, migration_id: str, refusal: Refusal, now_s: float, *, blame: bool = True) -> None:
        """A migration has certainly not been tried. With `blame`, whoever was at fault waits."""
        if migration := self.writer.ledger.flights.get(migration_id):
            self.close(migration, Outcome("refused", refusal.detail, refusal.reason), now_s, blame=blame)

    def settle(self, now_s: float) -> None:
        """Close the migrations whose outcome the reports show, and release guests that someone has attended to."""
        for migration in self.writer.ledger.flights.values():
            if migration.outcome is None:
                continue
            end = self._ends.setdefault(migration.id, MigrationEnd(now_s, now_s))
            if outcome := judge(migration, end, self.reports, now_s, self.silence_s):
                # A command that a failover cut short is nobody's fault.
                self.close(migration, outcome, now_s, blame=migration.epoch == self.epoch)
        self._refusers = {key: node for key, node in self._refusers.items() if key in self.writer.ledger.flights}
        if self._ends:
            self._ends = {key: end for key, end in self._ends.items() if key in self.writer.ledger.flights}
        for sid in [sid for sid, log in self.writer.ledger.guests.items() if log.parked]:
            if why := attention(sid, self.writer, self.reports, now_s, self.silence_s):
                self.writer.release(sid)
                self._out.log("info", "guest released", sid=sid, why=why)

    def stalled(self, now_s: float) -> frozenset[str]:
        """The migrations whose outcome is unknown: a node is silent, or the reports have long failed to tell."""
        patience_s = 2 * self.silence_s
        return frozenset(
            migration.id
            for migration in self.writer.ledger.flights.values()
            if not (
                self.reports.is_fresh(migration.move.source, now_s)
                and self.reports.is_fresh(migration.move.target, now_s)
            )
            or (migration.id in self._ends and now_s > self._ends[migration.id].received_s + patience_s)
        )

    def close(self, migration: Migration, outcome: Outcome, now_s: float, *, blame: bool = True) -> None:
        """Turn a migration into a record."""
        move = migration.move
        latest = self.reports.latest
        left, there = (name in latest and latest[name].guests.get(move.sid) for name in (move.source, move.target))
        arrived = outcome.result == "succeeded" or (there and (there.state == "running" or not left))
        node = move.target if arrived else move.source
        record = self.writer.close(
            migration, outcome, now_s, node=node, run=self.reports.run_of(node, move.sid), blame=blame
        )
        at_fault = self._refusers.pop(migration.id, blaming.node_at_fault(move, outcome.reason))
        if outcome.result == "succeeded":
            self.node_waits.succeeded(move, now_s)
        elif blame and at_fault and outcome.result == "refused" and outcome.reason in blaming.NODE_REASONS:
            first_s = blaming.FIRST_WAIT_INTERVALS * self.silence_s / SILENT_INTERVALS
            self.node_waits.refused(at_fault, outcome.detail, first_s, self.writer.limits.backoff, now_s)
        self.outcomes[outcome.result, move.work] += 1
        self._round_log.on_close(record, outcome, self.writer.log_of(move.sid))

    def retry(self, sid: str, now_s: float) -> None:
        """At an operator's word, give up on a migration of unknown outcome and forget the guest's failures."""
        stalled = self.stalled(now_s)
        for migration in self.writer.ledger.flights.values():
            if migration.move.sid == sid and migration.id in stalled:
                self.close(migration, Outcome("unknown", "an operator gave up waiting for its outcome"), now_s)
        self.writer.release(sid)
