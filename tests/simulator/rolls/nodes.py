"""The ground truth of a roll: updates and reboots, Ceph, and HA's maintenance. Errands run the product's own code."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from crsd.actions import RunErrand
from crsd.drivers.base import DriverError
from crsd.drivers.upkeep.errands import run_errand
from crsd.model.survey import Errand, Survey, UpdateRun
from crsd.protocol.roll import UpdateEnd
from tests.simulator.world.hypervisors import NO_ANSWER
from tests.simulator.world.whole import World


@dataclass(slots=True)
class Update:
    """One run. Its node is out from its start until `back_s`."""

    node: str
    roll: str
    by_command: bool
    began_s: float
    back_s: float
    end: UpdateEnd


class Odds:
    """How likely each thing is. A sabotage sets those that put its safeguard to the test."""

    command = ceph = hasty_command = 0.5
    slow_update = 0.15
    long_recovery = 0.4
    failing_updates = 0.3
    interruption = 0.3
    other_orders = 0.4
    brief = 0.7


class Upkeep:
    def __init__(self, world: World) -> None:
        self.world = world
        rng = world.rng
        self.has_ceph, self.has_ha = rng.random() < Odds.ceph, rng.random() < 0.5
        self.failure_rate = 0.5 if rng.random() < Odds.failing_updates else 0
        self.updates: list[Update] = []
        self.roll = ""
        """The last that the operator has ordered."""
        self.noout = False
        self.recovered_s = 0.0
        self.maintenance = dict.fromkeys(world.agents, "off")
        self.records = dict.fromkeys(world.agents, UpdateRun())
        self.on_update: list[Callable[[Update], object]] = []
        self._brokers = {broker: rng.choice([*world.agents, ""]) for broker in world.network.brokers}
        world.run_errand = self._run_errand

    def out(self) -> list[Update]:
        return [update for update in self.updates if self.world.timeline.now_s < update.back_s]

    def guests_on(self, node: str) -> list[str]:
        hypervisors = self.world.hypervisors
        arriving = [sid for sid, transfer in hypervisors.moving.items() if transfer.target == node]
        return [guest.sid for guest in hypervisors.guests_on(node) if guest.state == "running"] + arriving

    def update(self, node: str, ended: Callable[[UpdateEnd], object], *, by_command: bool) -> None:
        """A command may end up to three intervals before its node goes down."""
        rng, timeline = self.world.rng, self.world.timeline
        end: UpdateEnd = rng.choice(("failed", "unknown")) if rng.random() < self.failure_rate else "done"
        upgraded_s = timeline.now_s + rng.uniform(*((90, 180) if rng.random() < Odds.slow_update else (1, 8)))
        is_hasty = by_command and end == "done" and rng.random() < Odds.hasty_command
        down_s = upgraded_s + (rng.uniform(0.3, 0.95) * self.world.timing.silence_s if is_hasty else 0)
        back_s = down_s + (rng.uniform(3, 40) if end != "failed" and rng.random() < 0.8 else 0)
        update = Update(node, self.roll, by_command, timeline.now_s, back_s, end)
        timeline.happened(f"update by {'command' if by_command else 'unit'}", f"of {node}, {end} by {back_s:.3f}")
        for listener in self.on_update:
            listener(update)
        self.updates.append(update)
        if back_s > down_s:
            timeline.at(down_s, self._reboot, node, back_s)
        timeline.at(upgraded_s if is_hasty else back_s, ended, end)

    def _reboot(self, node: str, back_s: float) -> None:
        world = self.world
        leader = world.witness.leader
        world.timeline.happened("reboot of the leader" if leader and leader.node == node else "reboot", node)
        for seat in (seat for seat in world.seats if seat.node == node):
            world.crash(seat, back_s)
        for broker in (broker for broker, host in self._brokers.items() if host == node):
            world.timeline.happened("reboot of a broker", broker.name)
            broker.crash(back_s, forget=world.rng.random() < 0.7)
        if self.has_ceph and world.rng.random() < Odds.long_recovery:
            self.recovered_s = back_s + world.rng.uniform(30, 180)

    def _run_errand(self, node: str, action: RunErrand) -> tuple[Survey | None, str]:
        machine: Any = _Machine(self, node)
        return run_errand(action, machine, machine)


class _Machine:
    """One node's driver and root units. Unlike the shipped unit, it does not look for guests itself."""

    def __init__(self, upkeep: Upkeep, node: str) -> None:
        self._upkeep, self._node, self._timeline = upkeep, node, upkeep.world.timeline

    def survey(self, *, thorough: bool) -> Survey:
        upkeep, now_s = self._upkeep, self._timeline.now_s
        if now_s < upkeep.world.hypervisors.down_until_s[self._node]:
            raise DriverError(NO_ANSWER)
        return Survey(
            guests=tuple(upkeep.guests_on(self._node)),
            recoveries=("Ceph is recovering",) if now_s < upkeep.recovered_s else (),
            maintenance=upkeep.maintenance[self._node] if upkeep.has_ha else "",
            noout=upkeep.noout if upkeep.has_ceph else None,
            has_osds=upkeep.has_ceph and thorough,
        )

    def is_allowed(self, unit: str) -> bool:
        return True

    def is_going_down(self) -> bool:
        return False

    def latest_update(self) -> UpdateRun:
        return self._upkeep.records[self._node]

    def request(self, unit: str, errand: Errand) -> None:
        upkeep, node = self._upkeep, self._node
        self._timeline.happened(errand, node)
        if errand == "update":
            mark = f"run{len(upkeep.updates)}"
            upkeep.records[node] = UpdateRun(mark, "running")
            upkeep.update(node, lambda end: upkeep.records.update({node: UpdateRun(mark, end)}), by_command=False)
        elif errand == "enter-maintenance":
            upkeep.maintenance[node] = "entering"
            self._timeline.after(upkeep.world.rng.uniform(0, 10), self._entered)
        elif errand == "leave-maintenance":
            upkeep.maintenance[node] = "off"
        else:
            upkeep.noout = errand == "set-noout"

    def _entered(self) -> None:
        if self._upkeep.maintenance[self._node] == "entering":
            self._upkeep.maintenance[self._node] = "on"
