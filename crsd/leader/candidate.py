"""A leader candidate's state machine, which ties the election, the ledger and the balancer together.

Every candidate hears the reports and keeps the history and the ledger. The elected one first warms up: it waits until
the agents follow it and no live candidate has a newer ledger. Only then does it write, plan and command.
"""

import math
import random
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from crsd.actions import Action, AskEtcd, EtcdGrant, Job, Outbox
from crsd.leader.balancer import Balancer, RoundInput
from crsd.leader.cluster.receiver import ReportReceiver
from crsd.leader.election import Election, EtcdElection, MqttElection
from crsd.leader.jobs import Jobs
from crsd.leader.ledger.replica import Replica
from crsd.leader.migrations.runner import MigrationRunner
from crsd.leader.requests import status
from crsd.leader.requests.server import RequestServer
from crsd.model.moves import Reason, Refusal
from crsd.protocol.agent import MAX_REPORTED_ENTRIES, HistoryPart, Info, Result, Stats
from crsd.protocol.base import Term
from crsd.protocol.ledger import Lease, Ledger, Presence
from crsd.protocol.operator import Request, Status
from crsd.protocol.timing import Timing, nonce
from crsd.protocol.topics import Envelope
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import Decision
from crsd.settings.digest import shared_settings
from crsd.settings.schema import LEADER_PREFIX, Settings

SHORT_HISTORY_S = 86400.0
"""With less history than this, a leader asks the agents for their hypervisors' own."""
MAX_BACKFILLS = 2000
MAX_EPOCH_JUMP = 2**24
DEPOSE_EVERY_LEASES = 40
"""One agent's word deposes a leader only this often, so that a faulty agent cannot keep the cluster leaderless."""


@dataclass(slots=True)
class TermState:
    """All that lasts for one term."""

    term: Term
    runner: MigrationRunner
    requests: RequestServer
    ready: bool = False
    journals_heard: set[str] = field(default_factory=set)
    entries_taken: Counter[str] = field(default_factory=Counter)
    round_input: RoundInput | None = None
    decision: Decision = field(default_factory=Decision)


