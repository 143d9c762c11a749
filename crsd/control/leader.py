"""A leader candidate's state machine, which ties the election, the ledger and the balancer together.

Every candidate hears the reports and keeps the history and the ledger. The elected one first warms up: it waits until
the agents follow it and no live candidate has a newer ledger. Only then does it write, plan and command.
"""

import math
import random
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from crsd.control import status
from crsd.control.actions import Action, AskEtcd, EtcdGrant, Outbox, Think
from crsd.control.balancer import Balancer, Situation
from crsd.control.desk import Desk
from crsd.control.dispatcher import Dispatcher
from crsd.control.election import Election, EtcdElection, MqttElection
from crsd.control.replica import Replica
from crsd.control.reports import Reports
from crsd.control.thinker import Thinker
from crsd.control.timing import Timing, nonce
from crsd.model.moves import Reason, Refusal
from crsd.protocol.agent import MAX_REPORTED_ENTRIES, Info, Past, Result, Stats
from crsd.protocol.base import Term
from crsd.protocol.ledger import Lease, Ledger, Presence
from crsd.protocol.operator import Request, Status
from crsd.protocol.topics import Envelope
from crsd.scheduler.history import History
from crsd.scheduler.standing import Round
from crsd.settings.digest import shared_settings
from crsd.settings.schema import LEADER_PREFIX, Settings

SHORT_HISTORY_S = 86400.0
"""With less history than this, a leader asks the agents for their hypervisors' own."""
MAX_BACKFILLS = 2000
MAX_EPOCH_JUMP = 2**24
DEPOSE_EVERY_LEASES = 40
"""One agent's word deposes a leader only this often, so that a faulty agent cannot keep the cluster leaderless."""


@dataclass(slots=True)
class Office:
    """All that lasts for one term."""

    term: Term
    dispatcher: Dispatcher
    desk: Desk
    ready: bool = False
    journals_heard: set[str] = field(default_factory=set)
    entries_taken: Counter[str] = field(default_factory=Counter)
    situation: Situation | None = None
    decision: Round = field(default_factory=Round)


