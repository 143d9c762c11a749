"""What an operator may say yes to: the whole plan cut into parts that stand alone, or one move of their own choice."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from crsd.model.cluster import Cluster
from crsd.model.errors import InputError
from crsd.model.moves import AdvisedChain, Chain, Move, Refusal, Verdict, Work, steps_of, with_needs
from crsd.model.proposed import Cost, Proposed
from crsd.model.words.lookup import require_guest, require_node
from crsd.model.words.names import Names
from crsd.model.words.risks import explained_risks
from crsd.scheduler.constraints.barrier import SOFT
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.constraints.work import PAUSED, WORK_TABLE
from crsd.scheduler.forecast import Forecast
from crsd.scheduler.policies.base import Policy, PolicyDecision, PolicyView, Proposal
from crsd.scheduler.policies.choose import make_policy
from crsd.scheduler.search.draft import Draft, Step
from crsd.scheduler.search.target import direct_step
from crsd.scheduler.start_queue import StartQueue
from crsd.scheduler.state.history import History
from crsd.scheduler.state.index import ClusterIndex
from crsd.scheduler.state.leader_state import LeaderState, Ordered
from crsd.scheduler.strategies.order import STRATEGIES
from crsd.scheduler.strategies.ordered import added_overload, admitted, lost_headroom, make_ordered
from crsd.scheduler.strategies.repair import repair, repair_as_advised
from crsd.scheduler.whole_plan import WholePlanning, restart_warnings
from crsd.settings.schema import Settings

MOST_KEPT = 25
"""How many moves of the earlier advice are judged again. Each costs about as much as a round."""


def advise(
    cluster: Cluster, settings: Settings, history: History, state: LeaderState, earlier: Sequence[AdvisedChain] = ()
) -> Proposed:
    """All that crsd would do of its own accord. What it has advised `earlier` stays for as long as it pays."""
    gate = _gate(cluster, settings, state)
    planning = WholePlanning(gate, None)
    planning.policy = _Steadfast(make_policy(settings, history), planning, earlier)
    base = planning.draft.fork()
    before = planning.forecast.loads(base.assignment)
    _keep_repairs(planning, earlier)
    planning.run()
    own = [chain for chain in planning.chains if WORK_TABLE[chain[0].work].automatic]
    for chain in planning.chains:
        if not WORK_TABLE[chain[0].work].automatic:
            base.assignment.make(chain)
    after = planning.forecast.loads(planning.draft.assignment)
    return _proposed(gate, Proposed(_with_their_needs(base, own), before=before, after=after))


def _keep_repairs(planning: WholePlanning, earlier: Sequence[AdvisedChain]) -> None:
    """Between like guests or like nodes, noise would choose another repair each time that it is asked for."""
    kept = [one for one in earlier if one.moves[0].work is Work.REPAIR and len(steps_of(one.moves)) == 1][:MOST_KEPT]
    if kept:
        for strategy in STRATEGIES[: STRATEGIES.index(repair)]:
            strategy(planning)
        planning.search(lambda draft: repair_as_advised(draft, kept))


def plan_move(cluster: Cluster, settings: Settings, state: LeaderState, word: str, target: str | None) -> Proposed:
    """One guest's move to this node, or else to the best. It has no chain if it is refused, or the guest is there."""
    gate = _gate(cluster, settings, state)
    index = gate.index
    guest = require_guest(word, index.guests)
    if target is not None:
        require_node(target, index.number)
    # A waiting order for this guest is about to be replaced. The others keep their room.
    others = {key: own for key, own in state.ordered.items() if all(move.sid != guest.sid for move in own.moves)}
    gate = Gate(index, replace(state, ordered=others))
    draft = Draft(gate, StartQueue(gate).assignment.settled())
    make_ordered(draft)
    forecast = Forecast(gate)
    before = forecast.loads(draft.assignment)
    proposed = Proposed(before=before, after=before, sid=guest.sid, name=guest.name, source=guest.node)
    if guest.node == target and not guest.migrating_to:
        return proposed
    step = _chosen_step(draft, guest.sid, target)
    if isinstance(step, Refusal) or state.paused:
        return replace(proposed, refusal=Names(index.guests).refusal(step if isinstance(step, Refusal) else PAUSED))
    trial = draft.fork()
    trial.apply([step])
    chain = forecast.make(draft.chain([step], "ordered by hand"))
    # A person may pass over soft rules, overload a node and use up headroom, but is told.
    doubts = (
        gate.refusal(draft.assignment, step.unit, step.target, Overrides(Work.MANUAL)),
        added_overload(draft.assignment, trial.assignment),
        lost_headroom(draft, chain),
    )
    warnings = tuple(doubt.detail for doubt in doubts if doubt)
    after = forecast.loads(trial.assignment)
    return _proposed(gate, replace(proposed, chains=(AdvisedChain(chain),), after=after, warnings=warnings))


def _gate(cluster: Cluster, settings: Settings, state: LeaderState) -> Gate:
    index = ClusterIndex(cluster, settings)
    if index.rulebook.error:
        raise InputError(index.rulebook.error)
    return Gate(index, state)


