"""What each node is expected to cost, with and without a guest, over a set of weighted moments."""

from collections.abc import Sequence

import numpy as np

from crsd.model.cluster import Guest
from crsd.model.units import GIB
from crsd.scheduler.history import NODE_PREFIX, Figures, History
from crsd.scheduler.options import Indices
from crsd.scheduler.usage import UsageModel
from crsd.settings.schema import Steady

RECENT_S, WEEK_MOMENTS = 1800, 48
NOW_WEIGHT, RECENT_WEIGHT, WEEK_WEIGHT = 0.125, 0.125, 0.75
MARGINS = (0.08, 0.06)
STEEP, STEEPER = 1.0, 8.0
STATIC_LEVEL = 0.6
"""Configured sizes are overcommitted on purpose, so nodes count as large enough to hold them at this mean share."""


class Outlook:
    """Arrays are [node or guest, moment, resource], in cores and GiB. Moment 0 is the present."""

    def __init__(self, usage: UsageModel, history: History, settings: Steady) -> None:
        self.nodes = tuple(name for name in usage.online() if usage.nodes[name].maxcpu and usage.nodes[name].maxmem)
        self.place = {name: index for index, name in enumerate(self.nodes)}
        guests = [g for g in usage.guests.values() if g.state == "running" and g.node in self.place]
        guests.sort(key=lambda guest: guest.sid)
        self.row = {guest.sid: index for index, guest in enumerate(guests)}
        self.where = np.array([self.place[guest.node] for guest in guests], np.intp)
        nodes = [usage.nodes[name] for name in self.nodes]
        size = _figures([(node.maxcpu, node.maxmem) for node in nodes])
        reserve = _figures([(0, node.reserve) for node in nodes])
        used = _figures([usage.use(name) for name in self.nodes])
        weights = _figures([usage.weight(guest, guest.node) for guest in guests])
        now = np.vstack([weights, used - self._by_node(weights)])
        if usage.usage == "static":
            size *= np.maximum(1, used.sum(axis=0) / size.sum(axis=0).clip(1e-9) / STATIC_LEVEL)
            history = History()
        figures, self.chances = _moments(now, history, [*self.row, *(NODE_PREFIX + name for name in self.nodes)])
        self.demand = figures[: len(guests)]
        self.size = size[:, None]
        self.shares: Figures = (figures[len(guests) :] + self._by_node(self.demand) + reserve[:, None]) / self.size
        self.lines = np.array([settings.cpu_high, settings.memory_high], np.float32)
        self.knees = self.lines - np.array(MARGINS, np.float32)
        mean_size = size.sum(axis=0).clip(1e-9) / max(len(nodes), 1)
        typical = (self.chances @ self.demand.sum(axis=0) / mean_size).mean() / max(len(guests), 1)
        self.worth = (1 / mean_size / max(typical, 1e-6)).astype(np.float32)
        """[resource] What a core and a GiB are in average guests."""
        level = float((self.chances @ self.shares).mean()) if nodes else 0.0
        self._even = 0.25 / min(max(level, 0.05), 0.5)
        self._scale = self.size * self.worth * self.chances[:, None]
        self._costs = self._cost(self.shares)

    def of(self, units: Sequence[Sequence[Guest]]) -> Figures:
        """The demand of each of these groups of guests."""
        demand = self.demand[[self.row[unit[0].sid] for unit in units]]
        for index, unit in enumerate(units):
            for guest in unit[1:]:
                demand[index] += self.demand[self.row[guest.sid]]
        return demand

    def change(self, nodes: Indices, demand: Figures) -> Figures:
        """How the expected cost of each node changes if it takes on the demand beside it."""
        after = self._cost(self.shares[nodes] + demand / self.size[nodes])
        change: Figures = np.einsum("imr,imr->i", after - self._costs[nodes], self._scale[nodes])
        return change

    def least_change(self, demand: Figures) -> Figures:
        """[demand, node] A lower bound of `change` for every pair, in one matrix product: the cost is convex."""
        over = np.maximum(self.shares - self.knees, 0)
        slopes = (2 * self._even * self.shares + STEEP * (over > 0) + 2 * STEEPER * over) * self._scale / self.size
        flat = demand.reshape(len(demand), -1)
        squares = np.einsum("imr,m->ir", demand * demand, self.chances) @ (self._even * self.worth / self.size[:, 0]).T
        bound: Figures = flat @ slopes.reshape(len(self.nodes), -1).T + squares
        return bound

    def _cost(self, shares: Figures) -> Figures:
        over = np.maximum(shares - self.knees, 0)
        cost: Figures = self._even * shares * shares + over * (STEEP + STEEPER * over)
        return cost

    def _by_node(self, figures: Figures) -> Figures:
        sums = np.zeros((len(self.nodes), *figures.shape[1:]), np.float32)
        order = np.argsort(self.where, kind="stable")
        nodes, starts = np.unique(self.where[order], return_index=True)
        if len(nodes):
            sums[nodes] = np.add.reduceat(figures[order], starts)
        return sums


def _figures(uses: Sequence[tuple[float, float]]) -> Figures:
    return np.asarray(np.array(uses, float).reshape(-1, 2) / [1, GIB], np.float32)


def _moments(now: Figures, history: History, ids: list[str]) -> tuple[Figures, Figures]:
    past = history.past(ids, RECENT_S, WEEK_MOMENTS)
    parts = ((now.T[None], NOW_WEIGHT), (past.recent, RECENT_WEIGHT), (past.week, WEEK_WEIGHT))
    chances = np.concatenate([np.full(len(part), weight / max(len(part), 1), np.float32) for part, weight in parts])
    figures = np.ascontiguousarray(np.concatenate([part for part, _ in parts]).transpose(2, 0, 1))
    figures = np.where(np.isnan(figures), now[:, None], figures)
    figures[:, :, 1] = (np.maximum(figures[:, :, 1], now[:, None, 1]) + now[:, None, 1]) / 2
    return figures, chances / chances.sum()
