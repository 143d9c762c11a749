"""Ranks nodes for a new guest, as Proxmox VE does."""

from dataclasses import dataclass

import numpy as np

from crsd.model.cluster import Cluster
from crsd.model.errors import InputError
from crsd.model.moves import Work
from crsd.model.resources import RESOURCES, Use
from crsd.model.units import MAX_BYTES, show_size
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.policies.proxmox.topsis import TIE, Ranking, fill_costs
from crsd.scheduler.state.assignment import Assignment
from crsd.scheduler.state.index import ClusterIndex
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.state.usage import UsageModel
from crsd.settings.schema import Settings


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
    """The online nodes for a new guest, best first. Those that it does not fit come last."""
    index = ClusterIndex(cluster, settings or Settings())
    overrides = Overrides(Work.EVENNESS)
    gate = Gate(index, LeaderState())
    room = gate.room(Assignment.at_present(index), overrides)
    shown = UsageModel.from_cluster(cluster) if index.usage.usage == "basic" else index.usage
    placements = []
    for name, score in rank_nodes(index.usage, maxcpu, maxmem).items():
        number, reason = index.number[name], ""
        if maxcpu > index.maxcpu[number]:
            reason = f"has only {index.maxcpu[number]:g} cores"
        elif maxmem > room[number]:
            free = show_size(max(int(room[number]), 0))
            reason = f"has {free} free below {100 * gate.ceiling(overrides):g}% (limits.memory_ceiling)"
        shares = shown.shares(name)
        added = _added(shown, name, maxcpu, maxmem)
        placements.append(Placement(name, score, not reason, shares.cpu + added.cpu, shares.mem + added.mem, reason))
    return tuple(sorted(placements, key=lambda placement: not placement.fits))


def _added(usage: UsageModel, node: str, maxcpu: float, maxmem: int) -> Use:
    return usage.as_shares(Use(maxcpu or usage.nodes[node].maxcpu, maxmem), node)
