"""Sums the leader's rounds up, hour by hour."""

import math
import random

from crsd.leader.balancer import RoundInput
from crsd.model.moves import MeasuredLoad
from crsd.model.totals import HOUR_S, OVERLOAD_LINES, Overload, Totals, combined
from crsd.protocol.timing import SILENT_INTERVALS, nonce
from crsd.scheduler.state.leader_state import Decision


class TotalsMeter:
    """Only the leader measures, each under keys of its own, so the parts of an hour add up across a failover."""

    def __init__(self, rng: random.Random) -> None:
        self.latest: dict[str, Totals] = {}
        """By key: this hour so far, and the one before. It is replaced, never changed."""
        self._rng = rng
        self._key = ""
        self._round_s = -math.inf

    def add(self, round_input: RoundInput, decision: Decision, interval_s: float) -> None:
        """A round stands for the time since the last. If that was long ago, nobody here has watched in between."""
        seconds = round_input.now_s - self._round_s
        self._round_s = round_input.now_s
        if seconds > SILENT_INTERVALS * max(interval_s, 10.0):
            seconds = interval_s
        part = _totals(round_input, decision, seconds)
        if not (seconds > 0 and part.maxmem):
            return
        current = self.latest.get(self._key)
        if current and current.at == part.at:
            self.latest = self.latest | {self._key: combined(part.at, [current, part])}
        else:
            ended = {self._key: current} if current else {}
            self._key = nonce(self._rng)
            self.latest = ended | {self._key: part}


def _totals(round_input: RoundInput, decision: Decision, seconds: float) -> Totals:
    loads = {load.name: load.measured for load in decision.loads if load.measured and load.state != "offline"}
    nodes = [node for node in round_input.snapshot.cluster.nodes if node.name in loads]
    cpu = max(math.fsum(loads[node.name].cpu * node.maxcpu for node in nodes), 0.0)
    mem = max(math.fsum(loads[node.name].mem * node.maxmem for node in nodes), 0.0)
    overloads = {name: _overload(load, seconds) for name, load in loads.items()}
    return Totals(
        at=max(round_input.wall_s, 0.0) // HOUR_S * HOUR_S,
        seconds=seconds,
        cpu=cpu,
        cpu_peak=cpu,
        maxcpu=math.fsum(node.maxcpu for node in nodes),
        mem=mem,
        mem_peak=mem,
        maxmem=math.fsum(node.maxmem for node in nodes),
        imbalance=decision.imbalance,
        overloads={name: overload for name, overload in overloads.items() if overload.seconds or overload.score},
    )


def _overload(load: MeasuredLoad, seconds: float) -> Overload:
    excess = max(load.cpu - OVERLOAD_LINES[0], 0.0) + max(load.mem - OVERLOAD_LINES[1], 0.0)
    return Overload(seconds if load.overloaded else 0.0, 100 * excess * seconds / HOUR_S)
