"""The agent process: the agent's state machine, with a driver on threads beside it."""

import asyncio
import random
from collections.abc import Iterable
from functools import partial

from prometheus_client import Metric

from crsd.actions import Action, Migrate, RunErrand, SendHistory, SwitchBroker
from crsd.agent.journal import Journal
from crsd.agent.machine import Agent
from crsd.daemon.metrics.agent import agent_metrics
from crsd.daemon.metrics.common import daemon_metrics
from crsd.daemon.shell import Daemon
from crsd.daemon.threads import aside
from crsd.drivers.base import Driver, DriverError
from crsd.drivers.choose import driver_name, open_driver
from crsd.drivers.upkeep.errands import run_errand
from crsd.drivers.upkeep.units import RootUnits
from crsd.model.hypervisor import Outcome
from crsd.model.words.text import count
from crsd.model.words.units import show_duration
from crsd.protocol.agent import HistoryPart
from crsd.protocol.topics import Envelope
from crsd.settings.schema import Settings
from crsd.transport.clock import now

HISTORY_GAP_S = 0.05
"""Between the messages of a recall, which keeps them well within a node's rate."""


class AgentDaemon(Daemon):
    machine: Agent

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, "agent", settings.agent.listen)
        self.driver = open_driver(settings)
        self.units = RootUnits()
        journal = self.store.load_document(Journal)
        self.machine = Agent(settings, journal, random.SystemRandom(), now(), driver_name(settings))
        self._next_driver: Driver | None = None

    def start(self) -> None:
        self.add_link(self.settings.mqtt.brokers, self.topics.for_agent(self.settings.node))
        self.spawn(self._keep_sampling())

    def tick(self) -> list[Action]:
        return self.machine.tick(now())

    async def finish(self) -> None:
        for entry in self.machine.journal.running:
            self.log.info("migration goes on without the agent", id=entry.migration.id, sid=entry.migration.sid)
        if not self.machine.journal.running:
            await asyncio.wait([aside(self.driver.close)], timeout=1)

    def reconfigure(self, settings: Settings) -> None:
        if settings.agent != self.settings.agent:
            self._next_driver = open_driver(settings)
        self.settings = settings
        self.machine.reconfigure(settings)

    def perform(self, action: Action) -> None:
        match action:
            case Migrate():
                self.spawn(self._migrate(action))
            case RunErrand():
                self.spawn(self._run_errand(action))
            case SendHistory():
                self.spawn(self._recall())
            case SwitchBroker():
                self.links[0].switch()

    async def _keep_sampling(self) -> None:
        while True:
            if self._next_driver and not self.machine.journal.running:
                old = self.driver
                self.driver = self._next_driver
                self._next_driver = None
                aside(old.close)
            began_s = now()
            interval_s = self.settings.agent.interval
            sampling = aside(self.driver.sample)
            # A call that hangs is waited for, not repeated, so that threads cannot pile up.
            while not (await asyncio.wait([sampling], timeout=max(2 * interval_s, 2)))[0]:
                self._not_sampled(f"it takes more than {show_duration(max(2 * interval_s, 2))} to answer")
            if error := sampling.exception():
                self._not_sampled(self._explain(error))
            else:
                self.handle(partial(self.machine.sampled, sampling.result(), began_s))
            await asyncio.sleep(max(began_s + interval_s - now(), interval_s / 10))

    def _not_sampled(self, why: str) -> None:
        self.handle(lambda: self.machine.not_sampled(why, now()))

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, DriverError):
            return str(error)
        self.report_bug(error)
        return f"the driver failed with {type(error).__name__}"

    async def _migrate(self, order: Migrate) -> None:
        """See a migration to its end. If the driver loses track of it, it is never started again, only asked about."""
        call = self.driver.recover if order.recover else self.driver.migrate
        outcome = None
        said = ""
        while outcome is None:
            try:
                outcome = await aside(partial(call, order.migration))
            except Exception as error:
                why = self._explain(error)
                if call == self.driver.recover and not isinstance(error, DriverError):
                    outcome = Outcome("unknown", why)
                elif why != said:
                    self.log.warning("waiting to learn how a migration ended", id=order.migration.id, why=why)
                call, said = self.driver.recover, why
                await asyncio.sleep(self.settings.agent.interval)
        self.handle(partial(self.machine.finished, order.migration.id, outcome, now()))

    async def _run_errand(self, errand: RunErrand) -> None:
        try:
            survey, error = await aside(partial(run_errand, errand, self.driver, self.units))
        except Exception as bug:
            survey, error = None, self._explain(bug)
        self.handle(partial(self.machine.surveyed, survey, error, now()))

    async def _recall(self) -> None:
        try:
            history = await aside(self.driver.history)
            while series := await aside(lambda: next(history, None)):
                self.publish(Envelope(self.settings.node, HistoryPart(series=series)))
                await asyncio.sleep(HISTORY_GAP_S)
        except DriverError as error:
            self.log.warning("the hypervisor's history cannot be read", why=str(error))

    def health_errors(self) -> list[str]:
        return super().health_errors() + [why for why in (self.machine.error, self.machine.storage_error) if why]

    def summary(self) -> str:
        guests = self.machine.sample.guests if self.machine.sample else ()
        return f"reporting {count(len(guests), 'guest')}; {count(len(self.machine.journal.running), 'migration')}"

    def metrics(self) -> Iterable[Metric]:
        return [*daemon_metrics(self, self.machine.storage_error), *agent_metrics(self.machine, now())]
