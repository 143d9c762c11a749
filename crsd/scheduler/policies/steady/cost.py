"""What each node is expected to cost, and how a guest that comes or goes would change that.

A node's cost has three parts, each convex:

- strain, for CPU and for memory apart, which sets in just below `cpu_high` and `memory_high`;
- a gentle square of each share, which spreads guests that peak together;
- a square of how far its expected load lies outside a band around the cluster's, which fills an empty node.

The last two are weighted by the node's size. Strain is not, since a point of it hurts a guest alike on any node.

A move changes the cost of its two nodes only, and its reverse changes it back by as much. A guest that swells on
arrival weighs more on the target than on the source, in either direction.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from operator import attrgetter

import numpy as np

from crsd.model.cluster import Guest
from crsd.model.moves import Move
from crsd.model.resources import RESOURCES
from crsd.model.series import NODE_PREFIX
from crsd.model.words.units import GIB
from crsd.scheduler.constraints.context import HIGHEST_CEILING
from crsd.scheduler.policies.steady.moments import CPU, MEMORY, WEEK_MOMENTS, moments_of, urgent_chances
from crsd.scheduler.policies.steady.pressure import hidden_shares
from crsd.scheduler.state.arrays import Flags, Floats, Indices, Reals
from crsd.scheduler.state.history import History
from crsd.scheduler.state.usage import UsageModel
from crsd.settings.schema import SteadySettings

KNEE = 0.015
"""How far below `cpu_high` and `memory_high` strain sets in."""
CURVE = 15.0
CURVE_END = np.array([[0.06], [0.12]], np.float32)
"""Strain is CURVE h^2 for a share h past the knee. From CURVE_END on it grows in a straight line, since
load that goes from one overloaded node to another relieves nothing. For memory that is so only once it has run out."""
SQUARE, FEW_NODES = 0.04, 6.0
"""The gentle square counts 1 + FEW_NODES / (nodes - 1) times: among many nodes, some pair always differs by chance."""
BAND = 0.1
SWING = 0.25
IDLE_LOAD = 0.02
"""The band is a share of the cluster's load, taken as IDLE_LOAD at least, plus a share of how far loads swing."""
LARGE_GUEST, LARGE_QUANTILE = 0.08, 0.95
"""Gains are measured against a large guest: this share of an average node's memory, or less where guests are small."""
STATIC_LEVEL = 0.6
"""Configured sizes are overcommitted on purpose, so nodes count as large enough to hold them at this mean share."""
BLOCK = 1024
"""Rows that are worked on at once, to stay in the processor's cache."""


