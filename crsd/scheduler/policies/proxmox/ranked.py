"""The move with the highest TOPSIS score."""

import numpy as np

from crsd.scheduler.policies.proxmox.alternatives import Alternatives, Choice, of_others
from crsd.scheduler.policies.proxmox.topsis import Ranking, fill_costs
from crsd.scheduler.state.arrays import Floats, Indices

_SLACK = 1e-12
"""Added to a bound, so that rounding cannot put it below a true score."""


class _Costs:
    """The four costs of any one move, in constant time, from what the cluster is without each unit."""

    def __init__(self, alternatives: Alternatives) -> None:
        source = alternatives.options.source
        self._parts = (alternatives.cpu, alternatives.mem)
        self._squares = [of_others(np.add, part.shares**2)[source] + part.left**2 for part in self._parts]
        self._peaks = [np.maximum(of_others(np.maximum, part.shares)[source], part.left) for part in self._parts]

    def of(self, units: Indices | slice) -> Floats:
        """[cost, unit, node]"""
        added = [part.added(units) for part in self._parts]
        costs = np.empty((2, 2, *added[0].shape))
        for pair, part, squares, peak, more in zip(costs, self._parts, self._squares, self._peaks, added, strict=True):
            fill_costs(pair, part.shares, squares[units], peak[units], more)
        return costs.reshape(4, *added[0].shape)


def best_by_score(alternatives: Alternatives) -> Choice | None:
    """The best move, even if it improves nothing; None if there is no alternative."""
    options = alternatives.options
    if not options.units:
        return None
    costs = _Costs(alternatives)
    # The norms are sums over every alternative, so this pass cannot be cut short.
    lowest = np.empty((4, len(options.units)))
    highest = np.zeros(4)
    squares = np.zeros(4)
    for start in range(0, len(options.units), alternatives.block):
        units = slice(start, start + alternatives.block)
        block = costs.of(units)
        forbidden = ~options.allowed(units)
        np.copyto(block, np.inf, where=forbidden)
        block.min(axis=2, out=lowest[:, units])
        np.copyto(block, 0, where=forbidden)
        # Row by row, since BLAS would hand a longer product to threads that cost far more than they save.
        squares += np.vecdot(block, block).sum(axis=1)
        np.maximum(highest, block.max(axis=(1, 2)), out=highest)
    movable = lowest[0] < np.inf
    if not movable.any():
        return None
    ranking = Ranking(squares, lowest.min(axis=1), highest)
    # No target scores above one that would have the unit's lowest of each cost, which spares most of a second pass.
    bounds = np.full(len(movable), np.inf)
    bounds[movable] = -ranking.scores(lowest[:, movable]) - _SLACK
    return alternatives.first_best(bounds, lambda units: -ranking.scores(costs.of(units)), ranking.tie)
