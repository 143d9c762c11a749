"""A leader candidate's state machine, which ties the election, the ledger and the balancer together.

Every candidate takes in reports and keeps the history and the ledger. The elected one first warms up: it waits until
the agents follow it and no live candidate has a newer ledger. Only then does it write, plan and command.
"""

import math
import random
from collections.abc import Mapping
from functools import partial
from typing import cast

from crsd.actions import Action, AskEtcd, EtcdGrant, Job, Notify, Outbox
from crsd.leader.archive.questions import Archive
from crsd.leader.balancer import Balancer, RoundInput
from crsd.leader.cluster.receiver import ReportReceiver
from crsd.leader.cluster.removals import Removals
from crsd.leader.config.differences import OwnFile
from crsd.leader.drains import drains_of
from crsd.leader.election import Election, EtcdElection, MqttElection
from crsd.leader.jobs import Jobs
from crsd.leader.ledger.expiry import expire
from crsd.leader.ledger.order_log import log_of
from crsd.leader.ledger.replica import Replica
from crsd.leader.ledger.signs import Signs
from crsd.leader.matters.ages import note_undated
from crsd.leader.matters.courier import Courier
from crsd.leader.matters.teller import Teller
from crsd.leader.migrations.runner import MigrationRunner
from crsd.leader.outside import OutsideMoves
from crsd.leader.requests.server import Incoming, RequestServer
from crsd.leader.roll.roller import Roller
from crsd.leader.roll.surveys import Surveys
from crsd.leader.status import status_of
from crsd.leader.term import TermState
from crsd.model.moves import Refusal
from crsd.protocol.agent import HistoryPart, Info, Result, Stats
from crsd.protocol.base import Message, Term, holder_of
from crsd.protocol.ledger import Lease, Ledger, Presence, Version
from crsd.protocol.operator import Drain, Request
from crsd.protocol.timing import Timing, nonce
from crsd.protocol.topics import Envelope
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import Decision
from crsd.settings.schema import LEADER_PREFIX, Settings

SHORT_HISTORY_S = 86400.0
"""With less history than this, a leader asks the agents for their hypervisors' own."""
MAX_BACKFILLS = 2000
MAX_EPOCH_JUMP = 2**24
DEPOSE_EVERY_LEASES = 40
"""One agent's word deposes a leader only this often, so that a faulty agent cannot keep the cluster leaderless."""


