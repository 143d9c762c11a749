"""The planner: drains, repairs and the balancing policy, all behind one gate."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from crsd.model.cluster import Cluster
from crsd.model.errors import InputError
from crsd.model.lookup import require_node
from crsd.model.moves import Explanation, Move, Plan, Refusal, Skipped, Work
from crsd.model.text import count, listed
from crsd.scheduler.constraints.gate import HIGHEST_CEILING, Gate
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.explain import explain
from crsd.scheduler.headroom import headroom
from crsd.scheduler.policies.base import Policy, Proposal
from crsd.scheduler.policies.failed_targets import AvoidFailedTargets
from crsd.scheduler.policies.proxmox.policy import ProxmoxPolicy
from crsd.scheduler.policies.steady.policy import SteadyPolicy
from crsd.scheduler.policies.view import Forecast, GatedView
from crsd.scheduler.round import FutileSearches, Round, first_for_each
from crsd.scheduler.rules.describe import describe
from crsd.scheduler.search.draft import Draft, SearchBudget
from crsd.scheduler.start_queue import StartQueue
from crsd.scheduler.state.assignment import Assignment
from crsd.scheduler.state.history import History
from crsd.scheduler.state.index import ClusterIndex
from crsd.scheduler.state.leader_state import Decision, LeaderState
from crsd.scheduler.strategies.drain import drain as drain_nodes
from crsd.scheduler.strategies.drain import left_behind
from crsd.scheduler.strategies.repair import broken_rules, heed_preferences, repair, unrepaired
from crsd.settings.schema import Settings

HEADROOM_PERIOD_S = 60.0


def _policy(settings: Settings, history: History) -> Policy:
    return AvoidFailedTargets(
        ProxmoxPolicy(settings) if settings.balancer.policy == "proxmox" else SteadyPolicy(settings, history)
    )


class Planner:
    """The leader's planner. It keeps only the policy's hold times, and what it has worked out for the last round."""

    def __init__(self, settings: Settings, history: History) -> None:
        self._settings = settings
        self._policy = _policy(settings, history)
        self._patience = FutileSearches()
        self._round: Round | None = None
        self._last: tuple[Round, tuple[Proposal, ...] | Refusal, Decision] | None = None
        self._headroom: Mapping[str, bool] = {}
        self._headroom_nodes: object = None
        self._headroom_s = 0.0
        self._headroom_stale = True

    def round(self, cluster: Cluster, leader_state: LeaderState, now_s: float) -> Decision:
        """What to start now. It is cheap when given the same two objects as last time."""
        round_ = self._round_for(cluster, leader_state)
        decision = self._policy.decide(round_.view, now_s)
        room = self._headroom_for(round_, now_s)
        last = self._last
        if last is None or last[0] is not round_ or last[1] != decision or last[2].headroom is not room:
            last = self._last = round_, decision, round_.conclude(decision, room)
        return last[2]

    def explain(self, cluster: Cluster, leader_state: LeaderState, sid: str) -> Explanation:
        """Why a guest stays or is about to move. An unknown sid raises InputError."""
        return explain(self._round_for(cluster, leader_state), self._policy, sid)

    def _round_for(self, cluster: Cluster, leader_state: LeaderState) -> Round:
        round_ = self._round
        index = round_.gate.index if round_ else None
        if index is None or index.cluster is not cluster:
            index = ClusterIndex(cluster, self._settings, index)
        if round_ is None or round_.gate.index is not index or round_.gate.leader_state is not leader_state:
            round_ = self._round = Round(Gate(index, leader_state), self._patience)
            self._headroom_stale = True
        return round_

    def _headroom_for(self, round_: Round, now_s: float) -> Mapping[str, bool]:
        """Worked out once a minute, and whenever a node enters or leaves service."""
        if self._headroom_stale:
            nodes = [(load.name, load.state) for load in round_.loads]
            if nodes != self._headroom_nodes or not 0 <= now_s - self._headroom_s < HEADROOM_PERIOD_S:
                self._headroom = headroom(round_.gate, round_.settled)
                self._headroom_nodes = nodes
                self._headroom_s = now_s
                self._headroom_stale = False
        return self._headroom


def plan(
    cluster: Cluster,
    settings: Settings | None = None,
    *,
    drain: Iterable[str] = (),
    ceiling: float | None = None,
    history: History | None = None,
    leader_state: LeaderState | None = None,
    balance: bool = True,
) -> Plan:
    """The moves that would drain these nodes, mend the rules and balance the cluster, in an order that is safe.

    Hold times count as elapsed; mode, blackouts and budgets are ignored. `ceiling` is the share of their memory up to
    which the drain may fill its targets. Without `balance` the policy is not asked, and the guests that only it might
    want to move are not listed. An unknown node raises InputError.
    """
    index = ClusterIndex(cluster, settings or Settings())
    gate = Gate(index, _with_drains(index, leader_state or LeaderState(), drain, ceiling))
    forecast = Forecast(gate)
    assignment = StartQueue(gate).assignment
    imbalance = forecast.imbalance
    before = forecast.loads(assignment)

    draft = Draft(gate, assignment, SearchBudget())
    moves = list[Move]()
    policy = _policy(index.settings, history or History())
    calm = replace(gate.leader_state, disturbed=frozenset(), migrations=0)
    view: GatedView | None = None
    # Each kind of work may make room for another, so all take turns until a turn has nothing for drains or rules.
    while True:
        draft.chains = []
        draft = _drain_and_repair(draft, fresh=view is None)
        if view and not draft.chains:
            break
        moves += (move for chain in draft.chains for move in forecast.make(chain))
        view = GatedView(gate, draft.assignment, forecast.detach(), calm)
        while balance and (more := _balance(view, policy, forecast)):
            moves += more
            view = view.following(more)

    left = left_behind(draft)
    broken = broken_rules(draft.assignment)
    immovable = view.candidates.immovable(gate.in_service, Overrides(Work.EVENNESS)) if balance else ()
    return Plan(
        imbalance,
        forecast.imbalance,
        tuple(moves),
        first_for_each([*left, *unrepaired(draft), *immovable, *_out_of_reach(gate, draft.assignment)]),
        before,
        forecast.loads(draft.assignment),
        (*index.rulebook.warnings, *_restarts(index, moves), *(f"{describe(rule)} stays broken" for rule in broken)),
        complete=not left and not broken,
    )


def _with_drains(
    index: ClusterIndex, leader_state: LeaderState, nodes: Iterable[str], ceiling: float | None
) -> LeaderState:
    if ceiling is not None and not 0 < ceiling <= max(HIGHEST_CEILING, index.settings.limits.memory_ceiling):
        raise InputError(f"a drain's ceiling must be above 0% and at most {HIGHEST_CEILING:.0%}, not {ceiling:.0%}")
    draining = dict(leader_state.draining)
    for node in [nodes] if isinstance(nodes, str) else nodes:
        require_node(node, index.number)
        draining[node] = ceiling
    return replace(leader_state, draining=draining)


def _drain_and_repair(draft: Draft, *, fresh: bool) -> Draft:
    """A `fresh` turn gives each job its full allowance of effort. Later ones make only direct moves."""
    for job in (drain_nodes, repair):
        draft.budget = SearchBudget() if fresh else SearchBudget(trials=0, states=0)
        draft = job(draft)
    heed_preferences(draft, strict=True)
    heed_preferences(draft, strict=False)
    return draft


def _balance(view: GatedView, policy: Policy, forecast: Forecast) -> list[Move]:
    """Make the policy's next moves on the board's layout and in the forecast."""
    proposals = policy.propose(view)
    index = view.gate.index
    moves: list[Move] = []
    for proposal in () if isinstance(proposals, Refusal) else proposals:
        chain = view.admit(proposal)
        if isinstance(chain, Refusal):
            break
        for move in chain:
            view.assignment.move(index.guests[move.sid], index.number[move.target])
        moves += forecast.make(chain)
    return moves


def _out_of_reach(gate: Gate, assignment: Assignment) -> Iterator[Skipped]:
    """The guests whose node is offline, or whose state is unknown."""
    for node, guests in zip(gate.index.nodes, gate.index.residents, strict=True):
        for guest in guests:
            lost = node.state == "offline" or guest.state == "unknown"
            if lost and (refusal := gate.holds(assignment, (guest,), Overrides(Work.EVENNESS))):
                yield Skipped(guest.sid, guest.node, refusal)


def _restarts(index: ClusterIndex, moves: list[Move]) -> list[str]:
    guests = (index.guests[move.sid] for move in moves)
    sids = sorted({guest.sid for guest in guests if guest.is_container and guest.state == "running"})
    if not sids:
        return []
    return [f"moving a container restarts it, and this moves {count(len(sids), 'container')}: {listed(sids)}"]
