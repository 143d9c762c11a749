"""Commands the ledger's migrations: turns answers and time into the events of `phases.py`, and phases into commands.

One runner serves one term, and is only called while that term's lease holds.
"""

import math
from dataclasses import dataclass, field
from typing import assert_never

from crsd.actions import Outbox
from crsd.leader.balancer import Balancer
from crsd.leader.config.in_force import is_set
from crsd.leader.ledger.replica import Replica
from crsd.leader.migrations.phases import TRANSITIONS, Event, Phase
from crsd.model.hypervisor import Outcome
from crsd.model.moves import Reason, Refusal
from crsd.protocol.agent import Command, CommandStep, Entry, Result
from crsd.protocol.base import Term
from crsd.protocol.ledger import Migration, Version
from crsd.protocol.timing import Timing
from crsd.settings.cluster.overrides import part_at


@dataclass(slots=True)
class _Exchange:
    migration: Migration
    phase: Phase
    deadline_s: float = math.inf
    repeat_s: float = -math.inf
    version: Version = field(default_factory=Version)
    """The version of the ledger that first held it."""
    token: str | None = None
    """What `commit` sends. Only `phase` says how far the migration is."""

    @property
    def asked(self) -> str:
        """The node whose answer this phase waits for; none while the leader stores it."""
        move = self.migration.move
        return {Phase.STORING: "", Phase.ADMITTING: move.target}.get(self.phase, move.source)

    def answers(self, node: str, step: CommandStep) -> bool:
        """Whether a result from this node for this step answers what the phase sends."""
        move = self.migration.move
        if self.phase is Phase.ADMITTING:
            return node == move.target and step == "admit"
        if self.phase is Phase.PREPARING:
            return node == move.source and step == "prepare"
        return node == move.source and step in ("commit", "release")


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
        self._exchanges[migration.id] = _Exchange(
            migration, Phase.STORING, now_s + self._timing.lease_s, version=version
        )

    def advance(self, now_s: float) -> None:
        """Send what is due."""
        migrations = self._balancer.writer.ledger.flights
        for key in sorted(migrations.keys() - self._exchanges.keys()):
            self._exchanges[key] = _Exchange(migrations[key], Phase.FOLLOWING)
        for key, exchange in list(self._exchanges.items()):
            if key in migrations:
                self._watch_clock(exchange, now_s)
            else:
                self._fire(exchange, Event.SETTLED, now_s)
            if now_s >= exchange.repeat_s:
                self._send_due(exchange, now_s)

    def _fire(self, exchange: _Exchange, event: Event, now_s: float, refusal: Refusal | None = None) -> None:
        """Follow the table, which is the only way to change a phase. `refusal` says why an event calls a move off."""
        phase = TRANSITIONS[exchange.phase].get(event)
        if phase is None:
            return
        key = exchange.migration.id
        if refusal and (phase is Phase.CLOSED or event is Event.REFUSED):
            self._balancer.tracker.refused_by(key, exchange.asked)
        if refusal and phase is Phase.CLOSED:
            self._balancer.tracker.cancel(key, refusal, now_s, blame=event is not Event.WITHDRAWN)
        elif refusal and event is Event.REFUSED:
            # Most likely it never ran. But an agent that has lost its disk says the same, so the reports decide.
            self._balancer.tracker.ended(key, Outcome("refused", refusal.detail, refusal.reason), now_s)
        if phase is not exchange.phase:
            deadlines_s = {
                Phase.ADMITTING: now_s + self._timing.lease_s,
                Phase.PREPARING: exchange.deadline_s,
                Phase.COMMITTING: now_s + self._timing.token_s,
            }
            exchange.phase = phase
            exchange.deadline_s = deadlines_s.get(phase, math.inf)
            exchange.repeat_s = -math.inf

    def _watch_clock(self, exchange: _Exchange, now_s: float) -> None:
        overdue = now_s >= exchange.deadline_s
        if exchange.phase is Phase.STORING and self._replica.is_stored(exchange.version):
            # A standby that cannot be reached delays a migration, but the agents' journals stand in for it.
            if overdue or not self._replica.lacking(exchange.version, now_s):
                self._fire(exchange, Event.STORED, now_s)
        elif overdue:
            self._fire(exchange, Event.TIMED_OUT, now_s, _why_timed_out(exchange))

    def _send_due(self, exchange: _Exchange, now_s: float) -> None:
        migration = exchange.migration
        move = migration.move
        timing = self._timing
        exchange.repeat_s = now_s + timing.beat_s / 3
        match exchange.phase:
            case Phase.STORING:
                pass
            case Phase.ADMITTING:
                ceiling = move.ceiling or self._balancer.settings.limits.memory_ceiling
                reserve = self._set_for_cluster("nodes", move.target, "reserve")
                self._send(
                    "admit", move.target, migration.id, ceiling=ceiling, reserve=reserve, **self._reservation(migration)
                )
            case Phase.PREPARING:
                # HA takes the rest of a bundle along, so the source checks all of it.
                todo = self._balancer.writer.chain_of(move).todo if move.bundle else (move,)
                risks = tuple(sorted({risk for own in todo if own.bundle == move.bundle for risk in own.risks}))
                where = {"sid": move.sid, "target": move.target, "state": migration.guest.state, "risks": risks}
                most = self._set_for_cluster("limits", "moves_per_node")
                self._send(
                    "prepare", move.source, migration.id, good_for_s=timing.token_s, moves_per_node=most, **where
                )
            case Phase.COMMITTING:
                self._send("commit", move.source, migration.id, token=exchange.token)
            case Phase.FOLLOWING:
                exchange.repeat_s = now_s + timing.beat_s
                self._send("hold", move.target, migration.id, **self._reservation(migration))
                if self._balancer.writer.ledger.flights[migration.id].outcome is None:
                    self._send("release", move.source, migration.id)
            case Phase.CLOSED:
                del self._exchanges[migration.id]
                self._send("release", move.target, migration.id)
            case _:
                assert_never(exchange.phase)

    def _set_for_cluster(self, *key: str) -> object:
        """None leaves the agent to its own file."""
        return part_at(self._balancer.settings, key) if is_set(self._balancer.writer.ledger, key) else None

    def _reservation(self, migration: Migration) -> dict[str, object]:
        return {"sid": migration.move.sid, "memory": self._memory(migration), "good_for_s": self._timing.reservation_s}

    def _memory(self, migration: Migration) -> dict[str, int]:
        """What the target must reserve: the guest, and the rest of its bundle."""
        move = migration.move
        memory = {migration.move.sid: migration.guest.arrival_size}
        for later in self._balancer.writer.chain_of(move).todo if move.bundle else ():
            report = self._balancer.reports.latest.get(later.source)
            if (later.bundle, later.target) == (move.bundle, move.target) and report and later.sid in report.guests:
                memory.setdefault(later.sid, report.guests[later.sid].arrival_size)
        return memory

    def receive_result(self, node: str, result: Result, now_s: float) -> None:
        exchange = self._exchanges.get(result.id)
        if exchange is None or (result.epoch, result.holder) != self._term:
            return
        if result.entry:
            self.receive_entry(node, result.entry, now_s)
        elif exchange.answers(node, result.step) and now_s < exchange.deadline_s:
            self._receive_answer(exchange, result, now_s)

    def _receive_answer(self, exchange: _Exchange, result: Result, now_s: float) -> None:
        if result.refusal:
            self._fire(exchange, Event.REFUSED, now_s, result.refusal)
        elif objection := self._balancer.objection(exchange.migration.move, now_s):
            self._fire(exchange, Event.WITHDRAWN, now_s, objection)
        elif result.step == "admit":
            self._fire(exchange, Event.GRANTED, now_s)
        elif result.step == "prepare" and result.token:
            exchange.token = result.token
            self._fire(exchange, Event.GRANTED, now_s)

    def receive_entry(self, node: str, entry: Entry, now_s: float) -> None:
        """The source's journal has this migration, so it has started."""
        exchange = self._exchanges.get(entry.migration.id)
        if exchange is None or node != exchange.migration.move.source:
            return
        self._fire(exchange, Event.STARTED, now_s)
        if entry.outcome:
            self._balancer.tracker.ended(entry.migration.id, entry.outcome, now_s, entry.duration_s)

    def recall(self, node: str) -> None:
        """Ask an agent for its hypervisor's history."""
        self._send("recall", node, "recall")

    def _send(self, step: CommandStep, node: str, key: str, **fields: object) -> None:
        command = {"step": step, "id": key, "epoch": self._term.epoch, "boot": self._boot, **fields}
        self._out.publish(Command.model_validate(command), node)


def _why_timed_out(exchange: _Exchange) -> Refusal:
    if exchange.phase is Phase.STORING:
        return Refusal(Reason.STORAGE, "the leader cannot store its ledger")
    return Refusal(Reason.NO_ANSWER, f"the agent on {exchange.asked} did not answer")
