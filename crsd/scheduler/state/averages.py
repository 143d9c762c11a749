"""The running means from which the history is written."""

import numpy as np
from numpy.typing import NDArray

from crsd.scheduler.state.ring import Ring

SMOOTHING = 0.9
SETTLED_ROUNDS = 24
ROUND_S = 10
"""What is left of a value's noise after one round, and the rounds after which nothing is. A round that takes longer
than ROUND_S counts as several."""


class SlotMean:
    """The mean of the stats in the slot that is open."""

    def __init__(self) -> None:
        self.sums = np.zeros((2, 0))
        self.counts = np.zeros((2, 0))

    def widen(self, columns: int) -> None:
        more = ((0, 0), (0, columns - self.sums.shape[1]))
        self.sums = np.pad(self.sums, more)
        self.counts = np.pad(self.counts, more)

    def add(self, stats: NDArray[np.float64], times: int) -> None:
        known = ~np.isnan(stats)
        self.sums[:, : stats.shape[1]] += np.where(known, stats, 0) * times
        self.counts[:, : stats.shape[1]] += known * times

    def close(self, ring: Ring, time_s: float) -> None:
        if self.counts.any():
            means = self.sums / np.where(self.counts, self.counts, np.nan)
            ring.write_slot(int(time_s // ring.step_s), means)
            self.sums[:] = self.counts[:] = 0


class CpuNoise:
    """A moving mean of each column's CPU. A value stands for all rounds since the last one that differed."""

    def __init__(self) -> None:
        self._newest = np.zeros(0)
        self.noise = np.zeros(0)
        self._unchanged_rounds = np.zeros(0)

    def update(self, cpu: NDArray[np.float64], rounds: float) -> None:
        if more := len(cpu) - len(self._newest):
            self._newest = np.pad(self._newest, (0, more), constant_values=np.nan)
            self.noise = np.pad(self.noise, (0, more))
            self._unchanged_rounds = np.pad(self._unchanged_rounds, (0, more))
        step = cpu - self._newest
        self._unchanged_rounds += rounds
        self.noise = (self.noise + step) * SMOOTHING ** np.where(step == 0, rounds, self._unchanged_rounds)
        self.noise[np.isnan(step) | (self._unchanged_rounds >= SETTLED_ROUNDS)] = 0
        self._unchanged_rounds[step != 0], self._newest = 0, cpu
