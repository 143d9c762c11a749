"""The move that leaves the lowest imbalance."""

import math

import numpy as np

from crsd.scheduler.policies.proxmox.alternatives import Alternatives, Choice, of_others
from crsd.scheduler.policies.proxmox.topsis import TIE
from crsd.scheduler.state.arrays import Floats, Indices

_CANCELLED = 1e-6
"""A sum of squares that falls below this part of its former self has lost too many digits to settle a tie."""
_SLACK = 1e-12
"""Taken off a bound, relatively, so that rounding cannot lift it above a true value."""


class Imbalances:
    """The imbalance after any one move, in constant time, from the sum of loads and of their squared deviations."""

    def __init__(self, alternatives: Alternatives) -> None:
        self._cpu = alternatives.cpu
        self._mem = alternatives.mem
        self._source = alternatives.options.source
        self._loads = (self._cpu.shares + self._mem.shares) / 2
        self._count = len(self._loads)
        total = math.fsum(self._loads)
        self._mean = total / self._count
        self._deviations = self._loads - self._mean
        # By unit, for the cluster without it:
        self._left = (self._cpu.left + self._mem.left) / 2
        self._taken = self._loads[self._source] - self._left
        self._total = of_others(np.add, self._loads)[self._source] + self._left
        self._squares = of_others(np.add, self._deviations**2)[self._source] + (self._left - self._mean) ** 2

    def after(self, units: Indices) -> Floats:
        """[unit, node] The imbalance in percent once each of these units has gone to each other node."""
        added = (self._cpu.added(units) + self._mem.added(units)) / 2
        squares = self._squares_after(units, added, self._deviations)
        cancelled = squares < _CANCELLED * self._squares[units, None]
        if cancelled.any():
            # Only a move between the two nodes that hold nearly all the imbalance gets here, so these are few.
            rows, targets = np.nonzero(cancelled)
            loads = np.tile(self._loads, (len(rows), 1))
            each = np.arange(len(rows))
            loads[each, self._source[units[rows]]] = self._left[units[rows]]
            loads[each, targets] += added[rows, targets]
            squares[rows, targets] = loads.var(axis=1) * self._count
        return self._percent(squares, self._total[units, None] + added)

    def bounds(self) -> Floats:
        """[unit] No target gives a lower imbalance than this.

        It is that of a target which is as idle as the idlest node, and has whichever size suits the unit best.
        """
        everyone = slice(None)
        idlest = self._loads.min()
        ends = [part.added(everyone, np.sort(part.per_size)[[0, -1]]) for part in (self._cpu, self._mem)]
        least, most = ((ends[0] + ends[1]) / 2).T
        # With `rest` on the other nodes, the imbalance falls until the target's load is their sum of squares over
        # their sum, and rises from there.
        rest = self._total - idlest
        rest_squares = of_others(np.add, self._loads**2)[self._source] + self._left**2 - idlest**2
        ideal = np.divide(rest_squares, rest, out=np.zeros(len(rest)), where=rest > 0) - idlest
        added = np.clip(ideal, least, most)[:, None]
        squares = self._squares_after(everyone, added, idlest - self._mean)
        squares -= _SLACK * (self._squares[:, None] + added**2)
        return self._percent(squares, self._total[:, None] + added)[:, 0]

    def _squares_after(self, units: Indices | slice, added: Floats, deviations: Floats) -> Floats:
        shift = added - self._taken[units, None]
        squares: Floats = self._squares[units, None] + added * (2 * deviations + added) - shift * shift / self._count
        return squares

    def _percent(self, squares: Floats, total: Floats) -> Floats:
        spread = np.sqrt(np.maximum(squares, 0) * (1e4 * self._count / (self._count - 1)))
        percent: Floats = spread / np.maximum(total, np.finfo(float).tiny)
        return percent


def best_by_imbalance(alternatives: Alternatives) -> Choice | None:
    """The best move, even if it improves nothing; None if there is no alternative."""
    if len(alternatives.options.nodes) < 2 or not alternatives.options.units:
        return None
    imbalances = Imbalances(alternatives)
    return alternatives.first_best(imbalances.bounds(), imbalances.after, TIE)
