"""A whole plan: the strategies in their order, again and again, with every move taken as made."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from crsd.model.cluster import Cluster, Rule
from crsd.model.errors import InputError
from crsd.model.moves import Chain, Move, Plan, Refusal, Skipped, Work, cpu_warnings, first_for_each
from crsd.model.words.lookup import require_node
from crsd.model.words.names import Names
from crsd.model.words.risks import explained_risks
from crsd.model.words.text import count, listed
from crsd.scheduler.constraints.context import highest_ceiling
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.forecast import Forecast
from crsd.scheduler.policies.base import Policy, PolicyDecision
from crsd.scheduler.policies.choose import make_policy
from crsd.scheduler.policies.view import GatedView
from crsd.scheduler.rules.describe import describe
from crsd.scheduler.search.draft import Draft, Search, SearchBudget
from crsd.scheduler.start_queue import StartQueue
from crsd.scheduler.state.assignment import Assignment
from crsd.scheduler.state.history import History
from crsd.scheduler.state.index import ClusterIndex
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.strategies.drain import left_behind
from crsd.scheduler.strategies.order import STRATEGIES
from crsd.scheduler.strategies.ordered import unmade
from crsd.scheduler.strategies.repair import unrepaired
from crsd.scheduler.strategies.violations import broken_rules
from crsd.settings.schema import Settings


def plan(
    cluster: Cluster,
    settings: Settings | None = None,
    *,
    drain: Iterable[str] = (),
    ceiling: float | None = None,
    history: History | None = None,
    standing: LeaderState | None = None,
    balance: bool = True,
    double_up: bool = False,
) -> Plan:
    """The moves that would drain these nodes, repair the rules and balance the cluster, in an order that is safe.

    Hold times count as elapsed; mode, blackouts and budgets are ignored. `ceiling` is the share of their memory up to
    which the drain may fill its targets. A leader passes its `history`, and its state as `standing`. Without `balance`
    the policy is not asked, and the guests that only it might want to move are not listed. With `double_up` a drained
    guest may join another of its `apart` group, if every node has one. An unknown node raises InputError.
    """
    index = ClusterIndex(cluster, settings or Settings())
    gate = Gate(index, _with_drains(index, standing or LeaderState(), drain, ceiling, double_up))
    if index.rulebook.error:
        raise InputError(index.rulebook.error)
    planning = WholePlanning(gate, make_policy(index.settings, history or History()) if balance else None)
    forecast = planning.forecast
    imbalance = forecast.imbalance
    before = forecast.loads(planning.draft.assignment)
    refused = unmade(planning.draft)

    planning.run()

    draft = planning.draft
    left = left_behind(draft)
    broken = broken_rules(draft.assignment)
    stuck = _stuck(planning.view()) if balance else ()
    after = forecast.loads(draft.assignment)
    still_broken = (f"{describe(rule)} stays broken" for rule in broken)
    whole = Plan(
        imbalance,
        forecast.imbalance,
        moves=tuple(planning.moves),
        skipped=first_for_each(
            [*refused, *left, *unrepaired(draft, broken), *stuck, *_out_of_reach(gate, draft.assignment)]
        ),
        before=before,
        after=after,
        warnings=(
            *index.rulebook.warnings,
            *restart_warnings(index, planning.moves),
            *explained_risks(planning.moves, index.nodes, index.guests),
            *cpu_warnings(planning.moves, before, after),
            *still_broken,
        ),
        complete=not left and all(_is_doubled(gate, planning, rule) for rule in broken),
    )
    return Names(index.guests).plan(whole)


class WholePlanning:
    """The `Planning` of a whole plan."""

    def __init__(self, gate: Gate, policy: Policy | None) -> None:
        self.draft = Draft(gate, StartQueue(gate).assignment)
        self.broken = broken_rules(self.draft.assignment)
        self.forecast = Forecast(gate)
        self.chains: list[Chain] = []
        self.policy = policy
        self._first_turn = True
        self._view: GatedView | None = None
        self._proposed: PolicyDecision | None = None
        """The policy's word on the cluster as it is now, if it has been asked."""

    @property
    def moves(self) -> list[Move]:
        return [move for chain in self.chains for move in chain]

    def run(self) -> None:
        """Each kind of work may make room for another, so the strategies take turns until none finds a move."""
        planned = -1
        while planned < len(self.chains):
            planned = len(self.chains)
            for strategy in STRATEGIES:
                strategy(self)
            self._first_turn = False

    def exposed(self) -> list[int]:
        is_wanted = self._first_turn and self.policy and self.draft.index.settings.wins_headroom
        return self.view().headroom.exposed() if is_wanted else []

    def search(self, search: Search, task: object = None) -> None:
        # Turns after the first make only direct moves.
        self.draft.budget = SearchBudget() if self._first_turn else SearchBudget(trials=0, states=0)
        self.draft.chains = []
        done = search(self.draft)
        if done.chains:
            self.draft = done
            self.chains += map(self.forecast.make, done.chains)
            self._view = self._proposed = None

    def follow_policy(self, only: Work | None = None) -> None:
        while self.policy and (moves := self._next_moves(self.policy, only)):
            self.view().refresh(moves)
            self._proposed = None

    def view(self) -> GatedView:
        """What the policy sees. In a plan, no migration disturbs a node."""
        if self._view is None:
            gate = self.draft.gate
            calm = replace(gate.leader_state, disturbed=frozenset(), migrations=0)
            self._view = GatedView(gate, self.draft.assignment, self.forecast.detach(), calm)
        return self._view

    def _next_moves(self, policy: Policy, only: Work | None) -> tuple[Move, ...]:
        """Make the policy's next moves on the draft and in the forecast."""
        view = self.view()
        if self._proposed is None:
            self._proposed = policy.propose(view)
        moves: list[Move] = []
        for proposal in () if isinstance(self._proposed, Refusal) else self._proposed:
            if only not in (None, proposal.work) or isinstance(chain := view.admit(proposal), Refusal):
                break
            view.assignment.make(chain)
            self.chains.append(self.forecast.make(chain))
            moves += self.chains[-1]
        return tuple(moves)


