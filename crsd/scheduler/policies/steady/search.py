"""Finds the most profitable move or swap off a node, without costing every pair of guest and target."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from crsd.model.moves import Work
from crsd.scheduler.policies.base import PolicyView
from crsd.scheduler.policies.steady.cost import CostModel
from crsd.scheduler.policies.steady.price import SWAP_SURCHARGE, prices
from crsd.scheduler.state.arrays import Flags, Indices, Reals

BATCH, BATCHES = 256, 4
"""Pairs are costed in batches, the most promising first, until no better one can remain."""
FIRST_TARGETS = 64
"""Of more targets than this, the less promising are costed only if no move to the others pays."""
NEAR = 0.9
"""Among so many, a target that is costed already stands in for a closed one, if it gives this share of the profit."""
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


class _Pairs(NamedTuple):
    own: Indices
    targets: Indices
    bounds: Reals
    """[unit, target] No less than the move's profit, and 0 if it is not allowed."""
    profits: Reals
    """[unit, target] Those that have been costed, and else 0."""


class MoveSearch:
    """The moves that the gate admits for one kind of work, priced."""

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
        self._leader_state = view.leader_state
        self._eagerness = eagerness
        options = self._options = view.options(work)
        self._place = np.array([cost_model.place.get(name, -1) for name in options.nodes], np.intp)
        self._column = np.full(len(cost_model.nodes), -1)
        """[node] Its place in the options, if it has one."""
        self._column[self._place[self._place >= 0]] = np.flatnonzero(self._place >= 0)
        self._home = self._place[options.source]
        self._units = np.flatnonzero(np.isin(self._home, sources, kind="table"))
        self._units = sample(self._units, len(sources)) if sample else self._units
        self._demand, self._price = self._demand_and_price(self._units)
        self._arriving = self._on_arrival(self._units, self._demand)
        self._source = self._home[self._units]
        self._relief = -cost_model.change(self._source, -self._demand)
        self._first_pairs: dict[int, _Pairs] = {}
        self._hopeful = np.zeros(0, bool)
        if len(self._units):
            self._hopeful = self._relief - self._price > cost_model.least_change_anywhere(self._arriving)

    def sources(self) -> list[int]:
        """The nodes off which a move may pay."""
        return sorted(set(self._source[self._hopeful].tolist()))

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
        (own,) = (self._hopeful & (self._source == source)).nonzero()
        if not len(own):
            return _Pairs(own, own, *np.zeros((2, 0, 0), np.float32))
        bounds = self._cost_model.least_change(self._arriving.take(own, 0))
        np.subtract((self._relief[own] - self._price[own])[:, None], bounds, out=bounds)
        open_ = self._column >= 0 if closed is None else (self._column >= 0) & ~closed
        targets = _largest(bounds.max(axis=0) * open_, most, above=0)
        bounds = bounds.take(targets, 1) * self._options.allowed(self._units[own], self._column[targets])
        return _Pairs(own, targets, bounds.round(DIGITS), np.zeros(bounds.shape, np.float32))

    def _best(self, among: _Pairs, closed: Flags | None) -> PricedMove | None:
        own, targets, bounds, known = among
        bounds = bounds.flatten() if closed is None else (bounds * ~closed[targets]).ravel()
        margin = self._relief[own] - self._price[own]
        best = -1
        profit = 0.0
        for _ in range(BATCHES):
            if not len(pairs := _largest(bounds, BATCH, above=profit)):
                break
            rows, columns = np.divmod(pairs, len(targets))
            profits = margin[rows] - self._cost_model.change(targets[columns], self._arriving.take(own[rows], 0))
            profits = known.ravel()[pairs] = profits.round(DIGITS)
            if (top := float(profits.max())) > profit:
                best = int(pairs[profits.argmax()])
                profit = top
            bounds[pairs] = 0
        return self._priced(among, best) if best >= 0 else None

    def _priced(self, among: _Pairs, pair: int) -> PricedMove:
        row, column = divmod(pair, len(among.targets))
        unit = among.own[row]
        price = float(self._price[unit])
        gain = float(among.profits[row, column]) + price
        sid = self._sid(self._units[unit])
        return PricedMove(sid, int(self._source[unit]), int(among.targets[column]), self._work, gain, price)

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
    (places,) = (values > above).nonzero()
    if len(places) <= most:
        return places
    values = values[places]
    cut = np.partition(values, -most)[-most]
    taken = values > cut
    taken[(values == cut).nonzero()[0][: most - np.count_nonzero(taken)]] = True
    return places.compress(taken)
