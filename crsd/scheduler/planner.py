"""The leader's planner: a cluster and the ledger's state go in, and a round's decision comes out."""

from dataclasses import replace
from typing import NamedTuple

from crsd.model.cluster import Cluster, Rule
from crsd.model.moves import Explanation, Reason, Refusal
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.explain import explain
from crsd.scheduler.exposure import Exposure
from crsd.scheduler.idle import IdleReasons
from crsd.scheduler.lull import Bounds, Lull
from crsd.scheduler.policies.base import PolicyDecision
from crsd.scheduler.policies.choose import make_policy
from crsd.scheduler.round import Round
from crsd.scheduler.search.futile import FutileSearches
from crsd.scheduler.state.history import History
from crsd.scheduler.state.index import ClusterIndex
from crsd.scheduler.state.leader_state import Decision, LeaderState
from crsd.settings.schema import Settings


class Rest(NamedTuple):
    """No round will start a move before this time, if only the stats change and the nodes keep within the bounds."""

    until_s: float
    bounds: Bounds | None
    """None if the stats must not change at all."""


class _Concluded(NamedTuple):
    round: Round
    proposed: PolicyDecision
    exposed: tuple[str, ...]
    decision: Decision


class Planner:
    """It keeps only hold times, a lull, and what it has worked out for the last round."""

    def __init__(self, settings: Settings, history: History) -> None:
        self._settings = settings
        self._policy = make_policy(settings, history)
        self._idle = IdleReasons(self._policy)
        self._futile = FutileSearches()
        self._round: Round | None = None
        self._last: _Concluded | None = None
        self._exposure = Exposure(settings)
        self._lull = Lull(settings, history)
        self._history = history

    def round(self, cluster: Cluster, leader_state: LeaderState, now_s: float) -> Decision:
        """What to start now. It is cheap when given the same two objects as last time."""
        current = self._round_for(cluster, leader_state)
        self._lull.check(current, now_s)
        proposed: PolicyDecision | None = self._lull.refusal
        self._exposure.update(current, now_s, is_lull=proposed is not None)
        if proposed is None:
            proposed = self._policy.decide(current.view, now_s)
            self._lull.note(current, proposed, now_s)
        room, exposed = self._exposure.headroom, self._exposure.due(now_s)
        last = self._last
        is_new = last is None or last.round is not current or last.decision.headroom is not room
        if last is None or is_new or (last.proposed, last.exposed) != (proposed, exposed):
            last = self._last = _Concluded(current, proposed, exposed, current.conclude(proposed, room, exposed))
            self._exposure.note(last.decision, now_s)
        return last.decision

    def rest(self, now_s: float, wall_s: float) -> Rest | None:
        """What the last round tells of those to come, for a replay to leave them out."""
        if self._last is None:
            return None
        current, proposed, _, decision = self._last
        is_idle = isinstance(proposed, Refusal) and proposed.reason is not Reason.HOLD
        if not is_idle or decision.start or decision.resume or decision.advice:
            return None
        until_s = self._exposure.next_due_s
        if self._lull.refusal:
            # Where a guest could go for the sake of a rule depends on every node's load.
            rules = current.gate.index.rulebook.rules
            is_settled = not decision.broken_rules and all(rule.strict and not _has_preference(rule) for rule in rules)
            return Rest(min(until_s, self._lull.until_s), self._lull.bounds if is_settled else None)
        if self._history.noise_ends_in_s or self._lull.bounds:
            return None
        return Rest(min(until_s, now_s + self._history.slot_ends_s - wall_s), None)

    def with_true_reason(self, decision: Decision, now_s: float) -> Decision:
        """The last round's decision, with fresh headroom and what really keeps the policy idle. That can be costly."""
        if self._round is None:
            return decision
        if (room := self._exposure.shown(self._round, now_s)) != decision.headroom:
            decision = replace(decision, headroom=room)
        return self._idle.mend(decision, self._round.view, now_s)

    def explain(self, cluster: Cluster, leader_state: LeaderState, sid: str) -> Explanation:
        """Why a guest stays or is about to move. An unknown sid raises InputError."""
        return explain(self._round_for(cluster, leader_state), self._policy, sid)

    def _round_for(self, cluster: Cluster, leader_state: LeaderState) -> Round:
        current = self._round
        index = current.gate.index if current else None
        if index is None or index.cluster is not cluster:
            index = ClusterIndex(cluster, self._settings, index)
        if current is None or current.gate.index is not index or current.gate.leader_state is not leader_state:
            current = self._round = Round(Gate(index, leader_state), self._futile)
        return current


def _has_preference(rule: Rule) -> bool:
    return rule.failback and len(set(rule.nodes.values())) > 1
