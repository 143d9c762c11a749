"""The leader's planner: a cluster and the ledger's state go in, and a round's decision comes out."""

from typing import NamedTuple

from crsd.model.cluster import Cluster
from crsd.model.moves import Explanation
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.explain import explain
from crsd.scheduler.exposure import Exposure
from crsd.scheduler.idle import IdleReasons
from crsd.scheduler.policies.base import PolicyDecision
from crsd.scheduler.policies.choose import make_policy
from crsd.scheduler.round import Round
from crsd.scheduler.search.futile import FutileSearches
from crsd.scheduler.state.history import History
from crsd.scheduler.state.index import ClusterIndex
from crsd.scheduler.state.leader_state import Decision, LeaderState
from crsd.settings.schema import Settings


class _Concluded(NamedTuple):
    round: Round
    proposed: PolicyDecision
    exposed: tuple[str, ...]
    decision: Decision


class Planner:
    """It keeps only the policy's hold times, and what it has worked out for the last round."""

    def __init__(self, settings: Settings, history: History) -> None:
        self._settings = settings
        self._policy = make_policy(settings, history)
        self._idle = IdleReasons(self._policy)
        self._futile = FutileSearches()
        self._round: Round | None = None
        self._last: _Concluded | None = None
        self._exposure = Exposure(settings)

    def round(self, cluster: Cluster, leader_state: LeaderState, now_s: float) -> Decision:
        """What to start now. It is cheap when given the same two objects as last time."""
        current = self._round_for(cluster, leader_state)
        proposed = self._policy.decide(current.view, now_s)
        self._exposure.update(current, now_s)
        room, exposed = self._exposure.headroom, self._exposure.due(now_s)
        last = self._last
        is_new = last is None or last.round is not current or last.decision.headroom is not room
        if last is None or is_new or (last.proposed, last.exposed) != (proposed, exposed):
            last = self._last = _Concluded(current, proposed, exposed, current.conclude(proposed, room, exposed))
            self._exposure.note(last.decision, now_s)
        return last.decision

    def with_true_reason(self, decision: Decision, now_s: float) -> Decision:
        """The last round's decision, with what really keeps the policy idle. That can cost several rounds."""
        return self._idle.mend(decision, self._round.view, now_s) if self._round else decision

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
