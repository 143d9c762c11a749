"""The two daemons' shells. Their ticks are coarser than the real ones, which only ever makes the machines late."""

from collections import deque
from typing import TYPE_CHECKING

from crsd.actions import Action, AskEtcd, EtcdGrant, Job, Migrate, RunErrand, SwitchBroker
from crsd.agent.journal import Journal
from crsd.agent.machine import Agent
from crsd.leader.candidate import Leader
from crsd.model.errors import InputError
from crsd.model.hypervisor import MigrationSpec, Outcome, Sample
from crsd.protocol.ledger import Ledger
from crsd.protocol.topics import Envelope
from crsd.scheduler.state.history import History
from tests.simulator.world.hypervisors import NO_ANSWER
from tests.simulator.world.network import Link
from tests.simulator.world.process import Process, Seat

if TYPE_CHECKING:
    from tests.simulator.world.whole import World


class AgentProcess(Process):
    def __init__(self, world: "World", seat: Seat) -> None:
        super().__init__(world, seat)
        self.filters = world.network.topics.for_agent(seat.node)
        self.measured_s = 0.0
        """The true time of the newest sample that the machine has been given."""
        self._machine = Agent(self.settings, Journal.model_validate_json(seat.disk.read()), self.rng, self.now_s, "sim")
        self._broker = world.rng.randrange(len(seat.links))
        seat.links[self._broker].attach(self)
        self.later(0, self._tick)
        self.later(world.rng.uniform(0.1, 3), self._measure)

    def connected(self, link: Link) -> None:
        self.world.witness.connected(self, link)
        self.post(lambda: self._machine.connected(self.now_s))
        self.post(lambda: self._machine.broker_joined(self.now_s))

    def reload(self) -> None:
        self._machine.reconfigure(self.settings)

    def _tick(self) -> list[Action]:
        self.later(self.settings.leader.lease / 3, self._tick)
        return self._machine.tick(self.now_s)

    def _measure(self) -> list[Action]:
        self.later(self.settings.agent.interval, self._measure)
        hypervisors, node = self.world.hypervisors, self.seat.node
        if self.timeline.now_s < hypervisors.down_until_s[node]:
            return self._machine.not_sampled(NO_ANSWER, self.now_s)
        took_s = self.rng.choice((0.05, 0.05, 0.3, 2))
        self.later(took_s, self._measured, hypervisors.sample(node), self.now_s, self.timeline.now_s)
        return []

    def _measured(self, sample: Sample, began_s: float, true_s: float) -> list[Action]:
        self.measured_s = true_s
        return self._machine.sampled(sample, began_s)

    def _receive(self, envelope: Envelope) -> list[Action]:
        return self._machine.receive(envelope, self.now_s, self.wall_s)

    def _saved(self, error: str) -> list[Action]:
        return self._machine.saved(error, self.now_s)

    def _carry_out(self, action: Action) -> None:
        links = self.seat.links
        if isinstance(action, Migrate):
            self._migrate(action.migration, recover=action.recover)
        elif isinstance(action, RunErrand):
            self.later(self.rng.choice((0.05, 0.05, 1)), self._run_errand, action)
        elif isinstance(action, SwitchBroker) and len(links) > 1:
            self.timeline.tally["agent switches broker"] += 1
            links[self._broker].attach(None)
            self._broker = (self._broker + 1) % len(links)
            links[self._broker].attach(self)

    def _run_errand(self, errand: RunErrand) -> list[Action]:
        return self._machine.surveyed(*self.world.run_errand(self.seat.node, errand), self.now_s)

    def _migrate(self, migration: MigrationSpec, *, recover: bool) -> None:
        def ended(outcome: Outcome) -> None:
            self.post(lambda: self._machine.finished(migration.id, outcome, self.now_s))

        hypervisors = self.world.hypervisors
        if recover:
            hypervisors.recover(migration, ended)
        elif refusal := hypervisors.objection(self.seat.node, migration):
            ended(refusal)
        else:
            self.world.witness.starting(self, migration)
            hypervisors.migrate(migration, ended)


class LeaderProcess(Process):
    def __init__(self, world: "World", seat: Seat) -> None:
        super().__init__(world, seat)
        topics = world.network.topics
        self.filters = (*topics.for_candidate(), topics.from_sender("node"), topics.from_sender("operator"))
        self.loaded = Ledger.from_json(seat.disk.read())
        damage = "" if seat.disk.document else seat.disk.damage
        self._machine = Leader(self.settings, self.loaded, History(), self.rng, self.now_s, damage)
        self._jobs: deque[Job] = deque()
        for link in seat.links:
            link.attach(self)
        self.later(world.rng.random(), self._tick)

    def connected(self, link: Link) -> None:
        if all(other is link or other.connected_s is None for other in self.seat.links):
            self.post(lambda: self._machine.connected(self.now_s))
        self.world.witness.connected(self, link)
        self.post(lambda: self._machine.broker_joined(self.now_s))

    def reload(self) -> None:
        self._machine.reconfigure(self.settings.model_copy())

    def _tick(self) -> list[Action]:
        self.later(self.settings.leader.lease / 9.9, self._tick)
        return self._machine.tick(self.now_s, self.wall_s)

    def _receive(self, envelope: Envelope) -> list[Action]:
        return self._machine.receive(envelope, self.now_s, self.wall_s)

    def _saved(self, error: str) -> list[Action]:
        return self._machine.saved(error, self.now_s)

    def _carry_out(self, action: Action) -> None:
        if isinstance(action, Job):
            self._jobs.append(action)
            self.later(self.rng.choice((0.01, 0.01, 0.01, 0.5, 4)), self._run_job)
        elif isinstance(action, AskEtcd):
            self.timeline.after(self._etcd_delay_s(), self._ask_etcd, action)

    def _run_job(self) -> list[Action]:
        job = self._jobs.popleft()
        try:
            result = job.run()
        except InputError as error:
            result = error
        return self._machine.job_done(job, result, self.now_s)

    def _etcd_delay_s(self) -> float:
        noisy = self.timeline.now_s < self.seat.links[0].up.noisy_until_s
        return self.rng.expovariate(0.3) if noisy else 0.003

    def _ask_etcd(self, call: AskEtcd) -> None:
        if self.timeline.now_s >= max(self.world.etcd.down_until_s, self.seat.etcd_cut_until_s):
            self.later(self._etcd_delay_s(), self._etcd_answered, call, self.world.etcd.serve(call))

    def _etcd_answered(self, call: AskEtcd, grant: EtcdGrant | None) -> list[Action]:
        return self._machine.etcd_answered(call, grant, self.now_s)
