"""Finds the most profitable move or swap off a node, without costing every pair of guest and target."""

from dataclasses import dataclass

import numpy as np

from crsd.model.moves import Work
from crsd.scheduler.policies.base import PolicyView
from crsd.scheduler.policies.steady.cost import CostModel
from crsd.scheduler.policies.steady.price import SWAP_SURCHARGE, prices
from crsd.scheduler.state.arrays import Flags, Indices, Reals

BATCH, BATCHES = 256, 4
"""Pairs are costed in batches, the most promising first, until no better one can remain."""
SWAP_UNITS, SWAP_PARTNERS = 4, 512
DIGITS = 4
"""Profits that agree to this many places are equal, so that rounding never picks the winner."""


@dataclass(frozen=True, slots=True)
class PricedMove:
    """A move that repays its price. Nodes are places in the cost model; `back` is the other unit of a swap."""

    sid: str
    source: int
    target: int
    work: Work
    gain: float
    price: float
    back: str = ""

    @property
    def profit(self) -> float:
        return round(self.gain - self.price, DIGITS)


class MoveSearch:
    """The moves that the gate admits for one kind of work, priced."""

    def __init__(self, view: PolicyView, cost_model: CostModel, work: Work, sources: Indices, eagerness: int) -> None:
        self._cost_model = cost_model
        self._work = work
        self._leader_state = view.leader_state
        self._eagerness = eagerness
        options = self._options = view.options(work)
        self._place = np.array([cost_model.place.get(name, -1) for name in options.nodes], np.intp)
        self._column = {place: column for column, place in enumerate(self._place.tolist())}
        self._home = self._place[options.source]
        self._units = np.flatnonzero(np.isin(self._home, sources, kind="table"))
        self._demand, self._price = self._demand_and_price(self._units)
        self._arriving = self._on_arrival(self._units, self._demand)
        self._source = self._home[self._units]
        self._relief = -cost_model.change(self._source, -self._demand)
        self._hopeful = np.zeros(0, bool)
        if len(self._units):
            self._hopeful = self._relief - self._price > cost_model.least_change_anywhere(self._arriving)

    def sources(self) -> list[int]:
        """The nodes off which a move may pay."""
        return sorted(set(self._source[self._hopeful].tolist()))

    def move(self, source: int, closed: Flags | None = None) -> PricedMove | None:
        """The best move off this node to one that is not closed, if any repays its price."""
        own = np.flatnonzero(self._hopeful & (self._source == source))
        if not len(own):
            return None
        open_ = self._place >= 0 if closed is None else (self._place >= 0) & ~closed[self._place]
        margin = self._relief[own] - self._price[own]
        bounds = margin[:, None] - self._cost_model.least_change(self._arriving[own])[:, self._place]
        pairs = np.flatnonzero((bounds > 0) & self._options.allowed(self._units[own]) & open_)
        bounds = bounds.ravel()[pairs].round(DIGITS)
        best = -1
        profit = 0.0
        for _ in range(BATCHES):
            if not len(batch := _largest(bounds, BATCH, above=profit)):
                break
            rows, columns = np.divmod(pairs[batch], len(self._place))
            profits = margin[rows] - self._cost_model.change(self._place[columns], self._arriving[own[rows]])
            if (top := float(profits.round(DIGITS).max())) > profit:
                best = int(pairs[batch[profits.round(DIGITS).argmax()]])
                profit = top
            bounds[batch] = 0
        if best < 0:
            return None
        row, column = divmod(best, len(self._place))
        sid = self._sid(self._units[own[row]])
        price = float(self._price[own[row]])
        return PricedMove(sid, source, int(self._place[column]), self._work, profit + price, price)

    def swap(self, source: int, closed: Flags, to_beat: float) -> PricedMove | None:
        """The best exchange of one of this node's weightiest units for one of a cooler node, if it beats a profit."""
        own = np.flatnonzero((self._source == source) & (self._relief - 2 * self._price > to_beat))
        if not len(own):
            return None
        options = self._options
        cost_model = self._cost_model
        column = self._column[source]
        others = (self._home >= 0) & (self._home != source) & ~closed[self._home]
        others &= options.masks[options.restriction, column] & (options.cores <= options.node_cores[column])
        partners = np.flatnonzero(others)
        coolness = -cost_model.least_change(self._demand[own].sum(axis=0, keepdims=True))[0, self._home[partners]]
        partners = partners[_largest(coolness, SWAP_PARTNERS)]
        demand, price = self._demand_and_price(partners)
        coming_back = self._on_arrival(partners, demand)
        best = None
        for row in own[_largest(self._relief[own], SWAP_UNITS)]:
            unit = self._units[row : row + 1]
            fits = options.allowed(unit)[0, options.source[partners]]
            fits &= options.arrival_size[partners] <= options.room[column] + options.footprint[unit]
            if not len(some := np.flatnonzero(fits)):
                continue
            on_source = coming_back[some] - self._demand[row]
            on_target = self._arriving[row] - demand[some]
            targets = self._home[partners[some]]
            gains = -cost_model.change(np.full(len(some), source), on_source) - cost_model.change(targets, on_target)
            both = SWAP_SURCHARGE * (self._price[row] + price[some])
            pick = (gains - both).round(DIGITS).argmax()
            sid = self._sid(unit[0])
            back = self._sid(partners[some[pick]])
            priced = PricedMove(
                sid, source, int(targets[pick]), self._work, float(gains[pick]), float(both[pick]), back
            )
            if priced.profit > to_beat:
                best, to_beat = priced, priced.profit
        return best

    def _demand_and_price(self, units: Indices) -> tuple[Reals, Reals]:
        groups = [self._options.units[unit] for unit in units.tolist()]
        demand = self._cost_model.demand(groups)
        return demand, prices(groups, demand, self._work, self._cost_model, self._leader_state, self._eagerness)

    def _on_arrival(self, units: Indices, demand: Reals) -> Reals:
        return self._cost_model.on_arrival(demand, self._options.arrival_size[units] - self._options.footprint[units])

    def _sid(self, unit: int) -> str:
        return self._options.units[unit][0].sid


def _largest(values: Reals, most: int, above: float = -np.inf) -> Indices:
    """The places of the largest values, in ascending order of place. Of equal values, the first are taken."""
    places = np.flatnonzero(values > above)
    if len(places) <= most:
        return places
    cut = np.partition(values, -most)[-most]
    larger = np.flatnonzero(values > cut)
    return np.sort(np.concatenate([larger, np.flatnonzero(values == cut)[: most - len(larger)]]))
