"""The real agents and candidates on a perfect network in virtual time, for telling one story at a time."""

import random
from collections import deque
from dataclasses import replace

from crsd.actions import Job, LogLine, Migrate, Save
from crsd.agent.journal import Journal
from crsd.agent.machine import Agent
from crsd.client.request import PendingRequest
from crsd.leader.candidate import Leader
from crsd.model.cluster import Guest, Node
from crsd.model.hypervisor import Outcome, Sample
from crsd.model.words.units import GIB
from crsd.protocol.codec import decode, encode
from crsd.protocol.ledger import Ledger
from crsd.protocol.operator import Reply, Request
from crsd.protocol.topics import Envelope, Topics
from crsd.scheduler.state.history import History
from tests.support import settings

TOPICS = Topics("default")


def vm(number, node, gib=12, cpu=3.0, **facts):
    return Guest(f"vm:{number}", node, 4, gib * GIB, cpu, gib * GIB, **facts)


class Rig:
    """Nodes have 16 cores and 64 GiB. `lose` may drop any message, and `failing` guests never arrive."""

    def __init__(self, guests, nodes="abc", candidates="ab", step_s=1.0, **tables):
        self.tables = {"balancer": {"mode": "auto"}} | tables
        self.now, self.step_s, self.migration_s = 0.0, step_s, 15
        self.guests = {guest.sid: guest for guest in guests}
        self.nodes = {name: Node(name, 16, 64 * GIB) for name in nodes}
        self.failing, self.full_disks, self.runs = set(), set(), {}
        self.extras = {}
        """By node: further fields of its samples."""
        self.driver = "sim"
        self.lose = lambda envelope, listener: False
        self.disks, self.machines, self.migrating = {}, {}, {}
        self.started, self.log, self.replies = deque(maxlen=1000), deque(maxlen=1000), deque(maxlen=100)
        self._rng, self._wire = random.Random(1), deque()
        for name in (*nodes, *(f"leader-{node}" for node in candidates)):
            self.boot(name)

    def boot(self, name):
        own, disk = settings(node=name.removeprefix("leader-"), **self.tables), self.disks.get(name, b"{}")
        if name in self.nodes:
            self.machines[name] = Agent(own, Journal.model_validate_json(disk), self._rng, self.now, self.driver)
        else:
            self.machines[name] = Leader(own, Ledger.from_json(disk), History(), self._rng, self.now)

    def kill(self, name):
        del self.machines[name]

    @property
    def leader(self):
        leaders = [m for m in self.machines.values() if isinstance(m, Leader) and m.term_state(self.now)]
        assert len(leaders) <= 1
        return leaders[0] if leaders else None

    def status(self):
        return self.ask("status").status

    def logged(self, event):
        return [fields for _, said, fields in self.log if said == event]

    def where(self, sid):
        return self.guests[sid].node

    def on(self, node):
        return sorted(sid for sid, guest in self.guests.items() if guest.node == node)

    def run(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self._step()

    def until(self, condition, seconds=3600):
        end = self.now + seconds
        while not condition():
            assert self.now < end, list(self.log)[-10:]
            self._step()

    def ready(self):
        self.until(lambda: self.leader and self.leader.term_state(self.now).round_input)
        return self

    def ask(self, verb, **fields):
        call = PendingRequest(Request(id=f"s-{self._rng.getrandbits(32)}", verb=verb, **fields), 15, 60, self.now)
        while True:
            if request := call.due(self.now):
                self.send(Envelope("operator-ann", request))
            if not self.replies:
                self._step()
            while self.replies:
                if reply := call.receive(self.replies.popleft(), self.now):
                    return reply

    def send(self, envelope):
        self._wire.append(envelope)
        self._deliver()

    def _step(self):
        self.now += self.step_s
        for migration, (source, end_s) in list(self.migrating.items()):
            if self.now >= end_s:
                if migration.sid not in self.failing:
                    self.guests[migration.sid] = replace(self.guests[migration.sid], node=migration.target)
                if source in self.machines:
                    del self.migrating[migration]
                    outcome = Outcome("failed", "no route") if migration.sid in self.failing else Outcome("succeeded")
                    self._perform(source, self.machines[source].finished(migration.id, outcome, self.now))
        for name, machine in list(self.machines.items()):
            if isinstance(machine, Leader):
                self._perform(name, machine.tick(self.now, self.now))
            else:
                self._perform(name, machine.tick(self.now))
                if self.now % machine.settings.agent.interval == 0:
                    guests = tuple(guest for guest in self.guests.values() if guest.node == name)
                    runs = {guest.sid: self.runs.get(guest.sid, "1") for guest in guests}
                    sample = replace(Sample(self.nodes[name], guests, runs=runs), **self.extras.get(name, {}))
                    self._perform(name, machine.sampled(sample, self.now))
            self._deliver()

    def _perform(self, name, actions):
        machine = self.machines[name]
        for action in actions:
            match action:
                case Envelope():
                    self._wire.append(action)
                case Save() if name in self.full_disks:
                    self._perform(name, machine.saved("disk full", self.now))
                case Save():
                    self.disks[name] = encode(action.document)
                    self._perform(name, machine.saved("", self.now))
                case Migrate(recover=False):
                    self.started.append((self.now, action.migration.sid, action.migration.target))
                    self.migrating[action.migration] = (name, self.now + self.migration_s)
                case Job():
                    try:
                        result = action.run()
                    except ValueError as error:
                        result = error
                    self._perform(name, machine.job_done(action, result, self.now))
                case LogLine():
                    self.log.append((name, action.event, action.fields))

    def _deliver(self):
        while self._wire:
            sent = self._wire.popleft()
            envelope = decode(TOPICS, TOPICS.of(sent), encode(sent.message))
            if isinstance(envelope.message, Reply) and not self.lose(envelope, "operator-ann"):
                self.replies.append(envelope.message)
            for name, machine in list(self.machines.items()):
                if not self.lose(envelope, name):
                    self._perform(name, machine.receive(envelope, self.now, self.now))
