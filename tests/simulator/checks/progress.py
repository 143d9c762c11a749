"""Once the faults stop, crsd must get back to work by itself. The operator only takes back pauses and drains."""

import math
from dataclasses import replace

from crsd.model.cluster import Guest
from crsd.model.words.units import GIB
from crsd.protocol.ledger import Ledger
from tests.simulator.world.whole import World

PATIENCE_S = 1200.0
"""Longer than any wait that the settings or the protocol impose."""
_PROBES = ("vm:probe1", "vm:probe2", "vm:probe3")


class Calm:
    """Sets a task that can surely be done: small new guests overload one node, or are on a node to be drained."""

    def __init__(self, world: World) -> None:
        self._world, hypervisors = world, world.hypervisors
        self._node = world.rng.choice(list(hypervisors.nodes))
        self._by_drain = world.setup.settings.limits.moves_per_hour < 100 or world.rng.random() < 0.25
        self._inherited = set(world.witness.attempts)
        world.timeline.happened("calm", f"{self._node} is {'to be drained' if self._by_drain else 'overloaded'}")
        hypervisors.failure_rate = hypervisors.misreport_rate = 0
        hypervisors.doomed.clear()
        for sid, guest in hypervisors.guests.items():
            hypervisors.guests[sid] = replace(guest, cpu=0.0, mem=GIB)
        for sid in _PROBES:
            hypervisors.arrive(Guest(sid, self._node, 8, GIB, 0.0 if self._by_drain else 5.3, GIB))
        # No single machine is needed where there is a second.
        if len(world.network.brokers) > 1 and world.rng.random() < 0.3:
            broker = world.rng.choice(world.network.brokers)
            world.timeline.happened("broker stays down", broker.name)
            broker.crash(math.inf, forget=True)
        if len(world.candidates) > 1 and world.witness.leader and world.rng.random() < 0.1:
            world.timeline.happened("leader stays down", world.witness.leader.identity)
            world.crash(world.witness.leader, math.inf)

    def lacking(self) -> str:
        """What has yet to happen; nothing once all is well. Gives the orders that are still needed."""
        world = self._world
        ledger = world.witness.ledger
        if ledger is None:
            return "no leader has begun to work"
        self._give_orders(ledger)
        if all(world.hypervisors.guests[sid].node == self._node for sid in _PROBES):
            return f"no guest has left {self._node}"
        if open_migrations := sorted(self._inherited & ledger.flights.keys()):
            return f"the ledger still waits for {open_migrations}"
        if timed := [key for key, given in ledger.given.items() if given.until_s is not None]:
            return f"{timed} has not ended by itself"
        for seat in world.candidates:
            stored = isinstance(seat.disk.document, Ledger) and seat.disk.document.version == ledger.version
            if seat.down_until_s < math.inf and not stored:
                return f"{seat.identity} has not stored the newest ledger"
        return ""

    def _give_orders(self, ledger: Ledger) -> None:
        operator, wanted = self._world.operator, {self._node} if self._by_drain else set()
        if not operator.is_idle:
            return
        if ledger.paused and not ("" in ledger.given and ledger.given[""].until_s):
            operator.ask("resume")
        if unwanted := ledger.draining.keys() - wanted:
            operator.ask("undrain", nodes=tuple(sorted(unwanted)))
        if wanted - ledger.draining.keys():
            operator.ask("drain", nodes=(self._node,))