def _chosen_step(draft: Draft, sid: str, target: str | None) -> Step | Refusal:
    gate = draft.gate
    unit = draft.assignment.unit(sid)
    overrides = Overrides(Work.MANUAL, waived=SOFT)
    if target is None:
        return direct_step(draft, unit, overrides) or gate.obstacles(draft.assignment, unit, overrides)[sid]
    node = draft.index.number[target]
    refusal = gate.why_stays(draft.assignment, unit, overrides, draft.index.guests[sid])
    refusal = refusal or gate.refusal(draft.assignment, unit, node, overrides)
    return refusal or Step(unit, draft.assignment.node_of(sid), node, overrides)


def _proposed(gate: Gate, proposed: Proposed) -> Proposed:
    """With what each move costs, the warnings that they call for, and the guests' names."""
    index = gate.index
    names = Names(index.guests)
    moves = [move for chain in proposed.chains for move in chain.moves]
    warnings = (*proposed.warnings, *restart_warnings(index, moves), *explained_risks(moves, index.nodes, index.guests))
    return replace(
        proposed,
        chains=tuple(replace(chain, moves=names.moves(chain.moves)) for chain in proposed.chains),
        costs=tuple(_cost(gate, move) for move in moves),
        warnings=names.sentences(warnings),
    )


def _cost(gate: Gate, move: Move) -> Cost:
    guest = gate.index.guests[move.sid]
    return Cost(guest.arrival_size, gate.leader_state.durations.likely_s(guest, move.source, move.target))


def _with_their_needs(base: Draft, chains: Iterable[Chain]) -> tuple[AdvisedChain, ...]:
    advised: list[AdvisedChain] = []
    before = base.assignment
    for chain in chains:
        after = before.copy()
        after.make(chain)
        part = AdvisedChain(chain, adds_overload=added_overload(before, after) is not None)
        advised.append(replace(part, needs=tuple(one.id for one in _needed(base, advised, part))))
        before = after
    return tuple(advised)


def _needed(base: Draft, earlier: list[AdvisedChain], part: AdvisedChain) -> list[AdvisedChain]:
    """Few of the earlier chains with which this one holds. It holds with all of them."""

    def holds(first: list[AdvisedChain]) -> bool:
        draft = base.fork()
        for one in with_needs(earlier, (one.id for one in first)) if first else ():
            draft.assignment.make(one.moves)
        approved = tuple(replace(move, work=Work.APPROVED) for move in part.moves)
        ordered = Ordered(approved, not part.adds_overload, WORK_TABLE[part.moves[0].work].keeps_headroom)
        return not isinstance(admitted(draft, ordered), Refusal)

    if holds([]):
        return []
    ruled = base.index.rulebook.of
    targets = {move.target for move in part.moves}
    sids = {move.sid for move in part.moves}
    partners = {partner for sid in sids for rule in ruled.get(sid, ()) for partner in rule.guests} | sids
    needed = [one for one in earlier if any(move.source in targets or move.sid in partners for move in one.moves)]
    if not holds(needed):
        return earlier.copy()
    for one in needed[::-1]:
        if holds(fewer := [other for other in needed if other is not one]):
            needed = fewer
    return needed


class _Steadfast:
    """A policy that first proposes what was advised earlier, so that noise does not change it under a reader."""

    def __init__(self, policy: Policy, planning: WholePlanning, earlier: Sequence[AdvisedChain]) -> None:
        self._policy = policy
        self._planning = planning
        chains = (one.moves for one in earlier if len(steps_of(one.moves)) == 1)
        self._earlier = [chain for chain in chains if WORK_TABLE[chain[0].work].by_policy][:MOST_KEPT]

    def propose(self, view: PolicyView) -> PolicyDecision:
        while self._earlier:
            if proposal := self._again(view, self._earlier[0]):
                return (proposal,)
            del self._earlier[0]
        return self._policy.propose(view)

    def _again(self, view: PolicyView, chain: Chain) -> Proposal | None:
        gated = self._planning.view()
        move = chain[0]
        overloaded = view.overloaded()
        # Relief that has become necessary since must not find its room taken by older, lesser advice.
        if overloaded and move.source not in overloaded:
            return None
        work = Work.OVERLOAD if overloaded else Work.EVENNESS
        if gated.gate.step_refusal(gated.assignment, chain, Overrides(work)):
            return None
        (verdict,) = self.appraise(view, tuple(own.sid for own in chain), (move.target,))
        proposal = Proposal(move.sid, move.target, work, "")
        return None if verdict.refusal or isinstance(gated.admit(proposal), Refusal) else proposal

    def decide(self, view: PolicyView, now_s: float) -> PolicyDecision:
        return self._policy.decide(view, now_s)

    def appraise(self, view: PolicyView, sids: tuple[str, ...], targets: tuple[str, ...]) -> tuple[Verdict, ...]:
        return self._policy.appraise(view, sids, targets)