class Leader:
    """Each method takes an event and the monotonic time, and gives the actions that follow."""

    def __init__(self, settings: Settings, ledger: Ledger, history: History, rng: random.Random, now_s: float) -> None:
        self.identity = LEADER_PREFIX + settings.node
        self._rng = rng
        self._boot = nonce(rng)
        self._out = Outbox(self.identity)
        timing = Timing.of(settings)
        self.balancer = Balancer(settings, history, rng, self._out)
        self.balancer.writer.adopt(ledger, now_s)
        self.receiver = ReportReceiver(self.balancer.reports, timing.silence_s)
        self.replica = Replica(self.balancer.writer, self._boot, timing, self._out)
        self.replica.settings = shared_settings(settings)
        kind = EtcdElection if settings.leader.election == "etcd" else MqttElection
        self.election: Election = kind(self._boot, timing, rng, self._out, now_s)
        self.election.witness(Term(ledger.version.epoch, ledger.version.writer), now_s)
        self._jobs = Jobs(self._out)
        self._office: TermState | None = None
        self._round_s = now_s
        self._wants_past = history.span_s < SHORT_HISTORY_S
        self._believed_s: dict[str, float] = {}

    @property
    def settings(self) -> Settings:
        return self.balancer.settings

    def reconfigure(self, settings: Settings) -> None:
        """Take new settings. The names, the election and the lease must be as before."""
        self.balancer.reconfigure(settings)
        self.replica.settings = shared_settings(settings)
        self.receiver.silence_s = Timing.of(settings).silence_s
        self._round_s = -math.inf

    def office(self, now_s: float) -> TermState | None:
        """Our term's state, if we lead at this very moment."""
        term = self.election.term(now_s)
        if term is None:
            self._office = None
        elif self._office is None or self._office.term != term:
            runner = MigrationRunner(term, self._boot, self.balancer, self.replica, self._out)
            requests = RequestServer(term, self.balancer, self.replica, self._jobs, self._rng, self._out)
            self._office = TermState(term, runner, requests)
            self.balancer.epoch = term.epoch
        return self._office

    def connected(self, now_s: float) -> list[Action]:
        """A broker is connected after none was. The silence until now says nothing about other leaders."""
        self.election.wait(now_s)
        return self._actions(now_s)

    def tick(self, now_s: float, wall_s: float) -> list[Action]:
        # Our word that we are alive and what we hold goes out before any claim.
        self.replica.tick(now_s)
        self.election.tick(now_s, eligible=not (self.replica.trouble and self.replica.live_peers(now_s)))
        office = self.office(now_s)
        if office and not office.ready and self._is_warm(office, now_s):
            self._begin_work(office, now_s)
        if now_s >= self._round_s and not self._jobs.waiting("round"):
            self._round_s = (
                max(self._round_s, now_s - self.settings.balancer.interval / 2) + self.settings.balancer.interval
            )
            self._start_round(office, now_s, wall_s)
        return self._actions(now_s)

    def receive(self, envelope: Envelope, now_s: float, wall_s: float) -> list[Action]:
        speaker, message = envelope.speaker, envelope.message
        match message:
            case Stats():
                if self.receiver.hear_stats(speaker, message, now_s):
                    self._hear_term(speaker, Term(message.epoch, message.holder), now_s)
                    self._hear_journal(speaker, message, now_s)
            case Info():
                self.receiver.hear_info(speaker, message, now_s)
            case Result():
                self._hear_term(speaker, Term(message.epoch, message.holder), now_s)
                if (office := self.office(now_s)) and office.ready:
                    office.runner.hear_result(speaker, message, now_s)
            case HistoryPart():
                self._hear_past(speaker, message)
            case Lease():
                self.election.hear(speaker, message, now_s)
            case Presence():
                self.replica.hear_presence(speaker, message, now_s)
                self.election.witness(Term(message.ledger.epoch, message.ledger.writer), now_s)
            case Ledger():
                self._hear_ledger(message, now_s)
            case Request() if office := self.office(now_s):
                view = partial(self.status, office, now_s, wall_s)
                office.requests.hear(speaker, message, view, now_s, wall_s, ready=office.ready)
        return self._actions(now_s)

    def saved(self, trouble: str, now_s: float) -> list[Action]:
        """The ledger is stored, or `trouble` says why not."""
        self.replica.saved(trouble)
        return self._actions(now_s)

    def job_done(self, think: Job, result: object, now_s: float) -> list[Action]:
        """A job has given its result, or raised the exception that stands in its place."""
        self._jobs.done(think, result, now_s)
        return self._actions(now_s)

    def etcd_answered(self, call: AskEtcd, grant: EtcdGrant | None, now_s: float) -> list[Action]:
        if isinstance(self.election, EtcdElection):
            self.election.answered(call, grant, now_s)
        return self._actions(now_s)

    def _actions(self, now_s: float) -> list[Action]:
        if (office := self.office(now_s)) and office.ready:
            office.runner.advance(now_s)
            self.replica.write(office.term, now_s)
            office.requests.advance(now_s)
        return self._out.take()

    def _hear_term(self, node: str, term: Term, now_s: float) -> None:
        """An agent follows this term."""
        if term.epoch <= self.election.highest_epoch and not self.election.is_rival(term):
            return
        if self.election.term(now_s):
            if now_s < self._believed_s.get(node, -math.inf) + DEPOSE_EVERY_LEASES * self.settings.leader.lease:
                self.balancer.reports.doubt(node, f"it follows another leader, of epoch {term.epoch}")
                return
            self._believed_s[node] = now_s
        self.election.witness(term._replace(epoch=min(term.epoch, self.election.highest_epoch + MAX_EPOCH_JUMP)), now_s)

    def _hear_ledger(self, ledger: Ledger, now_s: float) -> None:
        self.election.witness(Term(ledger.version.epoch, ledger.version.writer), now_s)
        known = self.balancer.writer.ledger.flights
        if self.replica.hear_ledger(ledger, now_s):
            self.balancer.reports.expect(migration for key, migration in ledger.flights.items() if key not in known)

    def _hear_journal(self, node: str, stats: Stats, now_s: float) -> None:
        office = self.office(now_s)
        if office is None or not office.ready:
            return
        if node not in office.journals_heard:
            # One faulty agent must not be able to fill the ledger.
            if office.entries_taken[node] < MAX_REPORTED_ENTRIES:
                office.entries_taken[node] += self.balancer.hear_journal(node, stats.journal, now_s)
            # Once an agent follows us, no earlier leader can add to its journal.
            if self._follows(node, office.term, now_s):
                office.journals_heard.add(node)
                if self._wants_past:
                    office.runner.recall(node)
        for entry in stats.journal:
            office.runner.hear_entry(node, entry, now_s)

    def _hear_past(self, node: str, past: HistoryPart) -> None:
        view = self.balancer.reports.latest.get(node)
        series = past.series
        own = view and (series.id in view.guests or series.id == f"node:{node}")
        if own and self._jobs.waiting("backfill") < MAX_BACKFILLS:
            self._jobs.start("backfill", partial(self.balancer.history.backfill, series))

    def _follows(self, node: str, term: Term, now_s: float) -> bool:
        stats = self.receiver.speakers[node].stats
        return stats is not None and (stats.epoch, stats.holder) == term and self.balancer.reports.is_fresh(node, now_s)

    def _is_warm(self, office: TermState, now_s: float) -> bool:
        timing = Timing.of(self.settings)
        waited_s = now_s - self.election.heard_since_s
        # Within two beats another candidate has shown its version, or has seen ours and sent its own.
        if waited_s < max(timing.interval_s, 2 * timing.beat_s) or self.replica.is_behind(now_s):
            return False
        return waited_s >= timing.silence_s or all(self._follows(n, office.term, now_s) for n in self.receiver.speakers)

    def _begin_work(self, office: TermState, now_s: float) -> None:
        office.ready, self._round_s = True, now_s
        for node, speaker in sorted(self.receiver.speakers.items()):
            if speaker.stats:
                self._hear_journal(node, speaker.stats, now_s)
        self.replica.write(office.term, now_s, force=True)
        mode = self.settings.balancer.mode
        nodes = len(office.journals_heard)
        self._out.log("info", "leading", epoch=office.term.epoch, mode=mode, nodes=nodes)

    def _start_round(self, office: TermState | None, now_s: float, wall_s: float) -> None:
        self.receiver.forget_silent(now_s)
        self._believed_s = {node: at_s for node, at_s in self._believed_s.items() if node in self.receiver.speakers}
        if office is None or not office.ready:
            self._jobs.start("round", partial(self.balancer.remember, self.balancer.round_input(now_s, wall_s)))
            return
        self.balancer.settle(now_s)
        round_input = self.balancer.round_input(now_s, wall_s)
        settings = self.settings
        learned = office.entries_taken.total()

        def act(decision: Decision | Exception, at_s: float) -> None:
            if isinstance(decision, Exception) or self.office(at_s) is not office or self.settings is not settings:
                return
            office.round_input, office.decision = round_input, decision
            # A decision is void if a journal has since told of a migration that it did not reckon with.
            if not self.replica.trouble and office.entries_taken.total() == learned:
                flights = self.balancer.act(round_input, decision, at_s)
                for migration in flights:
                    office.runner.begin(migration, self.replica.write(office.term, at_s), at_s)

        self._jobs.start("round", partial(self.balancer.decide, round_input), act)

    def status(self, office: TermState, now_s: float, wall_s: float) -> Status:
        """What we see and do in this term."""
        balancer = self.balancer
        decision = office.decision
        idle = office.decision.idle
        round_input = balancer.round_input(now_s, wall_s)
        migrations = status.in_flight(balancer, now_s)
        if self.replica.trouble:
            idle = Refusal(Reason.STORAGE, f"the ledger cannot be stored: {self.replica.trouble}", "state_dir")
        elif office.round_input is None:
            idle = Refusal(Reason.WARMING_UP, "newly elected, and still hearing the agents")
        return Status(
            cluster=self.settings.cluster,
            leader=self.settings.node,
            epoch=office.term.epoch,
            ready=office.round_input is not None,
            mode=self.settings.balancer.mode,
            policy=self.settings.balancer.policy,
            paused=balancer.writer.ledger.paused,
            imbalance=decision.imbalance,
            summary=status.summary(migrations, idle),
            idle=idle,
            nodes=decision.loads,
            headroom=dict(decision.headroom),
            migrations=migrations,
            advice=decision.advice,
            drains=status.drains(balancer, round_input, office.round_input, decision),
            resting=status.resting(round_input),
            refusals=decision.refusals,
            broken_rules=decision.broken_rules,
            warnings=decision.warnings,
            agents=status.agents(balancer, self.receiver, now_s),
            candidates=status.candidates(self.identity, self.replica, self.settings.leader.lease, now_s),
        )
