"""The balancer loop: samples and outcomes go in, migrations to start come out.

One round is `round_input`, `decide` and `act`. The leader runs `decide` aside, since it may take seconds; a simulation
calls `step`, which does all three. How a migration is commanded is not known here: the caller reports its end to
the `tracker`.
"""

import math
import random
from dataclasses import dataclass, replace

from crsd.actions import Outbox
from crsd.leader.cluster.pressure import RecentPressure
from crsd.leader.cluster.reports import NodeReports, Snapshot
from crsd.leader.config.in_force import overrides_of
from crsd.leader.ledger import chains, ordered
from crsd.leader.ledger.given import countermanded
from crsd.leader.ledger.leader_state import leader_state_of
from crsd.leader.ledger.writer import LedgerWriter
from crsd.leader.migrations.tracker import MigrationTracker
from crsd.leader.round_log import RoundLog
from crsd.model.hypervisor import Outcome
from crsd.model.moves import Chain, Move, Reason, Refusal
from crsd.model.needs import DRAIN_RISKS
from crsd.model.words.names import Names
from crsd.protocol.ledger import Migration
from crsd.protocol.timing import Timing, nonce
from crsd.scheduler.constraints.work import WORK_TABLE, withdrawn
from crsd.scheduler.planner import Planner, Rest
from crsd.scheduler.state.history import History
from crsd.scheduler.state.index import ClusterIndex
from crsd.scheduler.state.leader_state import Decision, LeaderState
from crsd.settings.blackout import active_blackout
from crsd.settings.cluster.overrides import overridden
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
        self.settings = self.file_settings = settings
        self.unusable_settings: list[str] = []
        """Why values that are set for the cluster are not in `settings`."""
        self._overrides: dict[str, str] = {}
        self._given: object = None
        self.history = history
        self.reports = NodeReports()
        self.writer = LedgerWriter(settings.limits)
        self.planner = Planner(settings, history)
        self.round_log = RoundLog(out)
        self.tracker = MigrationTracker(self.writer, self.reports, self.round_log, Timing.of(settings).silence_s, out)
        self.rules_error = ""
        """Why a rule cannot be applied."""
        self.last_step: tuple[RoundInput, Decision] | None = None
        self._first_warning: tuple[str, ...] = ()
        self._pressure = RecentPressure()
        self._rng = rng
        self._out = out
        self._leader_state = LeaderState()
        self._leader_state_inputs: tuple[object, ...] = ()
        self._leader_state_until_s = -math.inf
        self._prune_s = -math.inf

    def follow_ledger(self) -> bool:
        """Take up the values that the ledger sets for the cluster, and tell whether they have changed."""
        if self.writer.ledger.given is self._given:
            return False
        self._given = self.writer.ledger.given
        if (overrides := overrides_of(self.writer.ledger)) == self._overrides:
            return False
        self._overrides = overrides
        self.reconfigure(self.file_settings)
        return True

    def reconfigure(self, file_settings: Settings) -> None:
        self.file_settings = file_settings
        settings, self.unusable_settings = overridden(file_settings, self._overrides)
        self.settings = settings
        self.writer.limits = settings.limits
        self.tracker.silence_s = Timing.of(settings).silence_s
        self.planner = Planner(settings, self.history)

    def step(self, now_s: float, wall_s: float) -> list[Migration]:
        """One whole round. Gives the migrations to start."""
        self.tracker.settle(now_s)
        round_input = self.round_input(now_s, wall_s)
        self.last_step = round_input, self.decide(round_input)
        return self.act(*self.last_step, now_s)

    def rest(self, now_s: float, wall_s: float) -> Rest | None:
        """After a `step`: until when no other will start a move, if no order is given and only the stats change."""
        state = self._leader_state
        is_busy = self.writer.ledger.flights or state.pending or state.draining or state.ordered or state.relieved
        if is_busy or state.avoided_targets or not (rest := self.planner.rest(now_s, wall_s)):
            return None
        return rest._replace(until_s=min(rest.until_s, now_s + self._leader_state_until_s - self.writer.clock(now_s)))

    def round_input(self, now_s: float, wall_s: float) -> RoundInput:
        """The cluster and the ledger now. Changes no ledger, so a standby may call it."""
        ledger = self.writer.ledger
        limits = self.settings.limits
        clock_s = self.writer.clock(now_s)
        stalled = self.tracker.stalled(now_s)
        snapshot = self.reports.snapshot(now_s, ledger.flights, stalled)
        self._out.names = Names(snapshot.guests)
        blackout = active_blackout(limits.blackout, limits.timezone, wall_s)
        left_out = frozenset(self.tracker.node_waits.current(now_s))
        seen = (snapshot.frozen, snapshot.disturbed, snapshot.other_balancer)
        relieved = self._pressure.nodes(now_s)
        inputs = (ledger, limits, stalled, blackout, left_out, seen, relieved)
        if inputs != self._leader_state_inputs or clock_s >= self._leader_state_until_s:
            self._leader_state_inputs = inputs
            self._leader_state, self._leader_state_until_s = leader_state_of(
                ledger, snapshot, stalled, blackout, limits, clock_s, wall_s
            )
            self._leader_state = _without(
                replace(self._leader_state, relieved=relieved), left_out, limits.moves_per_node
            )
        return RoundInput(snapshot, self._leader_state, now_s, wall_s)

    def remember(self, round_input: RoundInput) -> None:
        """Add a round's input to the history, which is all that a standby does with it."""
        self.history.record(round_input.snapshot.cluster, round_input.wall_s, round_input.snapshot.disturbed)

    def decide(self, round_input: RoundInput) -> Decision:
        """The slow part of a round. Touches only the history and the planner."""
        self.remember(round_input)
        cluster = round_input.snapshot.cluster
        decision = self.planner.round(cluster, round_input.leader_state, round_input.now_s)
        # The error is the first warning, so the rulebook need be asked only when that changes.
        if decision.warnings[:1] != self._first_warning:
            self._first_warning = decision.warnings[:1]
            self.rules_error = ClusterIndex(cluster, self.settings).rulebook.error if decision.warnings else ""
        return decision

    def decide_aloud(self, round_input: RoundInput) -> Decision:
        """As `decide`, for a leader that people can ask why nothing moves."""
        planner = self.planner
        return planner.with_true_reason(self.decide(round_input), round_input.now_s)

    def act(self, round_input: RoundInput, decision: Decision, now_s: float) -> list[Migration]:
        """Enter a decision in the ledger, as far as it still holds, and give the migrations to start."""
        self.round_log.on_round(decision, round_input.snapshot.frozen, moving=bool(round_input.leader_state.migrations))
        self.round_log.on_stranded(round_input.snapshot.stranded)
        self._pressure.note(decision.loads, now_s)
        if not round_input.leader_state.migrations:
            self.writer.measure(decision.imbalance)
        for name, refusal in decision.stuck.items():
            self._reconsider(name, refusal, round_input, now_s)
        for name in decision.resume:
            if (chain := self.writer.ledger.chains.get(name)) and not chains.may_go_on(chain):
                refusal = Refusal(Reason.OTHER, f"this release does not know the work {str(chain.todo[0].work)!r}")
                self._reconsider(name, refusal, round_input, now_s)
        for key in filter(decision.ended.__contains__, ordered.waiting(self.writer.ledger)):
            self.writer.end_ordered(key, "refused" if decision.ended[key] else "done", decision.ended[key], now_s)
        under_way = self.writer.ledger.chains
        resumed = [under_way[name].todo[:1] for name in decision.resume if name in under_way]
        migrations = [
            self._launch(moves, round_input, now_s) for moves in (*resumed, *map(self._credited, decision.start))
        ]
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
        if self.reports.may_run_twice(move.sid, now_s):
            return Refusal(Reason.FROZEN, f"two nodes report {move.sid} as running")
        # A bundle that is half moved breaks its rule until it is whole again.
        if chain.undoing or chains.gone_ahead(chain):
            return None
        moves = chain.todo + rest_of_chain
        return withdrawn(moves, self.settings.balancer.mode, ledger.draining) or countermanded(ledger, moves)

    def _credited(self, chain: Chain) -> Chain:
        """A drain's moves are caused by whoever ordered it."""
        given = self.writer.ledger.given
        drains = [given[move.source] for move in chain if WORK_TABLE[move.work].evacuates and move.source in given]
        return tuple(replace(move, by=drains[0].by) for move in chain) if drains else chain

    def _launch(self, chain: Chain, round_input: RoundInput, now_s: float) -> Migration | None:
        move = chain[0]
        migrations = self.writer.ledger.flights.values()
        if self.objection(move, now_s, chain[1:]) or any(migration.move.sid == move.sid for migration in migrations):
            return None
        # A safe target may be back in a moment.
        if not DRAIN_RISKS.isdisjoint(move.risks) and self.tracker.has_brief_wait(now_s):
            return None
        if self.writer.log_of(move.sid).drained_from == move.source and not move.order:
            self.writer.came_back(move, now_s, self.reports.run_of(move.source, move.sid))
            self.round_log.on_return(move, self.writer.log_of(move.sid))
            return None
        migration = self._new_migration(move, round_input, now_s)
        self.reports.expect([migration])
        self.writer.launch(migration, chain[1:])
        self.round_log.on_launch(migration)
        return migration

    def _new_migration(self, move: Move, round_input: RoundInput, now_s: float) -> Migration:
        name = f"{self.tracker.epoch}-{nonce(self._rng)}"
        guest = round_input.snapshot.guests[move.sid]
        return Migration(name, self.tracker.epoch, move, guest, self.writer.clock(now_s), round_input.wall_s)

    def _reconsider(self, name: str, refusal: Refusal, round_input: RoundInput, now_s: float) -> None:
        chain = self.writer.ledger.chains.get(name)
        if chain is None:
            return
        move = chain.todo[0]
        guest = round_input.snapshot.guests.get(move.sid)
        if guest and guest.node == move.target and guest.state != "unknown":
            # Proxmox HA moves a whole bundle as soon as one member is told to move.
            migration = self._new_migration(move, round_input, now_s)
            self.tracker.close(migration, Outcome("succeeded", "it was moved along with the others"), now_s)
        elif chains.gone_ahead(chain) and move.target in self.tracker.node_waits.current(now_s):
            return
        elif not (chains.is_worth_waiting(chain, refusal.reason) or (guest and guest.lock == "migrate")):
            self._out.log("warning", "plan given up", sid=move.sid, target=move.target, why=str(refusal))
            if chain.undoing:
                self._note_homes(chain.todo, round_input)
            self.writer.drop_chain(name, now_s)

    def _note_homes(self, moves: Chain, round_input: RoundInput) -> None:
        """Enter where guests are that are about to be parked, so that an earlier move does not pass for attention."""
        for move in moves:
            log = self.writer.log_of(move.sid)
            guest = round_input.snapshot.guests.get(move.sid)
            if guest and guest.node != log.node:
                run = self.reports.run_of(guest.node, move.sid)
                self.writer.set_log(move.sid, replace(log, node=guest.node, run=run))


def _without(state: LeaderState, nodes: frozenset[str], moves_per_node: int) -> LeaderState:
    """The state in which these nodes neither receive nor send."""
    if not nodes:
        return state
    busy = {**state.busy, **dict.fromkeys(nodes, moves_per_node)}
    return replace(state, avoided_targets=state.avoided_targets | nodes, busy=busy)
