"""Sees what each process is handed and what it does, and calls the checks. It never looks inside a machine."""

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from crsd.actions import Action, Job, Migrate
from crsd.model.hypervisor import MigrationSpec
from crsd.model.moves import Move
from crsd.protocol.agent import Command, Info, Result, Stats
from crsd.protocol.base import Message, Term, holder_of
from crsd.protocol.ledger import Lease, Ledger, Migration, Presence, Record, Version
from crsd.protocol.operator import Reply
from crsd.protocol.topics import Envelope
from tests.simulator.checks import decisions, failover, leadership, limits, outcomes, stats, truth
from tests.simulator.checks.facts import Attempt, Receipt, Report, term_of
from tests.simulator.world.daemons import AgentProcess, LeaderProcess
from tests.simulator.world.network import Link, Packet
from tests.simulator.world.process import Process, Seat
from tests.simulator.world.timeline import Arguments

if TYPE_CHECKING:
    from tests.simulator.world.whole import World


class Witness:
    def __init__(self, world: "World") -> None:
        self.receipts: dict[Process, Receipt] = {}
        self.attempts: dict[str, Attempt] = {}
        self.leader: Seat | None = None
        """Who sent the latest heartbeat."""
        self.ledger: Ledger | None = None
        """The last that a leader wrote."""
        self.latest_move: Move | None = None
        self.rolled: set[str] = set()
        """The nodes that a roll may drain and undrain, beside the operator."""
        self.on_start: list[Callable[[MigrationSpec], object]] = []
        self._world, self._timeline = world, world.timeline
        self._elected: set[Term] = set()
        self._ancestry: dict[Term, dict[Term, int]] = {}
        """For each term: the earlier terms whose ledgers lead up to its own, and how far."""
        self.written: set[Version] = set()
        self._judged: set[tuple[Term, str]] = set()
        self._outside: set[str] = set()
        self._promised: dict[Seat, tuple[Term, float]] = {}
        self.twin_boots: set[str] = set()
        self._counted: set[tuple[Term, str]] = set()
        self._signs: set[str] = {""}

    def count_once(self, term: Term, what: str) -> None:
        if (term, what) not in self._counted:
            self._counted.add((term, what))
            self._timeline.happened(what)

    def twin_said(self, message: Message) -> None:
        if isinstance(message, Stats):
            self.twin_boots.add(message.boot)

    def connected(self, process: Process, link: Link) -> None:
        receipt = self.receipts[process]
        if receipt.has_info or receipt.version.epoch:
            about = (process, link, self._timeline.now_s, "info" if receipt.has_info else "ledger")
            self._timeline.after(self._world.timing.lease_s / 3, lambda: self._check(truth.retains_again, *about))

    def inherits(self, term: Term, writer: Term, sequence: int) -> bool:
        """Whether a term was given a ledger that goes back to this version."""
        return term == writer or self._ancestry[term].get(writer, -1) >= sequence

    def in_ledger(self, term: Term, attempt: Attempt) -> bool:
        return any(self.inherits(term, writer, sequence) for writer, sequence in attempt.versions.items())

    def known(self, earlier: Attempt, attempt: Attempt) -> bool:
        """Whether the leader that planned an attempt had been told of an earlier one, by a ledger or by a journal."""
        if earlier.term == attempt.term or attempt.leader.journals_s.get(earlier.id, math.inf) < attempt.round_s:
            return True
        inherited = self._ancestry[attempt.term]
        return any(inherited.get(writer, -1) >= sequence for writer, sequence in earlier.versions.items())

    def _check(self, check: Callable[["World", *Arguments], Iterable[tuple[str, str]]], *of: *Arguments) -> None:
        self._timeline.tally[f"check: {check.__name__}"] += 1
        for name, detail in check(self._world, *of):
            self._timeline.violated(name, detail)

    def started(self, process: Process) -> None:
        receipt = self.receipts[process] = Receipt(version_s=self._timeline.now_s)
        if isinstance(process, LeaderProcess):
            receipt.version = process.loaded.version
        elif (promised := self._promised.get(process.seat)) and max([0, *process.seat.disk.losses_s]) < promised[1]:
            receipt.highest = promised[0]

    def published(self, process: Process, message: Message) -> None:
        # An agent that names a term while its disk works must remember that term after a restart.
        if isinstance(message, Stats | Result) and not process.seat.disk.behind:
            self._promised[process.seat] = Term(message.epoch, message.holder), self._timeline.now_s

    def handed(self, process: Process, packet: Packet) -> None:
        receipt, now_s = self.receipts[process], self._timeline.now_s
        sender, message = packet.envelope.sender, packet.envelope.message
        _note_versions(receipt, message, is_agent=isinstance(process, AgentProcess))
        if isinstance(message, Lease) and sender == process.seat.identity:
            receipt.echoes_s[message.epoch] = max(receipt.echoes_s.get(message.epoch, 0), packet.made_s)
        elif isinstance(message, Command) or (isinstance(message, Lease) and not message.claim):
            receipt.heartbeat_s = now_s
            if message.epoch > receipt.highest.epoch:
                receipt.highest = Term(message.epoch, holder_of(sender, message.boot))
        elif isinstance(message, Presence):
            receipt.presences_s[sender] = max(receipt.presences_s.get(sender, 0), packet.made_s)
        elif isinstance(message, Stats):
            self._handed_stats(receipt, sender, message, packet.made_s)
        elif isinstance(message, Info):
            receipt.infos[sender] = message
        elif isinstance(message, Ledger) and message.version > receipt.version:
            receipt.version, receipt.version_s = message.version, now_s

    def _handed_stats(self, receipt: Receipt, node: str, stats: Stats, measured_s: float) -> None:
        now_s, last = self._timeline.now_s, receipt.reports.get(node)
        lives = receipt.lives.setdefault(node, {})
        first_s, newest_s = lives.get(stats.boot, (now_s, measured_s))
        lives[stats.boot] = first_s, max(newest_s, measured_s)
        if last and last.boot == stats.boot and measured_s <= last.measured_s:
            return
        for entry in stats.journal:
            receipt.journals_s.setdefault(entry.migration.id, now_s)
        if stats.revision is None:
            receipt.error_s[node] = now_s
            return
        quickest_s = min(now_s - measured_s, last.quickest_s if last and last.boot == stats.boot else math.inf)
        receipt.reports[node] = Report(stats.boot, stats.revision, measured_s, now_s, quickest_s)

    def decided(self, process: Process, action: Action) -> None:
        """A machine has just asked for this. A frozen shell may carry it out much later, or never."""
        if isinstance(action, Envelope):
            self._sent(process, action.message)
        elif isinstance(action, Job) and action.name == "round":
            self.receipts[process].round_s = self._timeline.now_s
        elif isinstance(action, Migrate) and not action.recover:
            attempt = self.attempts[action.migration.id]
            self._check(outcomes.runs_once, process, attempt)
            self._check(leadership.commander_holds_the_term, process, attempt)
            self._check(leadership.broker_was_there, attempt)
            attempt.decided = True

    def _sent(self, process: Process, message: Message) -> None:
        receipt = self.receipts[process]
        if isinstance(message, Info):
            receipt.has_info = True
        elif isinstance(message, Stats):
            self._check(failover.remembers_orders, receipt, message)
            self._check(truth.reports_its_node, message)
        elif isinstance(message, Lease) and not message.claim:
            receipt.order = max(receipt.order, message.order or Version())
            self.leader, term = process.seat, Term(message.epoch, holder_of(process.seat.identity, message.boot))
            if term not in self._elected:
                self._elected.add(term)
                self._check(leadership.waited_for_silence, process, term)
        elif isinstance(message, Ledger) and message.version not in self.written:
            self._wrote(process, message)
        elif isinstance(message, Command):
            self._commanded(process, message)
        elif isinstance(message, Result) and isinstance(process, AgentProcess):
            attempt = self.attempts[message.id] if message.step == "admit" and not message.refusal else None
            if attempt and attempt.admitted_on_s is None:
                attempt.admitted_on_s = process.measured_s
        elif isinstance(message, Reply):
            self._replied(process, message)

    def _wrote(self, process: Process, ledger: Ledger) -> None:
        receipt, term = self.receipts[process], term_of(ledger.version)
        if term not in self._ancestry:
            base = term_of(receipt.version)
            self._ancestry[term] = self._ancestry.get(base, {}) | {base: receipt.version.sequence}
            self._check(failover.starts_from_newest_ledger, process, term)
            if self.ledger and receipt.version < self.ledger.version:
                self._timeline.happened("a leader begins without the newest ledger")
            if not base.epoch:
                self._check(failover.doubts_lost_state, process, ledger)
        if ledger.orders and ledger.orders.missed not in self._signs:
            self._signs.add(ledger.orders.missed)
            self._check(failover.pauses_for_cause, process, ledger)
        self.written.add(ledger.version)
        receipt.version, receipt.version_s = ledger.version, self._timeline.now_s
        self.ledger = receipt.written = ledger
        self._check(failover.keeps_orders, receipt, ledger)
        for record in ledger.records:
            if (attempt := self.attempts.get(record.id)) and (term, record.id) not in self._judged:
                self._judged.add((term, record.id))
                if not any(self.inherits(term, *closing) for closing in attempt.closings):
                    self._check(outcomes.record_is_true, attempt, record, term)
                    self._refused(receipt, attempt, ledger, record)
                    attempt.closings.append((term, ledger.version.sequence))
                    attempt.closed_s = self._timeline.now_s
                attempt.versions.setdefault(term, ledger.version.sequence)
        for record in ledger.outside:
            if record.id not in self._outside:
                self._outside.add(record.id)
                self._check(decisions.blames_others_rightly, record, ledger)
        for key, migration in ledger.flights.items():
            if key not in self.attempts:
                self._planned(receipt, term, migration, ledger)
            self.attempts[key].versions.setdefault(term, ledger.version.sequence)

    def _refused(self, receipt: Receipt, attempt: Attempt, ledger: Ledger, record: Record) -> None:
        if record.outcome != "refused":
            return
        self._check(truth.blames_no_guest, ledger, record)
        node = truth.node_at_fault(record)
        # A move that the leader withdrew is no one's fault, and a refusal within a node's wait does not lengthen it.
        is_first = attempt.term == term_of(ledger.version) and attempt.round_s > receipt.refused_s
        if node and is_first and "fresh stats" not in record.detail:
            receipt.at_fault_s[node] = self._timeline.now_s
        receipt.refused_s = self._timeline.now_s

    def _planned(self, receipt: Receipt, term: Term, migration: Migration, ledger: Ledger) -> None:
        chain = next((chain for chain in ledger.chains.values() if chain.todo[0] == migration.move), None)
        moves, undoing = (chain.done + chain.todo, chain.undoing) if chain else ((migration.move,), False)
        unknowable_s = max(report.quickest_s for report in receipt.reports.values())
        stats_s = receipt.round_s - self._world.timing.silence_s - unknowable_s
        attempt = Attempt(migration.id, migration.move, term, receipt, receipt.round_s, stats_s, moves, undoing)
        self._timeline.tally[f"planned: {'bundle goes back' if undoing else migration.move.work}"] += 1
        self._check(stats.nodes_are_fresh, attempt)
        self._check(truth.avoids_twins, attempt)
        self._check(truth.does_not_spin, attempt)
        self._check(limits.bundle_stays_whole, attempt)
        self._check(decisions.was_ordered, attempt)
        self._check(decisions.respects_peoples_moves, attempt)
        self.attempts[migration.id], self.latest_move = attempt, migration.move

    def _commanded(self, process: Process, command: Command) -> None:
        self._check(leadership.knows_no_successor, process, command)
        if command.step == "admit":
            self.attempts[command.id].ceiling = command.ceiling
        elif command.step == "commit" and not (attempt := self.attempts[command.id]).committed:
            attempt.committed = True
            self._check(stats.nodes_are_fresh, attempt)
            self._check(outcomes.guest_is_settled, attempt)
            self._check(failover.obeys_orders, attempt)
            self._check(decisions.obeys_decisions, attempt)
            self._check(failover.heeds_signs, attempt)
            self._check(truth.avoids_twins, attempt)

    def _replied(self, process: Process, reply: Reply) -> None:
        run = self._world.operator.runs.get(reply.id)
        if reply.status:
            self._check(stats.status_is_fresh, self.receipts[process], reply.status)
            self._check(truth.status_tells_of_twins, self.receipts[process], reply.status)
        elif run and reply.state == "working":
            run.version = self.receipts[process].version
            self._check(failover.order_is_still_wanted, run)
        elif run and reply.state == "done":
            self._check(failover.order_is_stored, process, run)

    def starting(self, process: Process, migration: MigrationSpec) -> None:
        """A hypervisor is about to move a guest for crsd."""
        attempt = self.attempts[migration.id]
        self._check(stats.target_has_room, attempt)
        self._check(outcomes.is_still_awaited, attempt)
        self._check(limits.keeps_rules, attempt)
        self._check(limits.cooldown_is_over, attempt)
        self._check(limits.within_budget, attempt)
        for listener in self.on_start:
            listener(migration)


def _note_versions(receipt: Receipt, message: Message, *, is_agent: bool) -> None:
    """Keep what a message shows of the ledgers that have been written."""
    shown: Iterable[Version] = ()
    match message:
        case Stats():
            shown = message.orders or ()
        case Lease(order=Version() as order, claim=False):
            shown = (order,)
            receipt.order = max(receipt.order, order) if is_agent else receipt.order
        case Presence():
            shown = (message.ledger,)
        case Ledger(version=version):
            shown = (version,)
            receipt.ledgers[term_of(version)] = max(receipt.ledgers.get(term_of(version), 0), version.sequence)
    for version in shown:
        receipt.told[term_of(version)] = max(receipt.told.get(term_of(version), 0), version.sequence)