class Leader:
    """Each method takes an event and the monotonic time, and gives the actions that follow."""

    def __init__(self, settings: Settings, ledger: Ledger, history: History, rng: random.Random, now_s: float) -> None:
        self.identity = LEADER_PREFIX + settings.node
        self._rng, self._boot, self._out = rng, nonce(rng), Outbox(self.identity)
        timing = Timing.of(settings)
        self.balancer = Balancer(settings, history, rng, self._out)
        self.balancer.books.adopt(ledger, now_s)
        self.reports = Reports(self.balancer.fleet, timing.silence_s)
        self.replica = Replica(self.balancer.books, self._boot, timing, self._out)
        self.replica.settings = shared_settings(settings)
        kind = EtcdElection if settings.leader.election == "etcd" else MqttElection
        self.election: Election = kind(self._boot, timing, rng, self._out, now_s)
        self.election.witness(Term(ledger.version.epoch, ledger.version.writer), now_s)
        self._thinker = Thinker(self._out)
        self._office: Office | None = None
        self._round_s = now_s
        self._wants_past = history.span_s < SHORT_HISTORY_S
        self._believed_s: dict[str, float] = {}

    @property
    def settings(self) -> Settings:
        return self.balancer.settings

    def reconfigure(self, settings: Settings) -> None:
        """Take new settings. The names, the election and the lease must be as before."""
        self.balancer.reconfigure(settings)
        self.replica.settings, self.reports.silence_s = shared_settings(settings), Timing.of(settings).silence_s
        self._round_s = -math.inf

    def office(self, now_s: float) -> Office | None:
        """Our term's state, if we lead at this very moment."""
        term = self.election.term(now_s)
        if term is None:
            self._office = None
        elif self._office is None or self._office.term != term:
            dispatcher = Dispatcher(term, self._boot, self.balancer, self.replica, self._out)
            desk = Desk(term, self.balancer, self.replica, self._thinker, self._rng, self._out)
            self._office, self.balancer.epoch = Office(term, dispatcher, desk), term.epoch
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
        if now_s >= self._round_s and not self._thinker.waiting("round"):
            self._round_s = (
                max(self._round_s, now_s - self.settings.balancer.interval / 2) + self.settings.balancer.interval
            )
            self._start_round(office, now_s, wall_s)
        return self._actions(now_s)

    def receive(self, envelope: Envelope, now_s: float, wall_s: float) -> list[Action]:
        speaker, message = envelope.speaker, envelope.message
        match message:
            case Stats():
                if self.reports.hear_stats(speaker, message, now_s):
                    self._hear_term(speaker, Term(message.epoch, message.holder), now_s)
                    self._hear_journal(speaker, message, now_s)
            case Info():
                self.reports.hear_info(speaker, message, now_s)
            case Result():
                self._hear_term(speaker, Term(message.epoch, message.holder), now_s)
                if (office := self.office(now_s)) and office.ready:
                    office.dispatcher.hear_result(speaker, message, now_s)
            case Past():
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
                office.desk.hear(speaker, message, view, now_s, wall_s, ready=office.ready)
        return self._actions(now_s)

    def saved(self, trouble: str, now_s: float) -> list[Action]:
        """The ledger is stored, or `trouble` says why not."""
        self.replica.saved(trouble)
        return self._actions(now_s)

    def thought(self, think: Think, result: object, now_s: float) -> list[Action]:
        """A job has given its result, or raised the exception that stands in its place."""
        self._thinker.done(think, result, now_s)
        return self._actions(now_s)

    def etcd_answered(self, call: AskEtcd, grant: EtcdGrant | None, now_s: float) -> list[Action]:
        if isinstance(self.election, EtcdElection):
            self.election.answered(call, grant, now_s)
        return self._actions(now_s)

    def _actions(self, now_s: float) -> list[Action]:
        if (office := self.office(now_s)) and office.ready:
            office.dispatcher.advance(now_s)
            self.replica.write(office.term, now_s)
            office.desk.advance(now_s)
        return self._out.take()

    def _hear_term(self, node: str, term: Term, now_s: float) -> None:
        """An agent follows this term."""
        if term.epoch <= self.election.highest_epoch and not self.election.is_rival(term):
            return
        if self.election.term(now_s):
            if now_s < self._believed_s.get(node, -math.inf) + DEPOSE_EVERY_LEASES * self.settings.leader.lease:
                self.balancer.fleet.doubt(node, f"it follows another leader, of epoch {term.epoch}")
                return
            self._believed_s[node] = now_s
        self.election.witness(term._replace(epoch=min(term.epoch, self.election.highest_epoch + MAX_EPOCH_JUMP)), now_s)

    def _hear_ledger(self, ledger: Ledger, now_s: float) -> None:
        self.election.witness(Term(ledger.version.epoch, ledger.version.writer), now_s)
        known = self.balancer.books.ledger.flights
        if self.replica.hear_ledger(ledger, now_s):
            self.balancer.fleet.expect(flight for key, flight in ledger.flights.items() if key not in known)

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
                    office.dispatcher.recall(node)
        for entry in stats.journal:
            office.dispatcher.hear_entry(node, entry, now_s)

    def _hear_past(self, node: str, past: Past) -> None:
        view, series = self.balancer.fleet.views.get(node), past.series
        own = view and (series.id in view.guests or series.id == f"node:{node}")
        if own and self._thinker.waiting("backfill") < MAX_BACKFILLS:
            self._thinker.start("backfill", partial(self.balancer.history.backfill, series))

    def _follows(self, node: str, term: Term, now_s: float) -> bool:
        stats = self.reports.speakers[node].stats
        return stats is not None and (stats.epoch, stats.holder) == term and self.balancer.fleet.is_fresh(node, now_s)

    def _is_warm(self, office: Office, now_s: float) -> bool:
        timing, waited_s = Timing.of(self.settings), now_s - self.election.heard_since_s
        # Within two beats another candidate has shown its version, or has seen ours and sent its own.
        if waited_s < max(timing.interval_s, 2 * timing.beat_s) or self.replica.is_behind(now_s):
            return False
        return waited_s >= timing.silence_s or all(self._follows(n, office.term, now_s) for n in self.reports.speakers)

    def _begin_work(self, office: Office, now_s: float) -> None:
        office.ready, self._round_s = True, now_s
        for node, speaker in sorted(self.reports.speakers.items()):
            if speaker.stats:
                self._hear_journal(node, speaker.stats, now_s)
        self.replica.write(office.term, now_s, force=True)
        mode, nodes = self.settings.balancer.mode, len(office.journals_heard)
        self._out.note("info", "leading", epoch=office.term.epoch, mode=mode, nodes=nodes)

    def _start_round(self, office: Office | None, now_s: float, wall_s: float) -> None:
        self.reports.forget_silent(now_s)
        self._believed_s = {node: at_s for node, at_s in self._believed_s.items() if node in self.reports.speakers}
        if office is None or not office.ready:
            self._thinker.start("round", partial(self.balancer.remember, self.balancer.situation(now_s, wall_s)))
            return
        self.balancer.settle(now_s)
        situation, settings, learned = (
            self.balancer.situation(now_s, wall_s),
            self.settings,
            office.entries_taken.total(),
        )

        def act(decision: Round | Exception, at_s: float) -> None:
            if isinstance(decision, Exception) or self.office(at_s) is not office or self.settings is not settings:
                return
            office.situation, office.decision = situation, decision
            # A decision is void if a journal has since told of a migration that it did not reckon with.
            if not self.replica.trouble and office.entries_taken.total() == learned:
                flights = self.balancer.act(situation, decision, at_s)
                for flight in flights:
                    office.dispatcher.begin(flight, self.replica.write(office.term, at_s), at_s)

        self._thinker.start("round", partial(self.balancer.decide, situation), act)

    def status(self, office: Office, now_s: float, wall_s: float) -> Status:
        """What we see and do in this term."""
        balancer, decision, idle = self.balancer, office.decision, office.decision.idle
        situation, migrations = balancer.situation(now_s, wall_s), status.in_flight(balancer, now_s)
        if self.replica.trouble:
            idle = Refusal(Reason.STORAGE, f"the ledger cannot be stored: {self.replica.trouble}", "state_dir")
        elif office.situation is None:
            idle = Refusal(Reason.WARMING_UP, "newly elected, and still hearing the agents")
        return Status(
            cluster=self.settings.cluster,
            leader=self.settings.node,
            epoch=office.term.epoch,
            ready=office.situation is not None,
            mode=self.settings.balancer.mode,
            policy=self.settings.balancer.policy,
            paused=balancer.books.ledger.paused,
            imbalance=decision.imbalance,
            summary=status.summary(migrations, idle),
            idle=idle,
            nodes=decision.loads,
            headroom=dict(decision.headroom),
            migrations=migrations,
            advice=decision.advice,
            drains=status.drains(balancer, situation, office.situation, decision),
            resting=status.resting(situation),
            refusals=decision.refusals,
            broken_rules=decision.broken_rules,
            warnings=decision.warnings,
            agents=status.agents(balancer, self.reports, now_s),
            candidates=status.candidates(self.identity, self.replica, self.settings.leader.lease, now_s),
        )
