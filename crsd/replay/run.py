"""One replay: the leader's balancer gets reports from the simulated cluster, and its migrations are carried out."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from crsd.files.scenario import Scenario
from crsd.model.words.doubts import warn
from crsd.replay.leader import ReplayLeader
from crsd.replay.overloads import OverloadLog, Spell
from crsd.replay.score import Score, ScoreMeter
from crsd.replay.world import ReplayWorld, Transfer
from crsd.scheduler.state.index import ClusterIndex
from crsd.settings.schema import Settings

PROGRESS_STEPS = 500


@dataclass(frozen=True, slots=True)
class Replay:
    """What happened in one replay."""

    score: Score
    moves: tuple[Transfer, ...]
    nodes: tuple[str, ...]
    peaks: NDArray[np.float32]
    """[point, node, resource] The highest share in each of equal parts of the replay."""
    overloads: tuple[Spell, ...] = ()
    """Empty with no balancer."""


def replay(scenario: Scenario, settings: Settings | None, progress: Callable[[float], None] | None = None) -> Replay:
    """Replay a scenario under these settings, or with no balancer. `progress` is told the share that is done."""
    for warning in ClusterIndex(scenario.cluster, settings).rulebook.warnings if settings else ():
        warn(warning)
    world = ReplayWorld(scenario)
    duration_s = scenario.duration_s
    meter = ScoreMeter(len(world.names), duration_s)
    log = OverloadLog(scenario.cluster, world.names)
    leader = ReplayLeader(settings, world, scenario.start_s) if settings else None
    moves = list[Transfer]()
    running = dict[str, Transfer]()
    shares, tell_s = world.shares(), 0.0
    while True:
        end_s, id = min(((one.time + one.duration, id) for id, one in running.items()), default=(np.inf, ""))
        now_s = min(end_s, world.next_change_s, leader.next_s if leader else np.inf)
        if now_s >= duration_s:
            break
        if progress and now_s >= tell_s:
            progress(now_s / duration_s)
            tell_s = now_s + duration_s / PROGRESS_STEPS
        if leader is None or now_s == world.next_change_s:
            world.advance()
        elif now_s == end_s:
            world.finish(running[id])
            leader.ended(id, running.pop(id), now_s)
        elif started := leader.tick():
            running |= started
            moves += started.values()
        else:
            continue
        meter.add(shares, now_s)
        log.add(shares, now_s, leader.balancer.last_step if leader else None)
        shares = world.shares()
    meter.add(shares, duration_s)
    log.add(shares, duration_s, leader.balancer.last_step if leader else None)
    return Replay(meter.score(moves), tuple(moves), world.names, meter.peaks, log.spells())
