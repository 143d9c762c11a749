"""The balancer loop: samples and outcomes go in, migrations to start come out.

One round is `round_input`, `decide` and `act`. The leader runs `decide` aside, since it may take seconds; a simulation
calls `step`, which does all three. How a migration is commanded is not known here: the caller reports its end with
`ended` or `cancel`.
"""

import math
import random
from collections import Counter
from dataclasses import dataclass, replace

from crsd.actions import Outbox
from crsd.leader.cluster.reports import NodeReports, Snapshot
from crsd.leader.ledger import chains
from crsd.leader.ledger.leader_state import leader_state_of
from crsd.leader.ledger.parking import attention
from crsd.leader.ledger.writer import LedgerWriter
from crsd.leader.migrations.outcome import MigrationEnd, judge
from crsd.leader.round_log import RoundLog
from crsd.model.cluster import Guest
from crsd.model.hypervisor import Outcome
from crsd.model.moves import Chain, Move, Reason, Refusal, Work
from crsd.protocol.agent import Entry
from crsd.protocol.ledger import Migration
from crsd.protocol.timing import Timing, nonce
from crsd.scheduler.planner import Planner
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import Decision, LeaderState
from crsd.settings.blackout import active_blackout
from crsd.settings.schema import Settings

PRUNE_EVERY_S = 600.0


@dataclass(frozen=True, slots=True)
class RoundInput:
    """All that one round decides on. It does not change, so it can be handed to another thread."""

    snapshot: Snapshot
    leader_state: LeaderState
    now_s: float
    wall_s: float