class CostModel:
    """Arrays are [node or guest, resource, moment], in cores and GiB. Moment 0 is the present."""

    def __init__(self, usage: UsageModel, history: History, settings: SteadySettings, evenness: float) -> None:
        """`evenness` scales the two parts of the cost that are not strain."""
        self.nodes = tuple(name for name in usage.online() if usage.nodes[name].maxcpu and usage.nodes[name].maxmem)
        self.place = {name: index for index, name in enumerate(self.nodes)}
        # Sums in the order of sids come out the same whatever the order of the input.
        guests = [usage.guests[sid] for sid in sorted(usage.guests)]
        guests = [guest for guest in guests if guest.state == "running" and guest.node in self.place]
        self.row = {guest.sid: index for index, guest in enumerate(guests)}
        self._is_measured = usage.usage == "dynamic"
        self._measure(usage, guests, history if self._is_measured else History())
        self._usage, self._settings, self._evenness = usage, settings, evenness
        self._evened = np.array([(one in usage.resources) * 2 / len(usage.resources) for one in RESOURCES], np.float32)
        """[resource] Its weight in the two parts of the cost that are not strain."""
        self._judge()

    def shift(self, moves: Iterable[Move]) -> None:
        """Count moves that have been made on the usage model since, at far less cost than that of a new model."""
        for move in moves:
            if (row := self.row.get(move.sid)) is not None:
                guest = self._usage.guests[move.sid]
                source, target = self._where[row], self.place[move.target]
                arriving = self.on_arrival(self._demand[[row]], np.array([guest.arrival_size - guest.footprint], float))
                self._shown[source] -= self._demand[row] / self._size[source]
                self._shown[target] += arriving[0] / self._size[target]
                self._where[row] = target
        self._judge()

    def _judge(self) -> None:
        usage, settings = self._usage, self._settings
        self.shares: Reals = self._shown + hidden_shares(usage, self.nodes, self._shown[:, :, 0], settings)[:, :, None]
        high = settings.thresholds.balancing(usage.resources)
        self.over: Flags = np.column_stack(high.exceeded(*self.shares[:, :, 0].T))
        """[node, resource] Whether it is overloaded now, by the policy's own estimate: in the configured view, and with
        the noise taken off."""
        self.out_of_memory: Flags = self.over[:, MEMORY] & (self._shown[:, MEMORY, 0] > HIGHEST_CEILING)
        self.out_of_memory &= self._is_measured
        lately = self.shares[:, :, : self._recent]
        self.lasting: Reals = np.logical_or(*high.exceeded(lately[:, CPU], lately[:, MEMORY])).mean(axis=1)
        """[node] For how much of the last hour its present guests would have overloaded it."""
        self._knees = np.array(high, np.float32)[:, None] - KNEE
        if self.nodes:
            self._chances = urgent_chances(self._usual_chances, self._recent, float(self.lasting.max()))
            self._weigh(self._evenness, high.cpu)

    def _measure(self, usage: UsageModel, guests: list[Guest], history: History) -> None:
        nodes = [usage.nodes[name] for name in self.nodes]
        size = _as_array((node.maxcpu, node.maxmem) for node in nodes)
        used = _as_array(map(usage.use, self.nodes))
        if usage.usage == "dynamic":
            # The same as `weight`, without a call for each guest.
            now = _as_array(map(attrgetter("cpu_used", "footprint"), guests))
        else:
            now = _as_array(usage.weight(guest, guest.node) for guest in guests)
        if usage.usage == "static" and nodes:
            size *= np.maximum(1, used.sum(axis=0) / size.sum(axis=0) / STATIC_LEVEL)

        self._where = np.array([self.place[guest.node] for guest in guests], np.intp)
        self._arriving = [(self.place[g.migrating_to], self.row[g.sid]) for g in guests if g.migrating_to in self.place]
        earlier = history.moments([*self.row, *(NODE_PREFIX + name for name in self.nodes)], WEEK_MOMENTS)
        self._recent = 1 + len(earlier.hour)
        self.noise = float(np.square(earlier.noise).sum() / max(np.square(size[:, CPU]).sum(), 1e-9)) ** 0.5
        """The share by which a node's CPU is off its mean of the last rounds, as a root mean square."""
        stats, self._usual_chances = moments_of(np.vstack([now, used - self._by_node(now)]), earlier)
        self._demand = stats[: len(guests)]
        own = stats[len(guests) :]
        own += _as_array((0, node.reserve) for node in nodes)[:, :, None]
        self._size = size[:, :, None]
        self._shown: Reals = (own + self._by_node(self._demand)) / self._size
        """The shares that the nodes' use shows, without what their pressure hides."""

    def _weigh(self, evenness: float, cpu_high: float) -> None:
        size = self._size[:, :, 0]
        chances = self._chances
        mean_size = size.mean(axis=0)
        memory = self._demand[:, MEMORY, 0]
        rank = int(LARGE_QUANTILE * (len(memory) - 1))
        large = float(np.partition(memory, rank)[rank]) if len(memory) else 0.0
        share = min(max(large / float(mean_size[MEMORY]), 1e-4), LARGE_GUEST)
        self.large: Reals = share * mean_size
        """[resource] The size of a large guest."""
        self.full = float(chances @ (size[:, CPU] @ self.shares[:, CPU] > cpu_high * size[:, CPU].sum()))
        """The chance that the whole cluster is above `cpu_high`."""

        weight = size / mean_size / share
        self._scale = weight[:, :, None] * chances
        self._square = evenness * SQUARE * (1 + FEW_NODES / max(len(size) - 1, 1)) * self._evened[:, None]
        self._strain = CURVE * mean_size[:, None] / self._size
        self._costs = self._cost(self.shares, self._strain)

        loads = (self.shares * self._evened[:, None]).mean(axis=1)
        bulk = weight.mean(axis=1)
        expected = loads @ chances
        level = float(expected @ bulk / bulk.sum())
        swing = float(((loads - expected[:, None]) ** 2 @ chances).mean())
        self._offset = expected - level
        self._band = BAND * max(level, IDLE_LOAD) + SWING * swing**0.5
        self._outlier = evenness * bulk / max(level, IDLE_LOAD)

        self.slopes = self._slopes_at(slice(None), self.shares, self._offset)
        """[node, resource and moment] How its cost rises with a core or a GiB more."""
        self._tangents = np.vstack([self.slopes.T, (self._square.T * weight / size**2).T])

    def node_of(self, sid: str) -> int:
        """The place of a guest's node."""
        return int(self._where[self.row[sid]])

    def pressure(self, nodes: Indices) -> Reals:
        """How steeply each node's cost would rise with more of everything."""
        pressure: Reals = (self.slopes[nodes].reshape(len(nodes), 2, -1) * self._size.mean(axis=0)).sum(axis=(1, 2))
        return pressure

    def demand(self, units: Sequence[Sequence[Guest]]) -> Reals:
        """What each of these groups of guests asks for. Those that are stopped ask for nothing."""
        rows = np.array([self.row.get(unit[0].sid, -1) for unit in units], np.intp)
        demand = self._demand.take(rows, 0)
        demand[rows < 0] = 0
        for index in np.flatnonzero(np.fromiter(map(len, units), np.intp, len(units)) > 1).tolist():
            for guest in units[index][1:]:
                if guest.sid in self.row:
                    demand[index] += self._demand[self.row[guest.sid]]
        return demand

    def leverage(self, demand: Reals) -> Reals:
        """[demand] The order of what moving it would gain between two nodes that otherwise differ by as much again."""
        leverage: Reals = self._outlier.mean() * self._load(demand / self._size.mean(axis=0)) ** 2
        return leverage

    def on_arrival(self, demand: Reals, growth: Floats) -> Reals:
        """What these demands come to on a target, where each takes so many bytes more than it frees."""
        if not (self._is_measured and growth.any()):
            return demand
        grown = demand.copy()
        grown[:, MEMORY] += growth[:, None] / GIB
        return grown

    def change(self, nodes: Indices, demand: Reals) -> Reals:
        """How the expected cost of each of these nodes changes if it takes on the demand beside it."""
        if len(nodes) > BLOCK:
            parts = (slice(start, start + BLOCK) for start in range(0, len(nodes), BLOCK))
            return np.concatenate([self.change(nodes[part], demand[part]) for part in parts])
        # `take` is several times as quick as an index.
        size, shares, old, scale = (own.take(nodes, 0) for own in (self._size, self.shares, self._costs, self._scale))
        added = demand / size
        costs = np.einsum("irm,irm->i", self._cost(shares + added, self._strain.take(nodes, 0)) - old, scale)
        before = self._offset[nodes]
        after = before + self._load(added)
        outside = np.maximum(abs(after) - self._band, 0) ** 2 - np.maximum(abs(before) - self._band, 0) ** 2
        change: Reals = costs + self._outlier[nodes] * outside
        return change

    def slopes_with(self, nodes: Indices, demand: Reals) -> Reals:
        """The `slopes` that each of these nodes would have with the demand beside it."""
        added = demand / self._size.take(nodes, 0)
        return self._slopes_at(nodes, self.shares.take(nodes, 0) + added, self._offset[nodes] + self._load(added))

    def least_change(self, demand: Reals) -> Reals:
        """[demand, node] A lower bound of `change` for every pair: a convex cost lies above its tangent."""
        squares = np.einsum("irm,irm,m->ir", demand, demand, self._chances)
        bound: Reals = np.hstack([demand.reshape(len(demand), -1), squares]) @ self._tangents
        return bound

    def least_change_anywhere(self, demand: Reals) -> Reals:
        """[demand] A cruder bound, which holds for all nodes at once."""
        bound: Reals = np.einsum("ij,j->i", demand.reshape(len(demand), -1), self.slopes.min(axis=0))
        return bound

    def _cost(self, shares: Reals, strain: Reals) -> Reals:
        past = np.maximum(shares - self._knees, 0)
        curved = np.minimum(past, CURVE_END)
        cost: Reals = self._square * shares * shares + strain * curved * (2 * past - curved)
        return cost

    def _slopes_at(self, nodes: Indices | slice, shares: Reals, offset: Reals) -> Reals:
        curved = np.minimum(np.maximum(shares - self._knees, 0), CURVE_END)
        slopes = 2 * (self._square * shares + self._strain[nodes] * curved)
        outside = self._outlier[nodes] * np.copysign(np.maximum(abs(offset) - self._band, 0), offset)
        slopes = slopes * self._scale[nodes] + outside[:, None, None] * (self._evened[:, None] * self._chances)
        flat: Reals = (slopes / self._size[nodes]).reshape(len(shares), -1)
        return flat

    def _load(self, shares: Reals) -> Reals:
        """The expected load that these shares come to."""
        load: Reals = np.einsum("irm,m->ir", shares, self._chances) @ self._evened / 2
        return load

    def _by_node(self, stats: Reals) -> Reals:
        """The sum of the guests' stats on each node. One that is migrating counts on both."""
        order = np.argsort(self._where, kind="stable")
        ends = np.searchsorted(self._where[order], np.arange(len(self.nodes) + 1)).tolist()
        sums = np.zeros((len(self.nodes), *stats.shape[1:]), np.float32)
        for node in range(len(self.nodes)):
            stats[order[ends[node] : ends[node + 1]]].sum(axis=0, out=sums[node])
        for node, row in self._arriving:
            sums[node] += stats[row]
        return sums


def _as_array(uses: Iterable[tuple[float, float]]) -> Reals:
    """Pairs of cores and bytes as [pair, resource]."""
    return np.asarray(np.fromiter(chain.from_iterable(uses), float).reshape(-1, 2) / [1, GIB], np.float32)
