"""Finds the most profitable move off a node, without costing every pair of guest and target."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from crsd.model.moves import Work
from crsd.scheduler.policies.base import PolicyView
from crsd.scheduler.policies.steady.cost import CostModel
from crsd.scheduler.policies.steady.price import Prices
from crsd.scheduler.state.arrays import Flags, Indices, Reals

BATCH, BATCHES = 256, 4
"""Pairs are costed in batches, the most promising first, until no better one can remain."""
FIRST_TARGETS = 64
"""Of more targets than this, the less promising are costed only if no move to the others pays."""
NEAR = 0.9
"""Among so many, a target that is costed already stands in for a closed one, if it gives this share of the profit."""
DIGITS = 4
"""Profits that agree to this many places are equal, so that rounding never picks the winner."""


@dataclass(frozen=True, slots=True)
class PricedMove:
    """A move that repays its price. Nodes are places in the cost model. `back` and `aside` are as in `Proposal`."""

    sid: str
    source: int
    target: int
    work: Work
    gain: float
    price: float
    back: str = ""
    aside: tuple[tuple[str, int], ...] = ()

    @property
    def nodes(self) -> list[int]:
        return [self.source, self.target, *(node for _, node in self.aside)]

    @property
    def profit(self) -> float:
        return round(self.gain - self.price, DIGITS)


class _Pairs(NamedTuple):
    own: Indices
    targets: Indices
    bounds: Reals
    """[unit, target] No less than the move's profit, and 0 if it is not allowed."""
    profits: Reals
    """[unit, target] Those that have been costed, and else 0."""


class MoveSearch:
    """The moves that the gate admits for one kind of work, priced.

    `homes` is by unit of the options. `units` are those on the sources, and the other arrays go by them.
    """

    def __init__(
        self,
        view: PolicyView,
        cost_model: CostModel,
        work: Work,
        sources: Indices,
        eagerness: int,
        sample: Callable[[Indices, int], Indices] | None = None,
    ) -> None:
        self._cost_model = cost_model
        self._work = work
        self.prices = Prices(cost_model, view.leader_state, work, eagerness)
        options = self.options = view.options(work)
        self._place = np.array([cost_model.place.get(name, -1) for name in options.nodes], np.intp)
        self._column = np.full(len(cost_model.nodes), -1)
        """[node] Its place in the options, if it has one."""
        self._column[self._place[self._place >= 0]] = np.flatnonzero(self._place >= 0)
        self.homes = self._place[options.source]
        self.units = np.flatnonzero(np.isin(self.homes, sources, kind="table"))
        self.units = sample(self.units, len(sources)) if sample else self.units
        self.demand, self.price = self.demand_and_price(self.units)
        self.arriving = self.on_arrival(self.units, self.demand)
        self.source = self.homes[self.units]
        self.price *= self.prices.off[self.source]
        self.relief = -cost_model.change(self.source, -self.demand)
        self._first_pairs: dict[int, _Pairs] = {}
        self._hopeful = np.zeros(0, bool)
        if len(self.units):
            self._hopeful = self.relief - self.price > cost_model.least_change_anywhere(self.arriving)

    def sources(self) -> list[int]:
        """The nodes off which a move may pay."""
        return sorted(set(self.source[self._hopeful].tolist()))

    def move(self, source: int, closed: Flags | None = None) -> PricedMove | None:
        """The best move off this node to one that is not closed, if any repays its price."""
        if source not in self._first_pairs:
            self._first_pairs[source] = self._pairs(source, None, FIRST_TARGETS)
        first = self._first_pairs[source]
        if len(first.targets) < FIRST_TARGETS:
            return self._best(first, closed)
        if closed is not None and (known := first.profits * ~closed[first.targets]).max() > NEAR * first.profits.max():
            return self._priced(first, int(known.argmax()))
        return self._best(first, closed) or self._best(self._pairs(source, closed, len(self._column)), None)

    def _pairs(self, source: int, closed: Flags | None, most: int) -> _Pairs:
        """A node's units against so many of the most promising targets."""
        (own,) = (self._hopeful & (self.source == source)).nonzero()
        if not len(own):
            return _Pairs(own, own, *np.zeros((2, 0, 0), np.float32))
        bounds = self._cost_model.least_change(self.arriving.take(own, 0))
        np.subtract((self.relief[own] - self.price[own])[:, None], bounds, out=bounds)
        open_ = self._column >= 0 if closed is None else (self._column >= 0) & ~closed
        targets = largest(bounds.max(axis=0) * open_, most, above=0)
        bounds = bounds.take(targets, 1) * self.options.allowed(self.units[own], self._column[targets])
        return _Pairs(own, targets, bounds.round(DIGITS), np.zeros(bounds.shape, np.float32))

    def _best(self, among: _Pairs, closed: Flags | None) -> PricedMove | None:
        own, targets, bounds, known = among
        bounds = bounds.flatten() if closed is None else (bounds * ~closed[targets]).ravel()
        best = -1
        profit = 0.0
        for _ in range(BATCHES):
            if not len(pairs := largest(bounds, BATCH, above=profit)):
                break
            rows, columns = np.divmod(pairs, len(targets))
            units, nodes = own[rows], targets[columns]
            arriving = self.arriving.take(units, 0)
            price = self.prices.on_route(self.price[units], arriving, self.source[units], nodes)
            profits = self.relief[units] - price - self._cost_model.change(nodes, arriving)
            profits = known.ravel()[pairs] = profits.round(DIGITS)
            if (top := float(profits.max())) > profit:
                best = int(pairs[profits.argmax()])
                profit = top
            bounds[pairs] = 0
        return self._priced(among, best) if best >= 0 else None

    def _priced(self, among: _Pairs, pair: int) -> PricedMove:
        row, column = divmod(pair, len(among.targets))
        unit = among.own[row]
        source, target = int(self.source[unit]), int(among.targets[column])
        price = float(self.prices.on_route(self.price[unit], self.arriving[unit], source, target))
        gain = float(among.profits[row, column]) + price
        sid = self._sid(self.units[unit])
        return PricedMove(sid, source, target, self._work, gain, price)

    def demand_and_price(self, units: Indices) -> tuple[Reals, Reals]:
        """For these units of the options. The price is their own, whatever the route."""
        groups = [self.options.units[unit] for unit in units.tolist()]
        demand = self._cost_model.demand(groups)
        return demand, self.prices.of(groups, demand)

    def on_arrival(self, units: Indices, demand: Reals) -> Reals:
        return self._cost_model.on_arrival(demand, self.options.arrival_size[units] - self.options.footprint[units])

    def _sid(self, unit: int) -> str:
        return self.options.units[unit][0].sid


def largest(values: Reals, most: int, above: float = -np.inf) -> Indices:
    """The places of the largest values, in ascending order of place. Of equal values, the first are taken."""
    (places,) = (values > above).nonzero()
    if len(places) <= most:
        return places
    values = values[places]
    cut = np.partition(values, -most)[-most]
    taken = values > cut
    taken[(values == cut).nonzero()[0][: most - np.count_nonzero(taken)]] = True
    return places.compress(taken)
