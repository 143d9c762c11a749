"""What a replay is judged by."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from crsd.model.words.units import GIB
from crsd.replay.world import Transfer
from crsd.scheduler.state.arrays import Floats
from crsd.scheduler.state.usage import imbalance_of

LINES = (0.8, 0.9)
"""Overload is measured from these shares whatever the configuration says, so that configurations can be compared."""
RETURN_S = 6 * 3600.0
CHART_POINTS = 2016


@dataclass(frozen=True, slots=True)
class Score:
    """The sums over one replay."""

    overload: float
    """Hours times percentage points above 80% CPU or 90% memory, summed over nodes."""
    out_of_memory_minutes: float
    imbalance: float
    """In percent, averaged over time."""
    migrations: int
    """Those that were started."""
    failed: int
    returns: int
    """Migrations to a node that the guest left less than six hours before."""
    moved_gib: float


class ScoreMeter:
    """Integrates the nodes' shares over time."""

    def __init__(self, nodes: int, duration_s: float) -> None:
        self._duration_s, self._since_s = duration_s, 0.0
        self._overload = self._out_of_memory_s = self._imbalance = 0.0
        self.peaks = np.zeros((CHART_POINTS, nodes, 2), np.float32)
        """[point, node, resource] The highest share in each of equal parts of the replay."""

    def add(self, shares: Floats, until_s: float) -> None:
        """These shares, [node, resource], have held since the last call."""
        if (span_s := until_s - self._since_s) > 0:
            self._overload += span_s * float(np.maximum(shares - LINES, 0).sum())
            self._out_of_memory_s += span_s * int((shares[:, 1] > 1).sum())
            self._imbalance += span_s * imbalance_of(shares.sum(axis=1).tolist())
            first, last = (time_s * CHART_POINTS / self._duration_s for time_s in (self._since_s, until_s))
            points = self.peaks[int(first) : int(np.ceil(last))]
            np.maximum(points, shares, out=points)
            self._since_s = until_s

    def score(self, transfers: Sequence[Transfer]) -> Score:
        """The score once the replay is over. A migration that has not ended by then neither fails nor returns."""
        ended = [transfer for transfer in transfers if transfer.time + transfer.duration <= self._duration_s]
        left_s = dict[tuple[str, str], float]()
        returns = 0
        for transfer in ended:
            if not transfer.fails:
                end_s = left_s[transfer.sid, transfer.source] = transfer.time + transfer.duration
                returns += end_s - left_s.get((transfer.sid, transfer.target), -np.inf) < RETURN_S
        return Score(
            overload=100 * self._overload / 3600,
            out_of_memory_minutes=self._out_of_memory_s / 60,
            imbalance=self._imbalance / self._duration_s,
            migrations=len(transfers),
            failed=sum(transfer.fails for transfer in ended),
            returns=returns,
            moved_gib=sum(transfer.size for transfer in transfers) / GIB,
        )