class Leader:
    """Each method takes an event and the monotonic time, and gives the actions that follow."""

    def __init__(
        self, settings: Settings, ledger: Ledger, history: History, rng: random.Random, now_s: float, damage: str = ""
    ) -> None:
        """`damage` says what became of the stored ledger, if it was lost."""
        self.identity = LEADER_PREFIX + settings.node
        self.archive: Archive | None = None
        """The shell sets it, if it keeps one."""
        self._rng = rng
        self._boot = nonce(rng)
        self._out = Outbox(self.identity)
        timing = Timing.of(settings)
        self.balancer = Balancer(settings, history, rng, self._out)
        self.balancer.writer.adopt(ledger, now_s)
        self.receiver = ReportReceiver(self.balancer.reports, timing.silence_s)
        self.replica = Replica(self.balancer.writer, self._boot, timing, OwnFile(settings), self._out)
        self._removals = Removals(self.balancer.writer, self.receiver, self.replica)
        kind = EtcdElection if settings.leader.election == "etcd" else MqttElection
        self.election: Election = kind(self._boot, timing, rng, self._out, now_s)
        self.election.witness(Term(ledger.version.epoch, ledger.version.writer), now_s)
        self._signs = Signs(self.election.holder, damage)
        self.courier = Courier(self.balancer.writer, settings, rng, self._out)
        self._jobs = Jobs(self._out)
        self._outside = OutsideMoves(self.balancer, rng, self._out)
        self._term_state: TermState | None = None
        self._round_s = now_s
        self._wants_history = history.span_s < SHORT_HISTORY_S
        self._believed_s: dict[str, float] = {}
        self._follow_ledger(now_s)

    @property
    def settings(self) -> Settings:
        return self.balancer.settings

    def reconfigure(self, settings: Settings) -> None:
        """Take new settings. The names, the election and the lease must be as before."""
        self.balancer.reconfigure(settings)
        self.courier.settings = self.settings
        self.replica.file = OwnFile(settings)
        self.receiver.silence_s = Timing.of(settings).silence_s
        self._round_s = -math.inf

    def term_state(self, now_s: float) -> TermState | None:
        """Our term's state, if we lead at this very moment."""
        term = self.election.term(now_s)
        if term is None:
            self._term_state = None
        elif self._term_state is None or self._term_state.term != term:
            runner = MigrationRunner(term, self._boot, self.balancer, self.replica, self._out)
            surveys = Surveys(term, self._boot, Timing.of(self.settings), self._rng, self._out)
            roller = Roller(
                self.balancer, self.receiver, self.replica, surveys, self._drains, self._waiting, self._rng, self._out
            )
            requests = RequestServer(term, self.balancer, self.replica, self._jobs, roller, self._rng, self._out)
            self._term_state = TermState(
                term,
                self.balancer,
                self.receiver,
                self.replica,
                runner,
                roller,
                requests,
                self._out,
                self._wants_history,
                self._signs,
                Teller(self.balancer, self.courier),
            )
            self.balancer.tracker.epoch = term.epoch
        return self._term_state

    def _drains(self, round_input: RoundInput) -> tuple[Drain, ...]:
        return drains_of(cast(TermState, self._term_state), round_input)

    def _waiting(self) -> Mapping[str, Refusal]:
        return cast(TermState, self._term_state).decision.waiting

    def connected(self, now_s: float) -> list[Action]:
        """A broker is connected after none was. The silence until now says nothing about other leaders."""
        self.election.wait(now_s)
        return self._actions(now_s)

    def broker_joined(self, now_s: float) -> list[Action]:
        """Any one broker is connected, and may have lost what it retained."""
        self.replica.broker_joined(now_s)
        return self._actions(now_s)

    def tick(self, now_s: float, wall_s: float) -> list[Action]:
        # Our word that we are alive and what we hold goes out before any claim.
        self.replica.tick(now_s)
        self.election.tick(now_s, eligible=not (self.replica.error and self.replica.live_peers(now_s)))
        state = self.term_state(now_s)
        if state and not state.ready and state.is_warm(self.election.confirmed_s, now_s):
            state.begin_work(now_s)
            self._round_s = now_s
        if state and state.ready:
            state.roller.advance(now_s, wall_s)
        if now_s >= self._round_s and not self._jobs.waiting("round"):
            self._round_s = (
                max(self._round_s, now_s - self.settings.balancer.interval / 2) + self.settings.balancer.interval
            )
            self._start_round(state, now_s, wall_s)
        return self._actions(now_s)

    def receive(self, envelope: Envelope, now_s: float, wall_s: float) -> list[Action]:
        sender, message = envelope.sender, envelope.message
        match message:
            case _ if sender in self._removals.marks and self._holds_back(sender, message, now_s):
                pass
            case Stats():
                self._signs.receive_stats(sender, message)
                if self.receiver.receive_stats(sender, message, now_s):
                    self._receive_term(sender, Term(message.epoch, message.holder), now_s)
                    if (state := self.term_state(now_s)) and state.ready:
                        state.receive_journal(sender, message.journal, now_s)
            case Info():
                self.receiver.receive_info(sender, message, now_s)
            case Result():
                self._receive_term(sender, Term(message.epoch, message.holder), now_s)
                if (state := self.term_state(now_s)) and state.ready:
                    receive = state.roller.receive if message.step == "errand" else state.runner.receive_result
                    receive(sender, message, now_s)
            case HistoryPart():
                self._receive_history(sender, message)
            case Lease():
                if not message.claim:
                    self._signs.receive_lease(sender, message, holder_of(sender, message.boot))
                self.election.receive(sender, message, now_s)
            case Presence():
                self._signs.receive_presence(sender, message.ledger)
                self.replica.receive_presence(sender, message, now_s)
                self.election.witness(Term(message.ledger.epoch, message.ledger.writer), now_s)
            case Ledger():
                self._receive_ledger(message, now_s)
            case Request() if state := self.term_state(now_s):
                incoming = Incoming(
                    sender,
                    message,
                    partial(status_of, state, now_s, wall_s),
                    now_s,
                    wall_s,
                    self._removals,
                    self.archive,
                )
                state.requests.receive(incoming, ready=state.ready)
        return self._actions(now_s)

    def saved(self, error: str, now_s: float) -> list[Action]:
        """The ledger is stored, or `error` says why not."""
        self.replica.saved(error)
        return self._actions(now_s)

    def job_done(self, job: Job, result: object, now_s: float) -> list[Action]:
        """A job has given its result, or raised the exception that stands in its place."""
        self._jobs.done(job, result, now_s)
        return self._actions(now_s)

    def notified(self, sent: Notify, error: str, now_s: float) -> list[Action]:
        """An endpoint has taken a notification, or `error` says why not."""
        self.courier.delivered(sent, error, now_s)
        return self._actions(now_s)

    def etcd_answered(self, call: AskEtcd, grant: EtcdGrant | None, now_s: float) -> list[Action]:
        if isinstance(self.election, EtcdElection):
            self.election.answered(call, grant, now_s)
        return self._actions(now_s)

    def _holds_back(self, node: str, message: Message, now_s: float) -> bool:
        state = self.term_state(now_s)
        return self._removals.holds_back(node, message, now_s, leading=state is not None and state.ready)

    def _follow_ledger(self, now_s: float) -> None:
        """New settings, or a node fewer, call for a new round."""
        if self.balancer.follow_ledger() | self._removals.follow_ledger(now_s):
            self.courier.settings = self.settings
            self._round_s = -math.inf

    def _actions(self, now_s: float) -> list[Action]:
        self._follow_ledger(now_s)
        if (state := self.term_state(now_s)) and state.ready:
            state.watch_orders(now_s)
            state.roller.heed_doubts()
            state.runner.advance(now_s)
            self.courier.advance(now_s)
            self.replica.write(state.term, now_s)
            self.election.announce(max(log_of(self.balancer.writer.ledger).terms, default=Version()), now_s)
            state.requests.advance(now_s)
        return self._out.take()

    def _receive_term(self, node: str, term: Term, now_s: float) -> None:
        """An agent follows this term."""
        if term.epoch <= self.election.highest_epoch and not self.election.is_rival(term):
            return
        if self.election.term(now_s):
            if now_s < self._believed_s.get(node, -math.inf) + DEPOSE_EVERY_LEASES * self.settings.leader.lease:
                self.balancer.reports.doubt(node, f"it follows another leader, of epoch {term.epoch}")
                return
            self._believed_s[node] = now_s
        self.election.witness(term._replace(epoch=min(term.epoch, self.election.highest_epoch + MAX_EPOCH_JUMP)), now_s)

    def _receive_ledger(self, ledger: Ledger, now_s: float) -> None:
        self.election.witness(Term(ledger.version.epoch, ledger.version.writer), now_s)
        self._signs.receive_ledger(ledger.version)
        known = self.balancer.writer.ledger.flights
        if self.replica.receive_ledger(ledger, now_s):
            self.balancer.reports.expect(migration for key, migration in ledger.flights.items() if key not in known)

    def _receive_history(self, node: str, part: HistoryPart) -> None:
        report = self.balancer.reports.latest.get(node)
        series = part.series
        is_its_own = report and (series.id in report.guests or series.id == f"node:{node}")
        if is_its_own and self._jobs.waiting("backfill") < MAX_BACKFILLS:
            self._jobs.start("backfill", partial(self.balancer.history.backfill, series))

    def _start_round(self, state: TermState | None, now_s: float, wall_s: float) -> None:
        self.receiver.forget_silent(now_s)
        self._removals.forget_candidates(now_s)
        self._believed_s = {node: at_s for node, at_s in self._believed_s.items() if node in self.receiver.agents}
        if state is None or not state.ready:
            round_input = self.balancer.round_input(now_s, wall_s)
            self._outside.watch(round_input.snapshot, now_s, wall_s, leading=False)
            self._jobs.start("round", partial(self.balancer.remember, round_input))
            return
        state.watch_twins(now_s)
        note_undated(self.balancer.writer, now_s)
        self.balancer.tracker.settle(now_s)
        expire(self.balancer.writer, now_s, wall_s, self._out)
        self._outside.watch(self.balancer.round_input(now_s, wall_s).snapshot, now_s, wall_s, leading=True)
        round_input = self.balancer.round_input(now_s, wall_s)
        settings = self.settings
        learned = state.entries_taken.total()

        def act(decision: Decision | Exception, at_s: float) -> None:
            if isinstance(decision, Exception) or self.term_state(at_s) is not state or self.settings is not settings:
                return
            state.round_input, state.decision = round_input, decision
            # A decision is void if a journal has since told of a migration that it did not reckon with.
            if not self.replica.error and state.entries_taken.total() == learned:
                migrations = self.balancer.act(round_input, decision, at_s)
                for migration in migrations:
                    state.runner.begin(migration, self.replica.write(state.term, at_s), at_s)
            then = (at_s, wall_s + at_s - now_s)
            state.teller.on_round(partial(status_of, state, *then), *then)

        self._jobs.start("round", partial(self.balancer.decide_aloud, round_input), act)
