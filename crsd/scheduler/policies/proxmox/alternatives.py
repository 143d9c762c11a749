"""The alternatives of one decision as arrays, and the search for the best of them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from crsd.scheduler.policies.options import Options
from crsd.scheduler.state.arrays import Floats, Indices
from crsd.scheduler.state.usage import UsageModel

_BLOCK = 32_768
"""Alternatives weighed at a time: few enough that the arrays stay in the processor's cache."""


class Choice(NamedTuple):
    """Indices into `Options.units` and `Options.nodes`."""

    unit: int
    target: int


@dataclass(frozen=True, slots=True)
class Resource:
    """CPU or memory: the nodes' shares of it, and what each unit would take and bring."""

    shares: Floats
    per_size: Floats
    """[node] One over its size."""
    weight: Floats
    whole_nodes: Floats | None
    """[unit] Its guests without a limit, each of which weighs as much as the node that it is on."""
    left: Floats
    """[unit] The share that its source has without it."""

    def added(self, units: Indices | slice, per_size: Floats | None = None) -> Floats:
        """[unit, node] The share that each of these units would add to each node, or to nodes of the given sizes."""
        added: Floats = self.weight[units, None] * (self.per_size if per_size is None else per_size)
        if self.whole_nodes is not None:
            added += self.whole_nodes[units, None]
        return added


class Alternatives:
    """Each pair of a unit and a target that the options allow, weighed in the model's view."""

    def __init__(self, usage: UsageModel, options: Options) -> None:
        self.options = options
        self.block = max(1, _BLOCK // max(len(options.nodes), 1))
        nodes = [usage.nodes[name] for name in options.nodes]
        shares = np.array([usage.shares(name) for name in options.nodes]).reshape(-1, 2)
        guests = list(chain.from_iterable(options.units))
        owners = None
        if len(guests) > len(options.units):
            owners = np.repeat(np.arange(len(options.units)), list(map(len, options.units)))

        def by_unit(stats: list[float]) -> Floats:
            each = np.fromiter(stats, float, len(stats))
            return each if owners is None else np.bincount(owners, each).astype(float)

        def resource(share: Floats, sizes: list[float], weight: Floats, whole: Floats | None = None) -> Resource:
            per_size = np.array([1 / size if size else 0.0 for size in sizes])
            taken = weight * per_size[options.source] + (0 if whole is None else whole)
            return Resource(share, per_size, weight, whole, np.maximum(share[options.source] - taken, 0))

        # This is UsageModel.weight for all guests at once; a call for each would cost more than the whole search.
        if usage.usage == "static":
            cores = [guest.maxcpu for guest in guests]
            cpu = by_unit(cores)
            mem = by_unit([guest.maxmem for guest in guests])
            whole = None if all(cores) else by_unit([not value for value in cores])
        else:
            cpu = by_unit([guest.cpu_used for guest in guests])
            mem = options.footprint
            whole = None
        self.cpu = resource(shares[:, 0].copy(), [node.maxcpu for node in nodes], cpu, whole)
        self.mem = resource(shares[:, 1].copy(), [node.maxmem for node in nodes], mem)
        if len(usage.resources) == 1:
            ignored = resource(np.zeros(len(nodes)), [0] * len(nodes), mem)
            self.cpu, self.mem = (self.cpu, ignored) if "cpu" in usage.resources else (ignored, self.mem)

    def first_best(self, bounds: Floats, costs: Callable[[Indices], Floats], tie: float) -> Choice | None:
        """The first allowed alternative, by unit and then by target, whose cost is within `tie` of the lowest.

        `costs` gives [unit, node]. No cost of a unit is below its entry in `bounds`, so units are taken in that
        order until the bound alone rules out the rest.
        """

        def allowed_costs(units: Indices) -> Floats:
            return np.where(self.options.allowed(units), costs(units), np.inf)

        order = np.argsort(bounds)
        lowest = np.full(len(bounds), np.inf)
        best = np.inf
        start = 0
        size = min(32, self.block)
        while start < len(order) and bounds[order[start]] <= best + tie:
            units = order[start : start + size]
            lowest[units] = allowed_costs(units).min(axis=1)
            best = min(best, lowest[units].min())
            start = start + size
            size = min(2 * size, self.block)
        if best == np.inf:
            return None
        unit = np.flatnonzero(lowest <= best + tie)[:1]
        return Choice(int(unit[0]), int(np.argmax(allowed_costs(unit)[0] <= best + tie)))


def of_others(combine: np.ufunc, values: Floats) -> Floats:
    """[node] The sum or maximum of all the other nodes' values. Subtracting from a total would lose digits."""
    before = combine.accumulate(np.append(0.0, values[:-1]))
    after = combine.accumulate(np.append(0.0, values[:0:-1]))[::-1]
    others: Floats = combine(before, after)
    return others
