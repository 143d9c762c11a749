"""The CPU that the guests of today have wanted over the last week, and what a loss would make of its peak."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Self

import numpy as np

from crsd.files.scenario import Scenario, trace_ids
from crsd.model.series import COARSE_S, FINE_S, NODE_PREFIX
from crsd.scheduler.capacity.orphans import Orphans
from crsd.scheduler.state.arrays import Floats
from crsd.scheduler.state.assignment import Assignment
from crsd.scheduler.state.history import WEEK_S, History

_BLOCK = 1000
"""Ids whose load is in memory at once."""


class Recorded(NamedTuple):
    """CPU load at some moments, which are Unix times `step_s` apart or more."""

    times: Floats
    step_s: float
    cores: Callable[[Sequence[str]], Floats]
    """[moment, id] NaN where it is not known."""

    @classmethod
    def of_history(cls, history: History) -> Self:
        times = history.week_times()
        return cls(times, COARSE_S, lambda ids: history.moments(ids, len(times)).week[:, 0].astype(float))

    @classmethod
    def of_scenario(cls, scenario: Scenario) -> Self:
        """Its last week. Each row of the trace holds until the next."""
        trace = scenario.trace
        moments = np.arange(max(scenario.duration_s - WEEK_S, 0), scenario.duration_s, FINE_S, dtype=float)
        ids = trace_ids(scenario.cluster)
        by_id = trace.ids.argsort(kind="stable")
        rows_of = dict(zip(ids, np.split(by_id, trace.ids[by_id].searchsorted(range(1, len(ids)))), strict=True))

        def column(rows: np.ndarray) -> Floats:
            cores: Floats = np.append(np.nan, trace.stats[rows, 0])[trace.times[rows].searchsorted(moments, "right")]
            return cores

        return cls(scenario.start_s + moments, FINE_S, lambda own: np.column_stack([column(rows_of[id]) for id in own]))


class Peak(NamedTuple):
    """Cores, and the Unix time at which they were wanted; None for the present."""

    cores: float
    at_s: float | None


class CpuDemand:
    """Cores by moment, of which the last is the present. What is not known of a moment counts at its present use."""

    def __init__(self, assignment: Assignment, recorded: Recorded | None, tied: Collection[str]) -> None:
        """A loss takes the node's own use and that of its `tied` guests with it, so those are also kept one by one."""
        self._index = assignment.index
        now = self._present(assignment)
        self._times = recorded.times if recorded else np.zeros(0)
        self.span_s = len(self._times) * float(recorded.step_s) if recorded else 0.0
        self._total: Floats = np.zeros(len(self._times) + 1)
        self._parts: dict[str, Floats] = {}
        ids = list(now)
        for block in (ids[start : start + _BLOCK] for start in range(0, len(ids), _BLOCK)):
            present = np.array([[now[id] for id in block]])
            cores = np.vstack([recorded.cores(block), present]) if recorded else present
            cores = np.where(np.isnan(cores), present, cores)
            self._total += cores.sum(axis=1)
            kept = ((place, id) for place, id in enumerate(block) if id in tied or id.startswith(NODE_PREFIX))
            self._parts.update((id, cores[:, place].copy()) for place, id in kept)

    def _present(self, assignment: Assignment) -> dict[str, float]:
        now: dict[str, float] = {}
        for number, node in enumerate(self._index.nodes):
            if node.state != "offline":
                guests = {own.sid: own.cpu_used for own in assignment.guests_on(number) if own.state == "running"}
                now |= guests
                now[NODE_PREFIX + node.name] = float(assignment.cpu[number]) - sum(guests.values())
        return now

    def peak(self, orphans: Orphans | None = None) -> Peak:
        """The most that the whole cluster has wanted, or that the nodes left by this loss would have had to give."""
        cores = self._total
        if orphans:
            gone = [NODE_PREFIX + self._index.names[node] for node in orphans.lost] + [own.sid for own in orphans.tied]
            cores = cores - sum(self._parts[id] for id in gone)
        moment = len(cores) - 1 - int(cores[::-1].argmax())
        return Peak(max(float(cores[moment]), 0.0), float(self._times[moment]) if moment < len(self._times) else None)
