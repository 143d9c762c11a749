"""The planner: drains, repairs and the balancing policy, all behind one gate."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from crsd.model.cluster import Cluster
from crsd.model.errors import InputError
from crsd.model.moves import Explanation, Move, Plan, Refusal, Skipped, Work
from crsd.model.text import count
from crsd.scheduler.agenda import Agenda, Patience, first_for_each
from crsd.scheduler.board import Forecast, GatedBoard
from crsd.scheduler.dispatch import Dispatch
from crsd.scheduler.drain import drain as drain_nodes
from crsd.scheduler.drain import left_behind
from crsd.scheduler.explain import explain
from crsd.scheduler.gate import HIGHEST_CEILING, Gate
from crsd.scheduler.headroom import headroom
from crsd.scheduler.history import History
from crsd.scheduler.lookup import require_node
from crsd.scheduler.mover import Effort, Mover
from crsd.scheduler.policy import Policy, Proposal
from crsd.scheduler.proxmox.policy import ProxmoxPolicy
from crsd.scheduler.repair import broken_rules, heed_preferences, repair, unmended
from crsd.scheduler.rules.names import describe, listed
from crsd.scheduler.standing import Round, Standing
from crsd.scheduler.steady.policy import SteadyPolicy
from crsd.scheduler.survey import Layout, Survey
from crsd.scheduler.terms import Terms
from crsd.scheduler.wary import Wary
from crsd.settings.schema import Settings

HEADROOM_PERIOD_S = 60.0


def _policy(settings: Settings, history: History) -> Policy:
    return Wary(ProxmoxPolicy(settings) if settings.balancer.policy == "proxmox" else SteadyPolicy(settings, history))


class Planner:
    """The leader's planner. It keeps only the policy's hold times, and what it has worked out for the last round."""

    def __init__(self, settings: Settings, history: History) -> None:
        self._settings, self._policy = settings, _policy(settings, history)
        self._patience = Patience()
        self._agenda: Agenda | None = None
        self._last: tuple[Agenda, tuple[Proposal, ...] | Refusal, Round] | None = None
        self._headroom: Mapping[str, bool] = {}
        self._headroom_nodes: object = None
        self._headroom_s = 0.0
        self._headroom_stale = True

    def round(self, cluster: Cluster, standing: Standing, now_s: float) -> Round:
        """What to start now. It is cheap when given the same two objects as last time."""
        agenda = self._agenda_for(cluster, standing)
        decision, room = self._policy.decide(agenda.board, now_s), self._headroom_for(agenda, now_s)
        last = self._last
        if last is None or last[0] is not agenda or last[1] != decision or last[2].headroom is not room:
            last = self._last = agenda, decision, agenda.conclude(decision, room)
        return last[2]

    def explain(self, cluster: Cluster, standing: Standing, sid: str) -> Explanation:
        """Why a guest stays or is about to move. An unknown sid raises InputError."""
        return explain(self._agenda_for(cluster, standing), self._policy, sid)

    def _agenda_for(self, cluster: Cluster, standing: Standing) -> Agenda:
        agenda = self._agenda
        survey = agenda.gate.survey if agenda else None
        if survey is None or survey.cluster is not cluster:
            survey = Survey(cluster, self._settings, survey)
        if agenda is None or agenda.gate.survey is not survey or agenda.gate.standing is not standing:
            agenda = self._agenda = Agenda(Gate(survey, standing), self._patience)
            self._headroom_stale = True
        return agenda

    def _headroom_for(self, agenda: Agenda, now_s: float) -> Mapping[str, bool]:
        """Worked out once a minute, and whenever a node enters or leaves service."""
        if self._headroom_stale:
            nodes = [(load.name, load.state) for load in agenda.loads]
            if nodes != self._headroom_nodes or not 0 <= now_s - self._headroom_s < HEADROOM_PERIOD_S:
                self._headroom = headroom(agenda.gate, agenda.settled)
                self._headroom_nodes, self._headroom_s, self._headroom_stale = nodes, now_s, False
        return self._headroom


def plan(
    cluster: Cluster,
    settings: Settings | None = None,
    *,
    drain: Iterable[str] = (),
    ceiling: float | None = None,
    history: History | None = None,
    standing: Standing | None = None,
    balance: bool = True,
) -> Plan:
    """The moves that would drain these nodes, mend the rules and balance the cluster, in an order that is safe.

    Hold times count as elapsed; mode, blackouts and budgets are ignored. `ceiling` is the share of their memory up to
    which the drain may fill its targets. Without `balance` the policy is not asked, and the guests that only it might
    want to move are not listed. An unknown node raises InputError.
    """
    survey = Survey(cluster, settings or Settings())
    gate = Gate(survey, _with_drains(survey, standing or Standing(), drain, ceiling))
    forecast, layout = Forecast(gate), Dispatch(gate).layout
    imbalance, before = forecast.imbalance, forecast.loads(layout)

    mover, moves = Mover(gate, layout, Effort()), list[Move]()
    policy = _policy(survey.settings, history or History())
    calm = replace(gate.standing, disturbed=frozenset(), migrations=0)
    board: GatedBoard | None = None
    # Each kind of work may make room for another, so all take turns until a turn has nothing for drains or rules.
    while True:
        mover.chains = []
        mover = _drain_and_repair(mover, fresh=board is None)
        if board and not mover.chains:
            break
        moves += (move for chain in mover.chains for move in forecast.make(chain))
        board = GatedBoard(gate, mover.layout, forecast.detach(), calm)
        while balance and (more := _balance(board, policy, forecast)):
            moves += more
            board = board.following(more)

    left, broken = left_behind(mover), broken_rules(mover.layout)
    immovable = board.candidates.immovable(gate.in_service, Terms(Work.EVENNESS)) if balance else ()
    return Plan(
        imbalance,
        forecast.imbalance,
        tuple(moves),
        first_for_each([*left, *unmended(mover), *immovable, *_out_of_reach(gate, mover.layout)]),
        before,
        forecast.loads(mover.layout),
        (*survey.rulebook.warnings, *_restarts(survey, moves), *(f"{describe(rule)} stays broken" for rule in broken)),
        complete=not left and not broken,
    )


def _with_drains(survey: Survey, standing: Standing, nodes: Iterable[str], ceiling: float | None) -> Standing:
    if ceiling is not None and not 0 < ceiling <= max(HIGHEST_CEILING, survey.settings.limits.memory_ceiling):
        raise InputError(f"a drain's ceiling must be above 0% and at most {HIGHEST_CEILING:.0%}, not {ceiling:.0%}")
    draining = dict(standing.draining)
    for node in [nodes] if isinstance(nodes, str) else nodes:
        require_node(node, survey.number)
        draining[node] = ceiling
    return replace(standing, draining=draining)


def _drain_and_repair(mover: Mover, *, fresh: bool) -> Mover:
    """A `fresh` turn gives each job its full allowance of effort. Later ones make only direct moves."""
    for job in (drain_nodes, repair):
        mover.effort = Effort() if fresh else Effort(trials=0, states=0)
        mover = job(mover)
    heed_preferences(mover, strict=True)
    heed_preferences(mover, strict=False)
    return mover


def _balance(board: GatedBoard, policy: Policy, forecast: Forecast) -> list[Move]:
    """Make the policy's next moves on the board's layout and in the forecast."""
    proposals, survey = policy.propose(board), board.gate.survey
    moves: list[Move] = []
    for proposal in () if isinstance(proposals, Refusal) else proposals:
        chain = board.admit(proposal)
        if isinstance(chain, Refusal):
            break
        for move in chain:
            board.layout.move(survey.guests[move.sid], survey.number[move.target])
        moves += forecast.make(chain)
    return moves


def _out_of_reach(gate: Gate, layout: Layout) -> Iterator[Skipped]:
    """The guests whose node is offline, or whose state is unknown."""
    for node, guests in zip(gate.survey.nodes, gate.survey.residents, strict=True):
        for guest in guests:
            lost = node.state == "offline" or guest.state == "unknown"
            if lost and (refusal := gate.holds(layout, (guest,), Terms(Work.EVENNESS))):
                yield Skipped(guest.sid, guest.node, refusal)


def _restarts(survey: Survey, moves: list[Move]) -> list[str]:
    guests = (survey.guests[move.sid] for move in moves)
    sids = sorted({guest.sid for guest in guests if guest.is_container and guest.state == "running"})
    if not sids:
        return []
    return [f"moving a container restarts it, and this moves {count(len(sids), 'container')}: {listed(sids)}"]
