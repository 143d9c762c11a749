"""One seed's roll: a cluster with room for it, faults that wait for its steps, and the proof that it ends."""

import random
from collections.abc import Sequence
from dataclasses import replace

from crsd.protocol.roll import RollRequest
from tests.simulator.checks.common import Findings
from tests.simulator.faults.kinds import Fault
from tests.simulator.faults.storm import Storm
from tests.simulator.rolls import checks
from tests.simulator.rolls.nodes import Odds, Update, Upkeep
from tests.simulator.rolls.operator import RollOperator
from tests.simulator.world.setup import Setup, draw_setup
from tests.simulator.world.whole import World

PATIENCE_S = 4000.0


def draw_roll_setup(rng: random.Random) -> Setup:
    """Few nodes and small guests, of which some are stopped and tied to their nodes, and a longer storm."""
    setup = draw_setup(rng)
    while len(setup.nodes) > 3:
        setup = draw_setup(rng)
    ruled = {sid for rule in setup.rules for sid in rule.guests}
    kept = [guest for guest in setup.guests if guest.sid in ruled or rng.random() < 0.25] or [setup.guests[0]]
    guests = [replace(guest, mem=guest.maxmem // 2) for guest in kept]
    for number, guest in enumerate(guests):
        if guest.sid not in ruled and rng.random() < 0.1:
            guests[number] = replace(guest, state="stopped", blockers=("hostpci0",))
    rules = tuple(rule for rule in setup.rules if len(rule.nodes) != 1)
    return replace(setup, guests=tuple(guests), rules=rules, storm_s=rng.uniform(180, 300))


class Night(Storm):
    def __init__(self, world: World, only: Sequence[Fault]) -> None:
        super().__init__(world, only)
        self._upkeep = Upkeep(world)
        self._operator = RollOperator(self._upkeep)
        self._upkeep.on_update.append(self._updating)
        world.witness.on_start.append(lambda migration: self._judge(checks.at_migration(self._upkeep, migration)))
        world.witness.rolled.update(world.agents)
        world.hypervisors.failure_rate /= 4
        if self._rng.random() < 0.7:
            world.hypervisors.doomed.clear()
        self._seen = ""
        self._timeline.after(1, self._watch)

    def see_out(self) -> bool:
        """Once the faults have stopped, the operator takes back pauses and releases guests, and the roll must end.

        To save time, most seeds go no further than a second node's update, or a minute. True for the others.
        """
        is_brief = self._rng.random() < Odds.brief
        world, timeline = self._world, self._timeline
        world.hypervisors.failure_rate = world.hypervisors.misreport_rate = self._upkeep.failure_rate = 0
        world.hypervisors.doomed.clear()
        while not self._operator.is_done or self._upkeep.out():
            if timeline.now_s > world.setup.storm_s + PATIENCE_S:
                timeline.violated("progress", f"{PATIENCE_S:g} s after the last fault, {self._operator.last}")
                return False
            has_two = len({update.node for update in self._upkeep.updates}) > 1
            if is_brief and (has_two or timeline.now_s > world.setup.storm_s + 60):
                return False
            if (ledger := world.witness.ledger) and world.operator.is_idle:
                if ledger.paused and not self._upkeep.out():
                    world.operator.ask("resume")
                for sid in (sid for sid, log in ledger.guests.items() if log.parked):
                    world.operator.ask("retry", sid=sid)
            timeline.run_until(timeline.now_s + 5)
        if timeline.tally["roll done"] and self._upkeep.roll == "roll1":
            self._judge(checks.at_the_end(self._upkeep))
        self._abort_any()
        return not is_brief

    def _abort_any(self) -> None:
        """A roll that was lost may turn up again."""
        world = self._world
        self._timeline.after(10, self._abort_any)
        roll = world.witness.ledger.roll if world.witness.ledger else None
        if roll and roll.is_open and self._operator.is_idle:
            self._operator.ask("abort_roll", roll=RollRequest(roll.id))

    def _order(self) -> None:
        """A pause or another drain holds a roll up, so they are rarer here."""
        if self._rng.random() < Odds.other_orders:
            super()._order()

    def _updating(self, update: Update) -> None:
        if any(other.node != update.node for other in self._upkeep.updates):
            self._timeline.happened("update after another node's")
        self._judge(checks.at_update(self._upkeep, update))

    def _watch(self) -> None:
        """Faults strike within the few seconds of the steps that matter most."""
        world, rng = self._world, self._rng
        if self._timeline.now_s + 10 >= world.setup.storm_s:
            return
        self._timeline.after(1, self._watch)
        roll = world.witness.ledger.roll if world.witness.ledger else None
        if roll is None or roll.step == self._seen:
            return
        self._seen = roll.step
        if roll.step in ("securing", "starting", "updating", "restoring") and rng.random() < 0.3:
            self._timeline.happened(f"fault while {roll.step}")
            victim = rng.choice((self._leader(), world.agents[roll.node.name]))
            self._timeline.after(rng.uniform(0, 8), self._strike, victim, None)
            self._awaited += rng.sample(("errand", "answer to errand", "ledger", "reply"), rng.choice((0, 1)))

    def _judge(self, findings: Findings) -> None:
        for name, detail in findings:
            self._timeline.violated(name, detail)