def _with_drains(
    index: ClusterIndex, state: LeaderState, nodes: Iterable[str], ceiling: float | None, double_up: bool
) -> LeaderState:
    highest = highest_ceiling(index.settings.limits.memory_ceiling)
    if ceiling is not None and not 0 < ceiling <= highest:
        raise InputError(f"a drain's ceiling must be above 0% and at most {highest:.0%}, not {ceiling:.0%}")
    draining = dict(state.draining)
    unannounced = dict(state.unannounced_risks)
    doubling = state.doubling
    for node in [nodes] if isinstance(nodes, str) else nodes:
        require_node(node, index.number)
        draining[node] = ceiling
        unannounced.pop(node, None)
        doubling = doubling | {node} if double_up else doubling - {node}
    return replace(state, draining=draining, unannounced_risks=unannounced, doubling=doubling)


def _is_doubled(gate: Gate, planning: WholePlanning, rule: Rule) -> bool:
    """Whether a rule that ends up broken is one that the operator has let a drain break."""
    return bool(gate.leader_state.doubling) and rule.type == "apart" and rule not in planning.broken


def _stuck(view: GatedView) -> Iterator[Skipped]:
    """Each guest is judged for the work that would move it: an overload waits less long, and overrides more."""
    overloaded = view.gate.overloaded(view.assignment)
    if overloaded.any():
        yield from view.movable.stuck(overloaded, Work.OVERLOAD)
    yield from view.movable.stuck(view.gate.in_service & ~overloaded, Work.EVENNESS)


def _out_of_reach(gate: Gate, assignment: Assignment) -> Iterator[Skipped]:
    """The guests whose node is offline, or whose state is unknown."""
    for node, guests in zip(gate.index.nodes, gate.index.residents, strict=True):
        for guest in guests:
            lost = node.state == "offline" or guest.state == "unknown"
            if lost and (refusal := gate.why_stays(assignment, (guest,), Overrides(Work.EVENNESS))):
                yield Skipped(guest.sid, guest.node, refusal)


def restart_warnings(index: ClusterIndex, moves: list[Move]) -> list[str]:
    sids = sorted({move.sid for move in moves if index.guests[move.sid].restarts_when_moved})
    if not sids:
        return []
    return [f"moving a container restarts it, and this moves {count(len(sids), 'container')}: {listed(sids)}"]
