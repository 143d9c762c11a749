"""A second machine with a node's name. It reports guests of its own, and no command reaches it."""

from typing import TYPE_CHECKING

from crsd.actions import Action
from crsd.agent.journal import Journal
from crsd.agent.machine import Agent
from crsd.model.cluster import Guest
from crsd.model.hypervisor import Sample
from crsd.model.words.units import GIB
from crsd.protocol.topics import Envelope

if TYPE_CHECKING:
    from tests.simulator.world.whole import World

TWINS_GUEST = "vm:of-a-twin"


class TwinMachine:
    """It shares its namesake's links, and at times misses a few reports."""

    def __init__(self, world: "World", node: str, until_s: float) -> None:
        self._world = world
        self._until_s = until_s
        self._links = world.agents[node].links
        settings = world.setup.settings.model_copy(update={"node": node})
        self._agent = Agent(settings, Journal(), world.rng, world.timeline.now_s, "sim")
        guest = Guest(f"{TWINS_GUEST}-{node}", node, 1, GIB, 0.0, GIB, blockers=("hostpci0",))
        self._sample = Sample(world.hypervisors.nodes[node], (guest,))
        self._report()

    def _report(self) -> None:
        timeline = self._world.timeline
        if timeline.now_s <= self._until_s:
            self._publish(self._agent.sampled(self._sample, timeline.now_s))
            timeline.after(self._world.timing.interval_s * self._world.rng.choice((1, 1, 1, 5)), self._report)

    def _publish(self, actions: list[Action]) -> None:
        for envelope in (action for action in actions if isinstance(action, Envelope)):
            packet = self._world.network.pack(envelope, self._world.timeline.now_s)
            self._world.witness.twin_said(envelope.message)
            for link in self._links:
                link.publish(packet)