class Balancer:
    """`now_s` is a monotonic clock and `wall_s` Unix time. Log lines gather in `out`."""

    def __init__(self, settings: Settings, history: History, rng: random.Random, out: Outbox) -> None:
        self.settings, self.history = settings, history
        self.reports = NodeReports()
        self.writer = LedgerWriter(settings.limits)
        self.planner = Planner(settings, history)
        self.epoch = 0
        self.outcomes = Counter[tuple[str, str]]()
        """Migrations by outcome and work."""
        self.round_log = RoundLog(out)
        self._rng, self._out = rng, out
        self._ends: dict[str, MigrationEnd] = {}
        self._leader_state: tuple[tuple[object, ...], LeaderState, float] = ((), LeaderState(), -math.inf)
        self._prune_s = -math.inf

    def reconfigure(self, settings: Settings) -> None:
        self.settings, self.writer.limits = settings, settings.limits
        self.planner = Planner(settings, self.history)

    def step(self, now_s: float, wall_s: float) -> list[Migration]:
        """One whole round. Gives the migrations to start."""
        self.settle(now_s)
        round_input = self.round_input(now_s, wall_s)
        return self.act(round_input, self.decide(round_input), now_s)

    def round_input(self, now_s: float, wall_s: float) -> RoundInput:
        """The cluster and the ledger now. Changes no ledger, so a standby may call it."""
        ledger = self.writer.ledger
        limits = self.settings.limits
        clock_s = self.writer.clock(now_s)
        stalled = self.stalled(now_s)
        snapshot = self.reports.snapshot(now_s, ledger.flights, stalled)
        blackout = active_blackout(limits.blackout, limits.timezone, wall_s)
        inputs = (ledger, limits, stalled, blackout, snapshot.frozen, snapshot.disturbed, snapshot.other_balancer)
        if inputs != self._leader_state[0] or clock_s >= self._leader_state[2]:
            self._leader_state = (inputs, *leader_state_of(ledger, snapshot, stalled, blackout, limits, clock_s))
        return RoundInput(snapshot, self._leader_state[1], now_s, wall_s)

    def remember(self, round_input: RoundInput) -> None:
        """Add a round's input to the history, which is all that a standby does with it."""
        self.history.record(round_input.snapshot.cluster, round_input.wall_s, round_input.snapshot.disturbed)

    def decide(self, round_input: RoundInput) -> Decision:
        """The slow part of a round. Touches only the history and the planner."""
        self.remember(round_input)
        return self.planner.round(round_input.snapshot.cluster, round_input.leader_state, round_input.now_s)

    def act(self, round_input: RoundInput, decision: Decision, now_s: float) -> list[Migration]:
        """Enter a decision in the ledger, as far as it still holds, and give the migrations to start."""
        self.round_log.on_round(decision, round_input.snapshot.frozen, moving=bool(round_input.leader_state.migrations))
        if not round_input.leader_state.migrations:
            self.writer.measure(decision.imbalance)
        for name, refusal in decision.stuck.items():
            self._reconsider(name, refusal, round_input, now_s)
        under_way = self.writer.ledger.chains
        resumed = [under_way[name].todo[:1] for name in decision.resume if name in under_way]
        migrations = [self._launch(chain, round_input, now_s) for chain in (*resumed, *decision.start)]
        if now_s >= self._prune_s:
            self._prune_s = now_s + PRUNE_EVERY_S
            self.writer.prune(round_input.snapshot.guests, self.reports.latest, now_s)
        return [migration for migration in migrations if migration]

    def objection(self, move: Move, now_s: float, rest_of_chain: Chain = ()) -> Refusal | None:
        """What has changed since a move was planned that forbids it. Asked again just before the commit."""
        ledger = self.writer.ledger
        chain = self.writer.chain_of(move)
        if ledger.paused:
            return Refusal(Reason.PAUSED, "crsd was paused")
        if move.target in ledger.draining and not chain.undoing:
            return Refusal(Reason.DRAINING, f"{move.target} is being drained")
        for node in (move.source, move.target):
            if not self.reports.is_fresh(node, now_s):
                return Refusal(Reason.NODE_UNAVAILABLE, f"{node} has no fresh stats")
        if sum(guest.state == "running" for guest in self.reports.sightings(move.sid, now_s)) > 1:
            return Refusal(Reason.FROZEN, f"two nodes report {move.sid} as running")
        # A bundle that is half moved breaks its rule until it is whole again.
        if chain.undoing or chains.gone_ahead(chain):
            return None
        if move.work != Work.DRAIN and self.settings.balancer.mode == "advise":
            return Refusal(Reason.MODE, "the mode is now advise", "balancer.mode")
        if move.work == Work.DRAIN and not any(step.source in ledger.draining for step in chain.todo + rest_of_chain):
            return Refusal(Reason.NO_GAIN, "the drain was called off")
        return None

    def _launch(self, chain: Chain, round_input: RoundInput, now_s: float) -> Migration | None:
        move = chain[0]
        migrations = self.writer.ledger.flights.values()
        if self.objection(move, now_s, chain[1:]) or any(migration.move.sid == move.sid for migration in migrations):
            return None
        if self.writer.log_of(move.sid).drained_from == move.source:
            self.writer.came_back(move, now_s, self.reports.run_of(move.source, move.sid))
            self.round_log.on_return(move, self.writer.log_of(move.sid))
            return None
        migration = self._new_migration(move, round_input, now_s)
        self.reports.expect([migration])
        self.writer.launch(migration, chain[1:])
        self.round_log.on_launch(migration)
        return migration

    def _new_migration(self, move: Move, round_input: RoundInput, now_s: float) -> Migration:
        name = f"{self.epoch}-{nonce(self._rng)}"
        guest = round_input.snapshot.guests[move.sid]
        return Migration(name, self.epoch, move, guest, self.writer.clock(now_s), round_input.wall_s)

    def _reconsider(self, name: str, refusal: Refusal, round_input: RoundInput, now_s: float) -> None:
        chain = self.writer.ledger.chains.get(name)
        if chain is None:
            return
        move = chain.todo[0]
        guest = round_input.snapshot.guests.get(move.sid)
        if guest and guest.node == move.target and guest.state != "unknown":
            # Proxmox HA moves a whole bundle as soon as one member is told to move.
            migration = self._new_migration(move, round_input, now_s)
            self._close(migration, Outcome("succeeded", "it was moved along with the others"), now_s)
        elif not (chains.is_worth_waiting(chain, refusal.reason) or (guest and guest.lock == "migrate")):
            self._out.log("warning", "plan given up", sid=move.sid, target=move.target, why=str(refusal))
            self.writer.drop_chain(name)

    def ended(self, migration_id: str, outcome: Outcome, now_s: float, duration_s: float | None = None) -> None:
        """The source's agent says that a migration is over. The reports will have the last word."""
        migration = self.writer.ledger.flights.get(migration_id)
        if migration and migration.outcome is None:
            self._ends[migration_id] = MigrationEnd(now_s, now_s)
            if duration_s is None:
                duration_s = max(self.writer.clock(now_s) - migration.started_s, 0.0)
            self.writer.set_migration(replace(migration, outcome=outcome, duration_s=duration_s))

    def cancel(self, migration_id: str, refusal: Refusal, now_s: float, *, blame: bool = True) -> None:
        """A migration has certainly not been tried. With `blame`, its guest waits a backoff."""
        if migration := self.writer.ledger.flights.get(migration_id):
            self._close(migration, Outcome("refused", refusal.detail, refusal.reason), now_s, blame=blame)

    def settle(self, now_s: float) -> None:
        """Close the migrations whose outcome the reports show, and release guests that someone has attended to."""
        for migration in self.writer.ledger.flights.values():
            if migration.outcome is None:
                continue
            end = self._ends.setdefault(migration.id, MigrationEnd(now_s, now_s))
            if outcome := judge(migration, end, self.reports, now_s, Timing.of(self.settings).silence_s):
                # A command that a failover cut short is nobody's fault.
                self._close(migration, outcome, now_s, blame=migration.epoch == self.epoch)
        if self._ends:
            self._ends = {key: end for key, end in self._ends.items() if key in self.writer.ledger.flights}
        for sid in [sid for sid, log in self.writer.ledger.guests.items() if log.parked]:
            if why := attention(sid, self.writer, self.reports, now_s, Timing.of(self.settings).silence_s):
                self.writer.release(sid)
                self._out.log("info", "guest released", sid=sid, why=why)

    def stalled(self, now_s: float) -> frozenset[str]:
        """The migrations whose outcome is unknown: a node is silent, or the reports have long failed to tell."""
        patience_s = 2 * Timing.of(self.settings).silence_s if self._ends else 0.0
        return frozenset(
            migration.id
            for migration in self.writer.ledger.flights.values()
            if not (
                self.reports.is_fresh(migration.move.source, now_s)
                and self.reports.is_fresh(migration.move.target, now_s)
            )
            or (migration.id in self._ends and now_s > self._ends[migration.id].received_s + patience_s)
        )

    def _close(self, migration: Migration, outcome: Outcome, now_s: float, *, blame: bool = True) -> None:
        move = migration.move
        latest = self.reports.latest
        left, there = (name in latest and latest[name].guests.get(move.sid) for name in (move.source, move.target))
        arrived = outcome.result == "succeeded" or (there and (there.state == "running" or not left))
        node = move.target if arrived else move.source
        record = self.writer.close(
            migration, outcome, now_s, node=node, run=self.reports.run_of(node, move.sid), blame=blame
        )
        self.outcomes[outcome.result, move.work] += 1
        self.round_log.on_close(record, outcome, self.writer.log_of(move.sid))

    def retry(self, sid: str, now_s: float) -> None:
        """At an operator's word, give up on a migration of unknown outcome and forget the guest's failures."""
        stalled = self.stalled(now_s)
        for migration in self.writer.ledger.flights.values():
            if migration.move.sid == sid and migration.id in stalled:
                self._close(migration, Outcome("unknown", "an operator gave up waiting for its outcome"), now_s)
        self.writer.release(sid)

    def hear_journal(self, node: str, journal: tuple[Entry, ...], now_s: float) -> int:
        """Enter the migrations that an earlier leader commanded and the ledger lacks. Gives their number."""
        ledger, taken = self.writer.ledger, 0
        known = ledger.flights.keys() | {record.id for record in ledger.records} if journal else set()
        for entry in journal:
            spec, outcome = entry.migration, entry.outcome
            forgotten = outcome and entry.epoch <= ledger.forgotten_epoch
            if spec.id in known or forgotten or entry.epoch >= self.epoch or spec.target == node:
                continue
            latest = [self.reports.latest[name] for name in (node, spec.target) if name in self.reports.latest]
            seen = [report.guests[spec.sid] for report in latest if spec.sid in report.guests]
            if not (seen or outcome):
                continue
            known.add(spec.id)
            taken += 1
            guest = replace(seen[0] if seen else Guest(spec.sid, node), state=spec.state, lock="")
            move = Move(spec.sid, node, spec.target, Work.EVENNESS, "begun by an earlier leader")
            migration = Migration(spec.id, entry.epoch, move, guest, self.writer.clock(now_s), spec.started_at)
            self.writer.launch(migration)
            # The guest may have moved on since, so the reports judge only an entry that is open to doubt.
            if outcome and (outcome.result == "unknown" or any(guest.lock == "migrate" for guest in seen)):
                self.ended(migration.id, outcome, now_s, entry.duration_s)
            elif outcome:
                self._close(replace(migration, duration_s=entry.duration_s), outcome, now_s, blame=False)
        return taken
