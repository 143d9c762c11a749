"""Commands the ledger's migrations: admit and prepare, commit, then follow each to its end.

    storing     the migration waits until the candidates have stored it
    preparing   `admit` to the target and `prepare` to the source, until both agree
    committing  `commit` with the source's token, for as long as that lasts
    following   `release` to the source, which voids the token and answers with its journal entry, or with none

A migration inherited from another leader starts at `following`. One runner serves one term, and is only called
while that term's lease holds.
"""

import math
from dataclasses import dataclass
from typing import Literal

from crsd.actions import Outbox
from crsd.leader.balancer import Balancer
from crsd.leader.ledger.replica import Replica
from crsd.model.hypervisor import Outcome
from crsd.model.moves import Reason, Refusal
from crsd.protocol.agent import Command, CommandStep, Entry, Result
from crsd.protocol.base import Term
from crsd.protocol.ledger import Migration, Version
from crsd.protocol.timing import Timing


@dataclass(slots=True)
class _Exchange:
    migration: Migration
    phase: Literal["storing", "preparing", "committing", "following"]
    deadline_s: float = math.inf
    version: Version | None = None
    repeat_s: float = -math.inf
    admitted: bool = False
    token: str | None = None

    def enter(self, phase: Literal["preparing", "committing", "following"], deadline_s: float = math.inf) -> None:
        self.phase = phase
        self.deadline_s = deadline_s
        self.repeat_s = -math.inf


class MigrationRunner:
    def __init__(self, term: Term, boot: str, balancer: Balancer, replica: Replica, out: Outbox) -> None:
        self._term = term
        self._boot = boot
        self._balancer = balancer
        self._replica = replica
        self._out = out
        self._exchanges: dict[str, _Exchange] = {}

    @property
    def _timing(self) -> Timing:
        return Timing.of(self._balancer.settings)

    def begin(self, migration: Migration, version: Version, now_s: float) -> None:
        """Command a new migration, once this version of the ledger is stored."""
        self._exchanges[migration.id] = _Exchange(migration, "storing", now_s + self._timing.lease_s, version)

    def advance(self, now_s: float) -> None:
        """Send what is due."""
        migrations = self._balancer.writer.ledger.flights
        for key in sorted(migrations.keys() - self._exchanges.keys()):
            self._exchanges[key] = _Exchange(migrations[key], "following")
        for key, exchange in list(self._exchanges.items()):
            if key in migrations:
                self._advance(exchange, now_s)
            if key not in self._balancer.writer.ledger.flights:
                del self._exchanges[key]
                self._send("release", exchange.migration.move.target, key)

    def _advance(self, exchange: _Exchange, now_s: float) -> None:
        overdue = now_s >= exchange.deadline_s
        move = exchange.migration.move
        if exchange.version and exchange.phase == "storing":
            if self._replica.is_stored(exchange.version):
                # A standby that cannot be reached delays a migration, but the agents' journals stand in for it.
                if overdue or not self._replica.lacking(exchange.version, now_s):
                    exchange.enter("preparing", now_s + self._timing.lease_s)
            elif overdue:
                self._cancel(exchange, Refusal(Reason.STORAGE, "the leader cannot store its ledger"), now_s)
        elif exchange.phase == "preparing" and overdue:
            silent = move.source if exchange.admitted else move.target
            self._cancel(exchange, Refusal(Reason.NO_ANSWER, f"the agent on {silent} did not answer"), now_s)
            return
        elif exchange.phase == "committing" and overdue:
            exchange.enter("following")
        if now_s >= exchange.repeat_s and exchange.phase != "storing":
            exchange.repeat_s = now_s + self._timing.beat_s / (1 if exchange.phase == "following" else 3)
            self._repeat(exchange)

    def _repeat(self, exchange: _Exchange) -> None:
        migration = exchange.migration
        move = exchange.migration.move
        timing = self._timing
        hold = {"sid": move.sid, "memory": self._memory(migration), "good_for_s": timing.reservation_s}
        if exchange.phase == "preparing" and not exchange.admitted:
            ceiling = move.ceiling or self._balancer.settings.limits.memory_ceiling
            self._send("admit", move.target, migration.id, ceiling=ceiling, **hold)
        elif exchange.phase == "preparing":
            where = {"sid": move.sid, "target": move.target, "state": migration.guest.state}
            self._send("prepare", move.source, migration.id, good_for_s=timing.token_s, **where)
        elif exchange.phase == "committing":
            self._send("commit", move.source, migration.id, token=exchange.token)
        else:
            self._send("hold", move.target, migration.id, **hold)
            if self._balancer.writer.ledger.flights[migration.id].outcome is None:
                self._send("release", move.source, migration.id)

    def _memory(self, migration: Migration) -> dict[str, int]:
        """What the target must hold: the guest, and the rest of its bundle."""
        move = migration.move
        memory = {migration.move.sid: migration.guest.footprint}
        for later in self._balancer.writer.chain_of(move).todo if move.bundle else ():
            report = self._balancer.reports.latest.get(later.source)
            if (later.bundle, later.target) == (move.bundle, move.target) and report and later.sid in report.guests:
                memory.setdefault(later.sid, report.guests[later.sid].footprint)
        return memory

    def receive_result(self, node: str, result: Result, now_s: float) -> None:
        exchange = self._exchanges.get(result.id)
        if exchange is None or (result.epoch, result.holder) != self._term:
            return
        move, step = exchange.migration.move, result.step
        if result.entry:
            self.receive_entry(node, result.entry, now_s)
        elif exchange.phase == "preparing":
            if (step, node) == (("prepare", move.source) if exchange.admitted else ("admit", move.target)):
                self._receive_answer(exchange, result, now_s)
        elif result.refusal and node == move.source and step in ("commit", "release"):
            # Most likely it never ran. But an agent that has lost its disk says the same, so the reports decide.
            exchange.enter("following")
            self._balancer.ended(result.id, Outcome("refused", result.refusal.detail, result.refusal.reason), now_s)

    def _receive_answer(self, exchange: _Exchange, result: Result, now_s: float) -> None:
        if now_s >= exchange.deadline_s:
            return
        if result.refusal:
            self._cancel(exchange, result.refusal, now_s)
        elif objection := self._balancer.objection(exchange.migration.move, now_s):
            self._balancer.cancel(result.id, objection, now_s, blame=False)
        elif result.step == "admit":
            exchange.admitted, exchange.repeat_s = True, now_s
        elif result.token:
            exchange.token = result.token
            exchange.enter("committing", now_s + self._timing.token_s)

    def receive_entry(self, node: str, entry: Entry, now_s: float) -> None:
        """The source's journal has this migration, so it has started."""
        exchange = self._exchanges.get(entry.migration.id)
        if exchange is None or node != exchange.migration.move.source:
            return
        if exchange.phase != "following":
            exchange.enter("following")
        if entry.outcome:
            self._balancer.ended(entry.migration.id, entry.outcome, now_s, entry.duration_s)

    def recall(self, node: str) -> None:
        """Ask an agent for its hypervisor's history."""
        self._send("recall", node, "recall")

    def _cancel(self, exchange: _Exchange, refusal: Refusal, now_s: float) -> None:
        self._balancer.cancel(exchange.migration.id, refusal, now_s)

    def _send(self, step: CommandStep, node: str, key: str, **fields: object) -> None:
        command = {"step": step, "id": key, "epoch": self._term.epoch, "boot": self._boot, **fields}
        self._out.publish(Command.model_validate(command), node)
