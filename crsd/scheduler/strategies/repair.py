"""Repairing broken rules.

Each chain leaves its rule with fewer violations, and the gate lets no move add one, so repairs cannot go in circles.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from crsd.model.cluster import Rule
from crsd.model.moves import AdvisedChain, Reason, Refusal, Skipped, Work
from crsd.scheduler.constraints.barrier import PREFERENCES, BarrierKind
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.rules.describe import describe
from crsd.scheduler.search.draft import Draft, Step
from crsd.scheduler.search.exhaustive import MOST_WANTED, Goal, search_exhaustively
from crsd.scheduler.search.room import direct_steps, find_steps, steps_making_room
from crsd.scheduler.search.target import possible_targets
from crsd.scheduler.state.assignment import Unit
from crsd.scheduler.strategies.base import Planning
from crsd.scheduler.strategies.gather import gathering_steps
from crsd.scheduler.strategies.ordered import added_overload
from crsd.scheduler.strategies.spread import is_even, spread
from crsd.scheduler.strategies.violations import (
    broken_rules,
    movable_violators,
    still_violates,
    violations,
    violators,
    wanted_nodes,
)

_CAREFUL = Overrides(Work.REPAIR, waived=frozenset({BarrierKind.BROKEN}))
_YIELDING = Overrides(Work.REPAIR, waived=PREFERENCES)
_SPREADING = Overrides(Work.REPAIR, waived=PREFERENCES - {BarrierKind.SPREAD})
_NO_MEETING = Refusal(Reason.RULE, "the rule's other guests cannot all join it")
_MOST_GOALS = 100
"""For one rule: more than any budget would let the search try."""
_ORDER = {"nodes": 0, "together": 1, "apart": 2}
"""The rules that leave the least choice are repaired first."""


def repair(planning: Planning) -> None:
    """Repair as many strict rules as can be."""
    assignment = planning.draft.assignment
    if broken := broken_rules(assignment, planning.broken):
        planning.search(_repair, task=(broken, bool(assignment.in_transit)))


def repair_as_advised(draft: Draft, earlier: Iterable[AdvisedChain]) -> Draft:
    """Make those of these single steps that still repair a rule, and harm no more than they did."""
    index = draft.index
    for chain in earlier:
        move = chain.moves[0]
        if draft.gate.step_refusal(draft.assignment, chain.moves, _CAREFUL):
            continue
        unit = draft.assignment.unit(move.sid, soft=True)
        step = Step(unit, index.number[move.source], index.number[move.target], _CAREFUL)
        trial = draft.fork()
        trial.apply([step])
        rules = broken_rules(draft.assignment, index.rulebook.of.get(move.sid, ()))
        mended = [rule for rule in rules if violations(trial.assignment, rule) < violations(draft.assignment, rule)]
        is_whole = {guest.sid for guest in unit} == {own.sid for own in chain.moves}
        if mended and is_whole and (chain.adds_overload or not added_overload(draft.assignment, trial.assignment)):
            draft.commit([step], _reason(mended[0]))
    return draft


def _repair(start: Draft) -> Draft:
    rulebook = start.index.rulebook
    hopeless = rulebook.unsatisfiable
    broken = [rule for rule in broken_rules(start.assignment) if not all(sid in hopeless for sid in rule.guests)]
    draft = _mend(start, [rule for rule in broken if not rulebook.only_spreads(rule)])
    for rule in filter(rulebook.only_spreads, broken):
        for overrides in (_CAREFUL, _SPREADING):
            spread(draft, rule, overrides)
    return draft


def _mend(start: Draft, broken: list[Rule]) -> Draft:
    """Repair rules that can hold."""
    if not broken:
        return start
    broken.sort(key=lambda rule: _ORDER[rule.type])
    draft = start.fork()
    for rule in broken:
        for overrides in (_CAREFUL, _YIELDING):
            _REPAIRS[rule.type](draft, rule, overrides)
    if not any(violations(draft.assignment, rule) for rule in broken):
        return draft

    goals = list(islice((goal for rule in broken for goal in _goals(start, rule)), MOST_WANTED + 1))
    unmet = any(violations(draft.assignment, goal.rule) > goal.tolerated for goal in goals)
    if unmet and _search(afresh := start.fork(), goals):
        return afresh
    for rule in broken:
        for goal in _goals(draft, rule):
            if violations(draft.assignment, goal.rule) > goal.tolerated:
                _search(draft, [goal])
    return draft


def unrepaired(draft: Draft, among: list[Rule]) -> list[Skipped]:
    """The guests that break one of these strict rules, each with what keeps it from repairing it."""
    assignment = draft.assignment
    names = draft.index.names
    skipped = []
    for rule in broken_rules(assignment, among):
        broken = describe(rule)
        outnumbered = draft.index.rulebook.only_spreads(rule)
        settled = outnumbered and is_even(draft, rule)
        otherwise = Refusal(Reason.CONTRADICTION, outnumbered) if outnumbered else _NO_MEETING
        for unit in violators(assignment, rule):
            obstacles = {} if settled else _obstacles(draft, rule, unit)
            for guest in unit:
                refusal = obstacles.get(guest.sid, otherwise)
                if refusal.reason is not Reason.CONTRADICTION:
                    refusal = replace(refusal, detail=f"it breaks {broken}, but {refusal.detail}")
                skipped.append(Skipped(guest.sid, names[assignment.node_of(guest.sid)], refusal))
    return skipped


def _obstacles(draft: Draft, rule: Rule, unit: Unit) -> dict[str, Refusal]:
    """By sid: what keeps a violator from the nodes where it would repair the rule."""
    gate, assignment = draft.gate, draft.assignment
    domains = draft.index.rulebook.domains(rule)
    if gate.separates(rule):
        elsewhere = ~domains.around(assignment.node_of(unit[0].sid))
        return gate.obstacles(assignment, unit, _YIELDING, elsewhere)
    wanted = wanted_nodes(assignment, rule, unit)
    if rule.type == "apart":
        wanted &= gate.in_service
        return gate.obstacles(assignment, unit, _SPREADING, wanted) if wanted.any() else {}
    return gate.obstacles(assignment, unit, _YIELDING, wanted if wanted.any() else None)


def _reason(rule: Rule) -> str:
    return f"repairs {describe(rule)}"


def _repair_nodes(draft: Draft, rule: Rule, overrides: Overrides) -> None:
    assignment = draft.assignment
    inside = draft.index.flags(rule.nodes)
    for violator in reversed(violators(assignment, rule, soft=overrides is _CAREFUL)):
        unit = assignment.unit(violator[0].sid, soft=overrides is _CAREFUL)
        if not inside[assignment.node_of(unit[0].sid)] and (steps := find_steps(draft, unit, overrides, inside)):
            draft.commit(steps, _reason(rule))


def _repair_apart(draft: Draft, rule: Rule, overrides: Overrides) -> None:
    assignment = draft.assignment
    soft = overrides is _CAREFUL
    domains = draft.index.rulebook.domains(rule)
    for find in (direct_steps, steps_making_room):
        for unit in movable_violators(draft, rule, overrides, soft=soft):
            if not still_violates(assignment, rule, unit):
                continue
            elsewhere = ~domains.around(assignment.node_of(unit[0].sid))
            if steps := find(draft, assignment.unit(unit[0].sid, soft=soft), overrides, elsewhere):
                draft.commit(steps, _reason(rule))


def _repair_together(draft: Draft, rule: Rule, overrides: Overrides) -> None:
    if steps := gathering_steps(draft, rule, overrides, soft=overrides is _CAREFUL):
        draft.commit(steps, _reason(rule))


_REPAIRS = {"nodes": _repair_nodes, "together": _repair_together, "apart": _repair_apart}


def _goals(draft: Draft, rule: Rule) -> list[Goal]:
    """What a search could hope to achieve for a rule, given the guests that can go nowhere."""
    assignment = draft.assignment
    if draft.budget.states <= 0:
        return []

    def can_go(unit: Unit) -> bool:
        if not draft.gate.may_leave(assignment, unit, _YIELDING):
            return False
        possible = possible_targets(draft, unit, _YIELDING)
        return bool((possible & wanted_nodes(assignment, rule, unit) if rule.type == "nodes" else possible).any())

    units = violators(assignment, rule)
    members = set(rule.guests)
    if rule.type == "nodes":
        hopeful = islice(filter(can_go, units), _MOST_GOALS)
        parts = [tuple(guest.sid for guest in unit if guest.sid in members) for unit in hopeful]
        return [Goal(replace(rule, guests=sids)) for sids in parts]
    fixed = {guest.sid for unit in units if not can_go(unit) for guest in unit} & members
    tolerated = violations(assignment, replace(rule, guests=tuple(fixed)))
    hopeless = tolerated > 0 if rule.type == "together" else tolerated >= violations(assignment, rule)
    return [Goal(rule, tolerated)] if units and not hopeless else []


def _search(draft: Draft, goals: list[Goal]) -> bool:
    """Search for a way to meet all of these goals, and commit it if there is one."""
    if len(goals) > MOST_WANTED:
        return False
    wanted = {
        guest.sid: _CAREFUL for goal in goals for unit in violators(draft.assignment, goal.rule) for guest in unit
    }
    steps = search_exhaustively(draft, goals, wanted, _CAREFUL)
    if steps:
        draft.commit(steps, "repairs " + " and ".join(dict.fromkeys(describe(goal.rule) for goal in goals)))
    return bool(steps)
