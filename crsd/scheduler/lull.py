"""The time in which the policy is not asked, since it has found no move and little has changed since."""

from dataclasses import fields, replace
from operator import attrgetter, eq
from typing import NamedTuple

import numpy as np

from crsd.model.cluster import Guest, Node
from crsd.model.moves import Reason, Refusal
from crsd.scheduler.policies.base import PolicyDecision
from crsd.scheduler.policies.steady.profitable import MOST_SOURCES
from crsd.scheduler.round import Round
from crsd.scheduler.state.arrays import Floats
from crsd.scheduler.state.history import History
from crsd.settings.schema import Settings

LONGEST_S = 1800.0
OVERLOADED_S = 900.0
"""The longest while a node is overloaded, since that grows more urgent with nothing changing."""
FAR = (0.2, 0.05)
"""A change in a node's shares of CPU and memory that ends a lull."""
WORSE = 0.01
"""A rise that ends it on an overloaded node. So does any node's becoming overloaded."""

_STATS = {"cpu", "mem", "memhost", "arcsize", "free", "pressure"}
_GUEST_FACTS = attrgetter(*(field.name for field in fields(Guest) if field.name not in _STATS))
_NODE_FACTS = attrgetter(*(field.name for field in fields(Node) if field.name not in _STATS))


class Bounds(NamedTuple):
    """[node, resource] Cores and bytes in use, for the nodes in the order of their names."""

    low: Floats
    high: Floats

    def hold(self, use: Floats) -> bool:
        return use.shape == self.low.shape and bool(((self.low <= use) & (use <= self.high)).all())


class Lull:
    """It spares the leader most of its work, and gives noise fewer chances to flatter a move.

    It ends with any change in the guests, nodes, rules or ledger, with a clear change of load, and when its time is up.
    """

    def __init__(self, settings: Settings, history: History) -> None:
        self._history = history
        self._is_possible = (settings.balancer.policy, settings.balancer.usage) == ("steady", "dynamic")
        self._checked: Round | None = None
        self._has_new_stats = False
        self._backfills = 0
        self._begun_s = self._from_s = self.until_s = 0.0
        self.bounds: Bounds | None = None
        """While it lasts, or is about to begin."""
        self.refusal: Refusal | None = None
        """While it lasts: what the policy said last."""

    def check(self, current: Round, now_s: float) -> None:
        """End it if the policy's last word no longer stands."""
        if self.bounds is None or self._checked is None:
            return
        earlier, self._checked = self._checked, current
        self._has_new_stats = current.gate.index is not earlier.gate.index
        holds = self._begun_s <= now_s < self.until_s and self._history.backfills == self._backfills
        if holds and current is not earlier:
            holds = self.bounds.hold(_use(current)) and _differ_only_in_stats(earlier, current)
        if not holds:
            self._end()

    def note(self, current: Round, proposed: PolicyDecision, now_s: float) -> None:
        """The policy has been asked."""
        index = current.gate.index
        is_sure = self._is_possible and len(index.names) <= MOST_SOURCES and not index.pressed
        if not (is_sure and isinstance(proposed, Refusal) and proposed.reason in (Reason.NO_GAIN, Reason.HEADROOM)):
            self._end()
            return
        noisy_s = self._history.noise_ends_in_s
        if self.bounds is None:
            self.bounds, self._checked = _bounds(current), current
            self._backfills = self._history.backfills
            self._begun_s, self._from_s = now_s, now_s + noisy_s
            is_overloaded = index.thresholds.overloaded(*current.settled.shares()).any()
            self.until_s = now_s + (OVERLOADED_S if is_overloaded else LONGEST_S)
        # The policy takes a sudden change for noise at first, and must have seen all of it.
        if not noisy_s or (now_s >= self._from_s and self._has_new_stats):
            self.refusal = proposed

    def _end(self) -> None:
        self.bounds = self.refusal = self._checked = None


def _differ_only_in_stats(earlier: Round, later: Round) -> bool:
    # The policy knows nothing of budgets and blackouts: they stop its moves afterwards.
    states = [replace(one.view.leader_state, moves_last_hour=0, blackout=None) for one in (earlier, later)]
    old, new = earlier.gate.index, later.gate.index
    return (
        states[0] == states[1]
        and not new.pressed
        and old.cluster.rules == new.cluster.rules
        and list(map(_NODE_FACTS, old.nodes)) == list(map(_NODE_FACTS, new.nodes))
        and len(old.guests) == len(new.guests)
        and all(map(eq, map(_GUEST_FACTS, old.guests.values()), map(_GUEST_FACTS, new.guests.values())))
    )


def _use(current: Round) -> Floats:
    return np.column_stack([current.settled.cpu, current.settled.mem])


def _bounds(current: Round) -> Bounds:
    index = current.gate.index
    size = np.column_stack([index.maxcpu, index.maxmem])
    shares = np.column_stack(current.settled.shares())
    to_line = np.array(index.thresholds) - shares
    rise = np.minimum(FAR, np.where(to_line < 0, WORSE, to_line))
    return Bounds(_use(current) - size * FAR, _use(current) + size * rise)
