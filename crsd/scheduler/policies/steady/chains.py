"""Finds moves that help an overloaded node only together: a swap, or a move for which others make room."""

import numpy as np

from crsd.model.moves import Work
from crsd.scheduler.policies.base import PolicyView
from crsd.scheduler.policies.steady.cost import CostModel
from crsd.scheduler.policies.steady.price import CHAIN_SURCHARGE
from crsd.scheduler.policies.steady.search import DIGITS, MoveSearch, PricedMove, largest
from crsd.scheduler.state.arrays import Flags, Indices, Reals

SWAP_UNITS, SWAP_PARTNERS = 4, 512
MOST_COSTED = 256


class SwapSearch:
    """Exchanges of a source's weightiest units for those of the coolest nodes that are not closed."""

    def __init__(self, search: MoveSearch, cost_model: CostModel, closed: Flags) -> None:
        self._search = search
        self._cost_model = cost_model
        homes = search.homes
        partners = np.flatnonzero((homes >= 0) & ~closed[homes])
        if len(partners) > SWAP_PARTNERS:
            heat = cost_model.least_change(search.demand.mean(axis=0, keepdims=True))[0]
            partners = partners[largest(-heat[homes[partners]], SWAP_PARTNERS)]
        self._partners = partners
        self._homes = homes[partners]
        self._nodes, self._node_of = np.unique(self._homes, return_inverse=True)
        self._demand, self._price = search.demand_and_price(partners)
        self._arriving = search.on_arrival(partners, self._demand)

    def best(self, source: int, to_beat: float) -> PricedMove | None:
        """The best one off this node, if it beats a profit."""
        search, options, cost_model = self._search, self._search.options, self._cost_model
        own = np.flatnonzero((search.source == source) & (search.relief - 2 * search.price > to_beat))
        if not (len(own) and len(self._partners)):
            return None
        own = own[largest(search.relief[own], SWAP_UNITS)]
        units = search.units[own]
        forth, back = self._orders(units)
        prices = search.price[own, None] + search.prices.off[source] * self._price
        hopes = (self._most_gain(source, own) - CHAIN_SURCHARGE * prices) * (forth | back)
        if not len(pairs := largest(hopes.ravel().round(DIGITS), MOST_COSTED, above=to_beat)):
            return None

        rows, partners = np.divmod(pairs, len(self._partners))
        targets = self._homes[partners]
        leaving, coming = search.demand[own[rows]], self._demand[partners]
        gains = -cost_model.change(np.full(len(pairs), source), self._arriving[partners] - leaving)
        gains -= cost_model.change(targets, search.arriving[own[rows]] - coming)
        price = search.prices.on_route(search.price[own[rows]], leaving, source, targets)
        price += search.prices.off[source] * search.prices.on_route(self._price[partners], coming, source, targets)
        price *= CHAIN_SURCHARGE
        pick = (gains - price).round(DIGITS).argmax()
        sid, other = (options.units[unit][0].sid for unit in (units[rows[pick]], self._partners[partners[pick]]))
        goes_first = forth.ravel()[pairs[pick]]
        priced = PricedMove(
            sid,
            source,
            int(targets[pick]),
            Work.OVERLOAD,
            float(gains[pick]),
            float(price[pick]),
            back=other if goes_first else "",
            aside=() if goes_first else ((other, source),),
        )
        return priced if priced.profit > to_beat else None

    def _orders(self, units: Indices) -> tuple[Flags, Flags]:
        """[unit, partner] Whether the gate admits the swap with the unit first, and whether with the partner first."""
        options, partners = self._search.options, self._partners
        here, there = options.source[units[0]], options.source[partners]
        may = options.masks[options.restriction[units]][:, there] & (there != here)
        may &= options.cores[units, None] <= options.node_cores[there]
        may &= options.masks[options.restriction[partners], here] & (
            options.cores[partners] <= options.node_cores[here]
        )
        spare_there = options.room[there] - options.arrival_size[units, None]
        spare_here = options.room[here] - options.arrival_size[partners]
        forth = may & (spare_there >= 0) & (spare_here + options.footprint[units, None] >= 0)
        return forth, may & (spare_here >= 0) & (spare_there + options.footprint[partners] >= 0)

    def _most_gain(self, source: int, own: Indices) -> Reals:
        """[unit, partner] A bound. Each node's cost lies above its tangents: today's, and that with the unit moved."""
        search, cost_model = self._search, self._cost_model
        leaving, arriving = _flat(search.demand[own]), _flat(search.arriving[own])
        going, coming = _flat(self._demand), _flat(self._arriving)

        slope = cost_model.slopes[source]
        relieved = cost_model.slopes_with(np.full(len(own), source), -search.demand[own])
        here = np.maximum(coming @ slope - (leaving @ slope)[:, None], relieved @ coming.T - search.relief[own, None])

        slopes = cost_model.slopes.take(self._homes, 0)
        nodes = np.tile(self._nodes, len(own))
        added = search.arriving[own].repeat(len(self._nodes), axis=0)
        burden = cost_model.change(nodes, added).reshape(len(own), -1)[:, self._node_of]
        burdened = cost_model.slopes_with(nodes, added).reshape(len(own), len(self._nodes), -1).take(self._node_of, 1)
        there = np.maximum(
            arriving @ slopes.T - np.einsum("pk,pk->p", slopes, going),
            burden - np.einsum("upk,pk->up", burdened, going),
        )
        most: Reals = -here - there
        return most


def with_room_made(view: PolicyView, search: MoveSearch, cost_model: CostModel, source: int) -> PricedMove | None:
    """A move of a unit that is too large for any node's room, after those that make it, if all that pays."""
    for legs in view.making_room(cost_model.nodes[source]):
        units = [unit for unit, _ in legs]
        homes = np.array([cost_model.node_of(unit[0].sid) for unit in units], np.intp)
        targets = np.array([cost_model.place[target] for _, target in legs], np.intp)
        demand = cost_model.demand(units)
        growth = np.array([sum(guest.arrival_size - guest.footprint for guest in unit) for unit in units], float)
        nodes, places = np.unique([*homes, *targets], return_inverse=True)
        added = np.zeros((len(nodes), *demand.shape[1:]), np.float32)
        np.add.at(added, places, np.concatenate([-demand, cost_model.on_arrival(demand, growth)]))
        gain = -float(cost_model.change(nodes, added).sum())
        prices = search.prices.on_route(search.prices.of(units, demand), demand, homes, targets)
        price = CHAIN_SURCHARGE * float(search.prices.off[source] * prices.sum())
        *aside, (sid, target) = zip((unit[0].sid for unit in units), targets.tolist(), strict=True)
        if gain > price:
            return PricedMove(sid, source, target, Work.OVERLOAD, gain, price, aside=tuple(aside))
    return None


def _flat(demand: Reals) -> Reals:
    return demand.reshape(len(demand), -1)
