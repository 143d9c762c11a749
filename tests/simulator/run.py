"""One seed, from the first start to the proof of progress."""

import random
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tests.simulator.checks.progress import PATIENCE_S, Calm
from tests.simulator.faults.kinds import Fault
from tests.simulator.faults.storm import Storm
from tests.simulator.rolls.night import Night, draw_roll_setup
from tests.simulator.world.setup import Setup, draw_setup
from tests.simulator.world.timeline import Timeline, Violation
from tests.simulator.world.whole import World


@dataclass(frozen=True, slots=True)
class Run:
    seed: int
    violations: tuple[Violation, ...]
    tally: Counter[str]
    """How often each thing happened, and each check was made."""
    virtual_s: float
    rolls: bool

    def failure(self) -> str:
        found = "".join(f"\n  {violation}" for violation in self.violations[:3])
        options = f"{'--rolls ' * self.rolls}--replay {self.seed}"
        return f"seed {self.seed} fails:{found}\n  replay it with: python -m tests.simulator {options}"


def run_seed(
    seed: int, trace: Callable[[str], object] | None = None, *, only: Sequence[Fault] = (), rolls: bool = False
) -> Run:
    """`only` names the kinds of fault, which the seed would otherwise pick."""
    rng, timeline = random.Random(seed), Timeline(trace)
    setup = draw_roll_setup(rng) if rolls else draw_setup(rng)
    _introduce(setup, timeline)
    try:
        _play(World(setup, timeline, rng), only, rolls=rolls)
    except Exception:
        timeline.violated("no exception", traceback.format_exc(limit=-6))
    return Run(seed, tuple(timeline.violations), timeline.tally, timeline.now_s, rolls)


def _introduce(setup: Setup, timeline: Timeline) -> None:
    settings = setup.settings
    timeline.happened(f"{settings.leader.election} election", f"of {', '.join(setup.candidates)}")
    timeline.happened("several brokers" if len(settings.mqtt.brokers) > 1 else "one broker")
    timeline.happened(f"{settings.balancer.policy} policy")
    if timeline.trace:
        timeline.say("world", f"lease {settings.leader.lease}, interval {settings.agent.interval}, {settings.limits}")
        for item in (*setup.rules, *(f"{guest.sid} on {guest.node}" for guest in setup.guests)):
            timeline.say("world", str(item))


def _play(world: World, only: Sequence[Fault], *, rolls: bool) -> None:
    timeline = world.timeline
    storm = (Night if rolls else Storm)(world, only)
    timeline.run_until(world.setup.storm_s)
    if isinstance(storm, Night) and not storm.see_out():
        return
    calm_s = timeline.now_s
    calm = Calm(world)
    while lacking := calm.lacking():
        if timeline.now_s > calm_s + PATIENCE_S:
            timeline.violated("progress", f"{PATIENCE_S:g} s after the last fault, {lacking}")
            return
        timeline.run_until(timeline.now_s + 2)
