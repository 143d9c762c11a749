"""TOPSIS as Proxmox VE uses it: four costs for each alternative, and a score from 0 to 1 that ranks them."""

import numpy as np

from crsd.scheduler.state.arrays import Floats

TIE = 1e-9
"""Scores, and imbalances in percent, that are this close are equal."""

_WEIGHTS = np.array([1, 2, 5, 10]) / 18
_ROUNDING = 1e-14
"""How far apart, relatively, rounding can put two costs that are equal. A generous bound."""


def fill_costs(costs: Floats, shares: Floats, squares: Floats, peak: Floats, added: Floats) -> None:
    """Write one resource's two costs, [2, row, node], of adding `added[row, node]` to each node's share in turn.

    Each row starts from a cluster whose shares have `squares[row]` as their sum of squares and `peak[row]` as
    their highest. A share only grows here, so the new peak is the old one or the node's own.
    """
    mean, highest = costs
    np.add(shares, added, out=highest)
    np.add(highest, shares, out=mean)
    mean *= added
    mean += squares[:, None]
    mean *= 1 / len(shares)
    np.sqrt(mean, out=mean)
    np.maximum(highest, peak[:, None], out=highest)
    costs += 1


class Ranking:
    """Scores for a set of alternatives, given each cost's sum of squares, minimum and maximum over all of them."""

    def __init__(self, squares: Floats, lowest: Floats, highest: Floats) -> None:
        self._scale = _WEIGHTS / np.sqrt(squares)
        self._lowest, self._highest = lowest, highest
        span = float(np.linalg.norm((highest - lowest) * self._scale))
        noise = _ROUNDING * float(np.linalg.norm(highest * self._scale))
        # A score is relative to the span. Where alternatives hardly differ, it would magnify rounding into a winner.
        self._all_equal = span <= noise
        self.tie = TIE if self._all_equal else max(TIE, noise / span)

    def scores(self, costs: Floats) -> Floats:
        """The score of each alternative in `costs[4, ...]`. It never rises with a cost."""
        to_best, to_worst = np.zeros((2, *costs.shape[1:]))
        if self._all_equal:
            return np.zeros(costs.shape[1:])
        for cost, scale, lowest, highest in zip(costs, self._scale, self._lowest, self._highest, strict=True):
            to_best += np.square((cost - lowest) * scale)
            to_worst += np.square((highest - cost) * scale)
        to_best = np.sqrt(to_best)
        to_worst = np.sqrt(to_worst)
        scores: Floats = to_worst / (to_best + to_worst)
        return scores
