"""Ranks nodes for a new guest, by the scores of Proxmox VE, and places several together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from crsd.model.cluster import Cluster, Guest
from crsd.model.errors import InputError
from crsd.model.moves import Work
from crsd.model.resources import RESOURCES, Use
from crsd.model.words.units import MAX_BYTES, show_size
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.newcomers import Newcomers
from crsd.scheduler.policies.proxmox.topsis import TIE, Ranking, fill_costs
from crsd.scheduler.state.arrays import Floats
from crsd.scheduler.state.usage import UsageModel
from crsd.settings.schema import Settings

MOST_GUESTS = 1000
_OVERRIDES = Overrides(Work.EVENNESS)


@dataclass(frozen=True, slots=True)
class Placement:
    """One node for a new guest. `cpu` and `mem` are its shares with it; `reason` is why it does not fit."""

    name: str
    score: float
    fits: bool
    cpu: float
    mem: float
    reason: str = ""


def rank_nodes(usage: UsageModel, maxcpu: float, maxmem: int) -> dict[str, float]:
    """The score, from 0 to 1, of each online node for a new guest, best first. Overcommitted nodes are ranked too.

    A `maxcpu` of 0 means unlimited. In the `basic` view the node with the fewest running guests is best.
    """
    if not (0 <= maxcpu <= 1e6 and 0 <= maxmem <= MAX_BYTES):
        raise InputError(f"a guest cannot have {maxcpu:g} cores and {maxmem} bytes of memory")
    names = usage.online()
    if not names:
        return {}
    if usage.usage == "basic":
        counts = np.array([usage.use(name).cpu for name in names])
        scores = (counts.max() - counts) / max(np.ptp(counts), 1)
        tie = TIE
    else:
        shares = np.array([usage.shares(name) for name in names]).T
        added = np.array([_added(usage, name, maxcpu, maxmem) for name in names]).T
        for row, resource in enumerate(RESOURCES):
            if resource not in usage.resources:
                shares[row] = added[row] = 0
        costs = np.empty((2, 2, 1, len(names)))
        for pair, share, more in zip(costs, shares, added, strict=True):
            squares = np.sort(share**2).sum(keepdims=True)
            fill_costs(pair, share, squares, share.max(keepdims=True), more[None, :])
        columns = costs.reshape(4, -1)
        ranking = Ranking((columns**2).sum(axis=1), columns.min(axis=1), columns.max(axis=1))
        scores = ranking.scores(columns)
        tie = ranking.tie
    ranked, level = [], np.inf
    for score, name in sorted(zip(scores.tolist(), names, strict=True), reverse=True):
        level = level if score >= level - tie else score
        ranked.append((-level, name, score))
    return {name: score for _, name, score in sorted(ranked)}


def place(cluster: Cluster, maxcpu: float, maxmem: int, settings: Settings | None = None) -> tuple[Placement, ...]:
    """The online nodes for a new guest, best first. Those that it does not fit come last.

    Under `steady`, those that it would overload with all its cores busy come after those that it would not.
    """
    return Placer(cluster, settings or Settings(), maxcpu, maxmem).ranking()


class Placer:
    """Places some guests of one size, which all have the same tags."""

    def __init__(
        self, cluster: Cluster, settings: Settings, maxcpu: float, maxmem: int, count: int = 1, tags: Sequence[str] = ()
    ) -> None:
        if not 1 <= count <= MOST_GUESTS:
            raise InputError(f"must be from 1 to {MOST_GUESTS}", place="--count")
        self._newcomers = Newcomers(cluster, settings, count, tags)
        self._gate = self._newcomers.gate
        self.index = self._gate.index
        self.present = self._newcomers.present
        self._maxcpu, self._maxmem, self._count = maxcpu, maxmem, count
        self._cores = np.full_like(self.index.maxcpu, maxcpu) if maxcpu else self.index.maxcpu
        self._room = self._gate.room(self.present, _OVERRIDES)

    def ranking(self) -> tuple[Placement, ...]:
        """The online nodes for the first of them."""
        index = self.index
        shown = UsageModel.from_cluster(index.cluster) if index.usage.usage == "basic" else index.usage
        placements = []
        for name, score, reason in self._ranked(index.usage, np.zeros(len(index.names))):
            shares = shown.shares(name)
            added = _added(shown, name, self._maxcpu, self._maxmem)
            placements.append(
                Placement(name, score, not reason, shares.cpu + added.cpu, shares.mem + added.mem, reason)
            )
        return tuple(placements)

    def placements(self) -> tuple[str | None, ...]:
        """A node for each, or None. If they must stay together, the first goes where the most can follow."""
        best: list[str] = []
        slots = self._room.clip(0) // self._maxmem if self._maxmem else np.full_like(self._room, self._count)
        for first in (own.name for own in self.ranking() if own.fits):
            bound = self._newcomers.bound_to(self.index.number[first])
            if bound is None or slots[bound].sum() > len(best):
                best = max(best, self._following(first), key=len)
            if bound is None or len(best) == self._count:
                break
        return (*best, *[None] * (self._count - len(best)))

    def _following(self, first: str) -> list[str]:
        """The nodes of as many as fit, each the best with those before it in place."""
        usage = self.index.usage.copy()
        placed = np.zeros(len(self.index.names))
        names = [first]
        while len(names) < self._count:
            node = self.index.number[names[-1]]
            guest = Guest(f"placed:{len(names)}", names[-1], float(self._cores[node]), self._maxmem)
            usage.add_guest(guest, measured=False)
            placed[node] += 1
            name, _, reason = self._ranked(usage, placed)[0]
            if reason:
                break
            names.append(name)
        return names

    def _ranked(self, usage: UsageModel, placed: Floats) -> list[tuple[str, float, str]]:
        """Each online node with its score, and why the next guest does not fit there."""
        index = self.index
        scores = rank_nodes(usage, self._maxcpu, self._maxmem)
        closed = self._newcomers.closed(placed)
        reasons = {name: self._misfit(index.number[name], placed, closed) for name in scores}
        criteria = self._newcomers.penalties(placed)
        if index.settings.balancer.policy == "steady":
            shares = self.present.shares((placed + 1) * self._cores, (placed + 1) * self._maxmem)
            criteria.insert(0, index.node_thresholds.overloaded(*shares))

        def key(name: str) -> tuple[float, ...]:
            return (1,) if reasons[name] else (0, *(criterion[index.number[name]] for criterion in criteria))

        return [(name, scores[name], reasons[name]) for name in sorted(scores, key=key)]

    def _misfit(self, node: int, placed: Floats, closed: dict[int, str]) -> str:
        if self._maxcpu > self.index.maxcpu[node]:
            return f"has only {self.index.maxcpu[node]:g} cores"
        if node in closed or self._maxmem <= (room := self._room[node] - placed[node] * self._maxmem):
            return closed.get(node, "")
        ceiling = self._gate.ceiling(_OVERRIDES)
        return f"has {show_size(max(int(room), 0))} free below {100 * ceiling:g}% (limits.memory_ceiling)"


def _added(usage: UsageModel, node: str, maxcpu: float, maxmem: int) -> Use:
    return usage.as_shares(Use(maxcpu or usage.nodes[node].maxcpu, maxmem), node)
