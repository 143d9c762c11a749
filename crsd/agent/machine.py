"""The agent's state machine: reports its node, follows the leader, and carries out each command at most once.

A migration starts only on a `commit` that brings back a token which this process made a moment ago, from the
highest term that it knows, and only if the journal entry is stored while that token lasts.
"""

import random
from collections import Counter
from dataclasses import replace

from crsd.actions import Action, Migrate, Outbox, Save, SendHistory, SwitchBroker
from crsd.agent.admission import Admission
from crsd.agent.departures import Token, Tokens, departure_objection
from crsd.agent.errands import Errands, fitted_survey
from crsd.agent.journal import Journal
from crsd.agent.reporter import Reporter
from crsd.model.hypervisor import MigrationSpec, Outcome, Sample
from crsd.model.moves import Reason, Refusal
from crsd.model.survey import Survey
from crsd.protocol.agent import Command, CommandStep, Entry, Result
from crsd.protocol.base import MAX_DETAIL, Term, holder_of
from crsd.protocol.ledger import Lease, Version
from crsd.protocol.timing import Timing, nonce
from crsd.protocol.topics import Envelope
from crsd.settings.schema import Settings

RECALL_EVERY_S = 3600.0


class Agent:
    """Each method takes an event and the monotonic time, and gives the actions that follow. Call `tick` first."""

    def __init__(self, settings: Settings, journal: Journal, rng: random.Random, now_s: float, driver: str) -> None:
        self.settings = settings
        self.journal = journal
        self.sample: Sample | None = None
        self.sampled_s = now_s
        self.error = "no sample yet"
        self.storage_error = ""
        self.leader_seen_s: float | None = None
        self.outcomes = Counter[str]()
        self.refusals = Counter[str]()
        self._out = Outbox(settings.node)
        self._reporter = Reporter(settings, nonce(rng), driver, self._out)
        self._admission = Admission(journal.holds, now_s)
        self._stored = journal
        self._tokens = Tokens(rng)
        self._errands = Errands(rng)
        self._starting: tuple[Entry, Token] | None = None
        self._started_s: dict[str, float] = {}
        self._patient_since_s = self._saved_s = now_s
        self._recall_s = now_s
        for entry in journal.running:
            self._out.log("info", "asking how a migration ended", id=entry.migration.id, sid=entry.migration.sid)
            self._out.add(Migrate(entry.migration, recover=True))

    def reconfigure(self, settings: Settings) -> None:
        self.settings = settings
        self._reporter.reconfigure(settings)

    def connected(self, now_s: float) -> list[Action]:
        self._patient_since_s = now_s
        self._reporter.repeat_info()
        return []

    def broker_joined(self, now_s: float) -> list[Action]:
        """A broker is connected, and may have lost what it retained."""
        self._reporter.publish_info()
        return self._out.take()

    def tick(self, now_s: float) -> list[Action]:
        if now_s > self._patient_since_s + self.settings.leader.lease:
            self._patient_since_s = now_s
            self._out.add(SwitchBroker())
        if self.storage_error and now_s > self._saved_s + self.settings.leader.lease:
            self._out.add(Save(self.journal))
        return self._out.take()

    def sampled(self, sample: Sample, began_s: float) -> list[Action]:
        """The driver has measured the node, beginning at this time."""
        try:
            sample = self._reporter.report(sample, began_s, self.journal)
        except ValueError as error:
            return self.not_sampled(f"the hypervisor's stats cannot be reported: {error}", began_s)
        if self.error:
            self._out.log("info", "hypervisor answers", guests=len(sample.guests))
        self.sample = sample
        self.sampled_s = began_s
        self.error = ""
        self._admission.lapse(sample, began_s)
        return self._actions()

    def not_sampled(self, error: str, now_s: float) -> list[Action]:
        """The driver has failed, or is overdue."""
        if error != self.error:
            self._out.log("warning", "waiting for the hypervisor", why=error[:MAX_DETAIL])
        self.error = error
        self._reporter.report_error(error, now_s, self.journal)
        return self._actions()

    def receive(self, envelope: Envelope, now_s: float, wall_s: float) -> list[Action]:
        message = envelope.message
        if isinstance(message, Lease) and not message.claim:
            self._patient_since_s = now_s
            holder = holder_of(envelope.sender, message.boot)
            self.journal = self.journal.with_order(message.order or Version(message.epoch, 0, holder))
            if self._follow(Term(message.epoch, holder)):
                self.leader_seen_s = now_s
        elif isinstance(message, Command) and envelope.to == (self.settings.node,):
            if self._follow(Term(message.epoch, holder_of(envelope.sender, message.boot))):
                self._obey(message, now_s, wall_s)
            else:
                self._refuse(message, Refusal(Reason.EPOCH, f"epoch {self.journal.epoch} has another leader"))
        return self._actions()

    def saved(self, error: str, now_s: float) -> list[Action]:
        """The journal is stored, or `error` says why not. No migration starts without its entry stored."""
        if error != self.storage_error:
            self._out.log("error" if error else "info", f"journal {'not ' if error else ''}stored", why=error)
        self.storage_error = error
        self._saved_s = now_s
        if self._starting is None:
            return self._actions()
        entry, token = self._starting
        self._starting = None
        migration = entry.migration
        node = self.settings.node
        if error:
            refused = Outcome("refused", f"{node} cannot write its journal: {error}", Reason.STORAGE)
            return self.finished(migration.id, refused, now_s)
        # A write can take any time, and the leader may have been deposed meanwhile.
        if now_s >= token.void_s:
            refused = Outcome("refused", f"{node} took longer to write its journal than a token lasts", Reason.TOKEN)
            return self.finished(migration.id, refused, now_s)
        self._started_s[migration.id] = now_s
        self._out.add(Migrate(migration))
        self._out.log("info", "migration started", id=migration.id, sid=migration.sid, target=migration.target)
        self._answer("commit", migration.id, entry=entry)
        return self._actions()

    def finished(self, migration_id: str, outcome: Outcome, now_s: float) -> list[Action]:
        """The driver has returned from a `Migrate`."""
        outcome = replace(outcome, detail=outcome.detail[:MAX_DETAIL])
        started_s = self._started_s.pop(migration_id, None)
        update = {"outcome": outcome, "duration_s": None if started_s is None else now_s - started_s}
        entry = self.journal.entries[migration_id].model_copy(update=update)
        self.journal = self.journal.with_entry(entry)
        self.outcomes[outcome.result] += 1
        fields = {"id": migration_id, "sid": entry.migration.sid, "target": entry.migration.target}
        self._out.log(
            "info" if outcome.result == "succeeded" else "warning",
            f"migration {outcome.result}",
            **fields,
            why=outcome.detail,
        )
        self._answer("commit", migration_id, entry=entry)
        return self._actions()

    def surveyed(self, survey: Survey | None, error: str, now_s: float) -> list[Action]:
        """A `RunErrand` has ended. `error` says what went wrong with the errand, or why there is no survey."""
        token, took_s = self._errands.end(now_s)
        command = token.command
        if command.errand != "survey":
            self._out.log("warning" if error else "info", "errand", errand=command.errand, why=error)
        result = Result(
            step="errand",
            id=command.id,
            epoch=self.journal.epoch,
            holder=self.journal.holder,
            refusal=Refusal(Reason.HYPERVISOR, error[:MAX_DETAIL]) if error else None,
            token=token.secret,
            survey=survey and fitted_survey(survey, list(self._admission.reservations)),
            took_s=took_s,
        )
        self._out.publish(result)
        return self._actions()

    def _actions(self) -> list[Action]:
        """This event's actions, after a `Save` if it has changed what must be remembered."""
        if self._admission.reservations != self.journal.holds:
            self.journal = self.journal.model_copy(update={"holds": self._admission.reservations})
        if self.journal is not self._stored:
            self._stored = self.journal
            self._out.add(Save(self.journal))
        return self._out.take()

    def _follow(self, term: Term) -> bool:
        """Whether this is the highest term known, which from now on it may be."""
        if term.epoch > self.journal.epoch:
            self.journal = self.journal.model_copy(update={"epoch": term.epoch, "holder": term.holder})
            self._tokens.void_all()
            self._errands.void_token()
            self._out.log("info", "following a leader", epoch=term.epoch, leader=term.holder.rpartition("#")[0])
        return term == (self.journal.epoch, self.journal.holder)

    def _obey(self, command: Command, now_s: float, wall_s: float) -> None:
        if entry := self.journal.entries.get(command.id):
            self._answer(command.step, command.id, entry=entry)
            return
        match command.step:
            case "admit":
                self._admit(command, now_s)
            case "hold":
                self._admission.reserve(command, now_s)
            case "prepare":
                self._prepare(command, now_s)
            case "commit":
                self._commit(command, now_s, wall_s)
            case "release":
                self._tokens.void(command.id)
                self._admission.release(command.id, self.sample.arriving if self.sample else {})
                self._answer("release", command.id, refusal=Refusal(Reason.TOKEN, "it was never started"))
            case "recall" if now_s >= self._recall_s:
                self._recall_s = now_s + RECALL_EVERY_S
                self._out.add(SendHistory())
            case "errand" if errand := self._errands.begin(command, now_s):
                self._out.add(errand)

    def _fresh_sample(self, now_s: float) -> Sample | Refusal:
        node = self.settings.node
        if self.storage_error:
            return Refusal(Reason.STORAGE, f"{node} cannot write its journal: {self.storage_error}")
        if self.sample is None or self.error or now_s > self.sampled_s + Timing.of(self.settings).silence_s:
            return Refusal(Reason.NODE_UNAVAILABLE, f"{node} has no fresh stats")
        if self.sample.obstacle:
            return Refusal(Reason.NODE_UNAVAILABLE, f"{node}: {self.sample.obstacle}")
        return self.sample

    def _admit(self, command: Command, now_s: float) -> None:
        sample = self._fresh_sample(now_s)
        configured = self.settings.nodes.get(self.settings.node)
        reserve = (configured.reserve if configured else 0) if command.reserve is None else command.reserve
        if isinstance(sample, Refusal):
            self._refuse(command, sample)
        elif refusal := self._admission.objection(command, sample, reserve):
            self._refuse(command, refusal)
        else:
            self._admission.reserve(command, now_s)
            self._answer("admit", command.id)

    def _departure_objection(self, prepare: Command, now_s: float) -> Refusal | None:
        sample = self._fresh_sample(now_s)
        if isinstance(sample, Refusal):
            return sample
        return departure_objection(prepare, sample, self.journal, self.settings)

    def _prepare(self, command: Command, now_s: float) -> None:
        if refusal := self._tokens.objection(now_s) or self._departure_objection(command, now_s):
            self._refuse(command, refusal)
        else:
            self._answer("prepare", command.id, token=self._tokens.issue(command, now_s).secret)

    def _commit(self, command: Command, now_s: float, wall_s: float) -> None:
        token = self._tokens.redeem(command, now_s)
        if token is None:
            self._refuse(command, Refusal(Reason.TOKEN, "the commit came too late for its token"))
        elif refusal := self._departure_objection(prepared := token.command, now_s):
            self._refuse(command, refusal)
        else:
            migration = MigrationSpec(command.id, prepared.sid, prepared.target, prepared.state, wall_s, prepared.risks)
            entry = Entry(migration=migration, epoch=command.epoch)
            self._starting = entry, token
            self.journal = self.journal.with_entry(entry)

    def _refuse(self, command: Command, refusal: Refusal) -> None:
        refusal = replace(refusal, detail=refusal.detail[:MAX_DETAIL])
        self.refusals[refusal.reason] += 1
        self._out.log("warning", "command refused", step=command.step, id=command.id, why=str(refusal))
        self._answer(command.step, command.id, refusal=refusal)

    def _answer(
        self,
        step: CommandStep,
        key: str,
        *,
        refusal: Refusal | None = None,
        token: str | None = None,
        entry: Entry | None = None,
    ) -> None:
        epoch, holder = self.journal.epoch, self.journal.holder
        result = Result(step=step, id=key, epoch=epoch, holder=holder, refusal=refusal, token=token, entry=entry)
        self._out.publish(result)
