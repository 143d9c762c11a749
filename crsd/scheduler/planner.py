"""The leader's planner: a cluster and the ledger's state go in, and a round's decision comes out."""

from collections.abc import Mapping
from typing import NamedTuple

from crsd.model.cluster import Cluster
from crsd.model.moves import Explanation
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.explain import explain
from crsd.scheduler.headroom import headroom
from crsd.scheduler.idle import IdleReasons
from crsd.scheduler.policies.base import PolicyDecision
from crsd.scheduler.policies.choose import make_policy
from crsd.scheduler.round import Round
from crsd.scheduler.search.futile import FutileSearches
from crsd.scheduler.state.history import History
from crsd.scheduler.state.index import ClusterIndex
from crsd.scheduler.state.leader_state import Decision, LeaderState
from crsd.settings.schema import Settings

HEADROOM_PERIOD_S = 60.0


class _Concluded(NamedTuple):
    round: Round
    proposed: PolicyDecision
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
        self._headroom: Mapping[str, bool] = {}
        self._headroom_nodes: object = None
        self._headroom_s = 0.0
        self._headroom_stale = True

    def round(self, cluster: Cluster, leader_state: LeaderState, now_s: float) -> Decision:
        """What to start now. It is cheap when given the same two objects as last time."""
        current = self._round_for(cluster, leader_state)
        proposed = self._policy.decide(current.view, now_s)
        room = self._headroom_for(current, now_s)
        last = self._last
        if last is None or last.round is not current or last.proposed != proposed or last.decision.headroom is not room:
            last = self._last = _Concluded(current, proposed, current.conclude(proposed, room))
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
            self._headroom_stale = True
        return current

    def _headroom_for(self, current: Round, now_s: float) -> Mapping[str, bool]:
        """Worked out once a minute, and whenever a node enters or leaves service."""
        if self._headroom_stale:
            nodes = [(load.name, load.state) for load in current.loads]
            if nodes != self._headroom_nodes or not 0 <= now_s - self._headroom_s < HEADROOM_PERIOD_S:
                self._headroom = headroom(current.gate, current.settled)
                self._headroom_nodes = nodes
                self._headroom_s = now_s
                self._headroom_stale = False
        return self._headroom
