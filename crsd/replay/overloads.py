"""Where and when a replay's overload lay, and what kept the balancer from ending it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from crsd.leader.balancer import RoundInput
from crsd.model.cluster import Cluster
from crsd.model.moves import Reason, Refusal
from crsd.model.resources import RESOURCE_WORDS, RESOURCES, Resource
from crsd.model.words.names import Names
from crsd.replay.score import LINES
from crsd.scheduler.state.arrays import Floats
from crsd.scheduler.state.leader_state import Decision

GAP_S = 1800.0
"""Overloads of one node that are less than this apart are one spell."""
_LIMITS = (Reason.BLACKOUT, Reason.MOVES_PER_HOUR)
_HOLD = Refusal(Reason.HOLD, "a move had to pay for the hold time before it started")
_MIGRATING = Refusal(Reason.MIGRATING, "a migration to or from the node was under way")


@dataclass(frozen=True, slots=True)
class Obstacle:
    """`code` is a refusal's, `cluster_full` or `threshold`. `overload` is the part that is put down to it."""

    code: str
    reason: str
    setting: str
    overload: float


@dataclass(frozen=True, slots=True)
class Spell:
    """A time in which one node was above a line. `start` and `end` are seconds from the start of the scenario."""

    node: str
    resource: Resource
    start: float
    end: float
    peak: float
    overload: float
    obstacles: tuple[Obstacle, ...]
    """The weightiest first."""


def obstacles_of(spells: Iterable[Spell]) -> list[Obstacle]:
    """Their obstacles summed by code, the weightiest first. Each has the words of the first spell that it is in."""
    summed: dict[str, Obstacle] = {}
    for obstacle in (own for spell in spells for own in spell.obstacles):
        first = summed.get(obstacle.code)
        summed[obstacle.code] = replace(first, overload=first.overload + obstacle.overload) if first else obstacle
    return sorted(summed.values(), key=lambda own: -own.overload)


@dataclass(slots=True)
class _Open:
    start: float
    end: float = 0.0
    peak: float = 0.0
    overload: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    words: dict[str, tuple[str, str]] = field(default_factory=dict)
    """By code, as `overload`: the first reason and setting."""


class OverloadLog:
    """The spells' overloads add up to the score's."""

    def __init__(self, cluster: Cluster, names: tuple[str, ...]) -> None:
        nodes = {node.name: node for node in cluster.nodes}
        self._names = names
        self._guest_names = Names({guest.sid: guest for guest in cluster.guests})
        self._size = np.array([(nodes[name].maxcpu, nodes[name].maxmem) for name in names], float)
        self._since_s = 0.0
        self._spells: dict[tuple[int, int], list[_Open]] = {}

    def add(self, shares: Floats, until_s: float, last_step: tuple[RoundInput, Decision] | None) -> None:
        """These shares, [node, resource], have held since the last call, and this was the last round to see them."""
        since_s, self._since_s = self._since_s, until_s
        if until_s <= since_s or not last_step or not (over := shares > LINES).any():
            return
        is_full = ((shares - LINES) * self._size).sum(axis=0) > 0
        for node, column in np.argwhere(over).tolist():
            spells = self._spells.setdefault((node, column), [])
            if not spells or since_s - spells[-1].end >= GAP_S:
                spells.append(_Open(since_s))
            spell, share = spells[-1], float(shares[node, column])
            spell.end, spell.peak = until_s, max(spell.peak, share)
            code, reason, setting = _obstacle(self._names[node], RESOURCES[column], is_full[column], *last_step)
            spell.overload[code] += 100 * (share - LINES[column]) * (until_s - since_s) / 3600
            spell.words.setdefault(code, (reason, setting))

    def spells(self) -> tuple[Spell, ...]:
        """The worst first."""
        found = [
            Spell(self._names[node], RESOURCES[column], one.start, one.end, one.peak, *self._parts(one))
            for (node, column), spells in self._spells.items()
            for one in spells
        ]
        return tuple(sorted(found, key=lambda spell: -spell.overload))

    def _parts(self, spell: _Open) -> tuple[float, tuple[Obstacle, ...]]:
        obstacles = (
            Obstacle(code, self._guest_names.sentence(spell.words[code][0]), spell.words[code][1], overload)
            for code, overload in sorted(spell.overload.items(), key=lambda part: -part[1])
        )
        return sum(spell.overload.values()), tuple(obstacles)


def _obstacle(
    node: str, resource: Resource, is_full: bool, seen: RoundInput, decision: Decision
) -> tuple[str, str, str]:
    """A code, a reason and a setting: the first of those that applied."""
    word = RESOURCE_WORDS[resource]
    if is_full:
        return "cluster_full", f"the whole cluster was short of {word}", ""
    load = next((load.measured for load in decision.loads if load.name == node), None)
    is_leaving = any(moves[0].source == node for moves in decision.start)
    if is_leaving or node in seen.leader_state.disturbed:
        refusal = _HOLD if is_leaving else _MIGRATING
    elif load and resource not in load.overloaded:
        setting = "balancer.steady.cpu_high" if resource == "cpu" else "balancer.steady.memory_high"
        return "threshold", f"by the settings, or by its last report, the node was not short of {word}", setting
    elif decision.idle and decision.idle.reason in _LIMITS and any(move.source == node for move in decision.advice):
        refusal = decision.idle
    else:
        refusal = _stuck(node, resource, seen, decision) or _of_the_policy(decision.idle)
    return refusal.reason.value, refusal.detail, refusal.setting


def _stuck(node: str, resource: Resource, seen: RoundInput, decision: Decision) -> Refusal | None:
    """What held most of the node's load in place, if more than half of it could not move."""
    stuck = [entry for entry in decision.refusals if entry.node == node]
    if not stuck:
        return None
    guests = (guest for guest in seen.snapshot.cluster.guests if guest.node == node)
    use = {guest.sid: guest.cpu_used if resource == "cpu" else guest.footprint for guest in guests}
    by_reason = dict.fromkeys((entry.refusal.reason for entry in stuck), 0.0)
    for entry in stuck:
        by_reason[entry.refusal.reason] += use.get(entry.sid, 0)
    if 2 * sum(by_reason.values()) <= sum(use.values()):
        return None
    reason = max(by_reason, key=by_reason.__getitem__)
    entry = max((own for own in stuck if own.refusal.reason is reason), key=lambda own: use.get(own.sid, 0))
    detail = f"most of the load could not move; for {entry.sid}: {entry.refusal.detail}"
    return Refusal(reason, detail, entry.refusal.setting)


def _of_the_policy(idle: Refusal | None) -> Refusal:
    """The round's words may be about another node, so only its kind of reason and its setting are taken."""
    if idle and idle.reason is Reason.HOLD:
        return replace(_HOLD, setting=idle.setting)
    setting = idle.setting if idle and idle.reason is Reason.NO_GAIN else ""
    return Refusal(Reason.NO_GAIN, "no move that was open would have gained enough", setting)
