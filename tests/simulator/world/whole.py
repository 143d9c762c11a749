"""Everything that one run is made of."""

import random
from collections.abc import Callable

from crsd.actions import Action, RunErrand
from crsd.model.survey import Survey
from crsd.protocol.timing import Timing
from crsd.settings.schema import LEADER_PREFIX
from tests.simulator.checks.witness import Witness
from tests.simulator.world.daemons import AgentProcess, LeaderProcess
from tests.simulator.world.etcd import Etcd
from tests.simulator.world.hypervisors import Hypervisors
from tests.simulator.world.network import Network
from tests.simulator.world.operator import Operator
from tests.simulator.world.process import Process, Seat, Written
from tests.simulator.world.setup import Setup
from tests.simulator.world.timeline import Timeline


class World:
    run_errand: Callable[[str, RunErrand], tuple[Survey | None, str]]
    """Set in a seed that has a roll."""

    def __init__(self, setup: Setup, timeline: Timeline, rng: random.Random) -> None:
        self.setup, self.timeline, self.rng = setup, timeline, rng
        self.timing = Timing.of(setup.settings)
        self.hypervisors = Hypervisors(setup, timeline, rng)
        self.network = Network(setup.settings.cluster, len(setup.settings.mqtt.brokers), timeline, rng)
        self.etcd = Etcd(timeline)
        self.operator = Operator(self)
        self.witness = Witness(self)
        self.ambush: Callable[[Process, Action | Written], bool] = lambda process, action: False
        """Called before each action; true if a fault has just struck."""
        links = self.network.links
        self.agents = {name: Seat(name, name, AgentProcess, links()) for name in self.hypervisors.nodes}
        self.candidates = [Seat(LEADER_PREFIX + name, name, LeaderProcess, links()) for name in setup.candidates]
        self.seats = [*self.agents.values(), *self.candidates]
        for seat in self.seats:
            seat.wall_offset_s += rng.choice((0, 0, rng.uniform(-7200, 7200)))
            timeline.at(rng.uniform(0, 2), self._start, seat)

    def crash(self, seat: Seat, until_s: float) -> None:
        if seat.process:
            seat.process.kill()
        seat.down_until_s = max(seat.down_until_s, until_s)
        self.timeline.at(until_s, self._start, seat)

    def _start(self, seat: Seat) -> None:
        if seat.process is None and self.timeline.now_s >= seat.down_until_s:
            self.timeline.say(seat.identity, "starts")
            seat.process = seat.kind(self, seat)
            self.witness.started(seat.process)
