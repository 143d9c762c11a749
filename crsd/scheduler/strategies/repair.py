"""Mending broken rules.

Each chain leaves its rule with fewer faults, and the gate lets no move add one, so repairs cannot go round in circles.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from crsd.model.cluster import Rule
from crsd.model.moves import Reason, Refusal, Skipped, Work
from crsd.scheduler.constraints.overrides import PREFERENCES, BarrierKind, Overrides
from crsd.scheduler.rules.describe import describe
from crsd.scheduler.rules.rulebook import faults
from crsd.scheduler.search.draft import Draft, Step, moves_in
from crsd.scheduler.search.exhaustive import MOST_WANTED, Goal, search
from crsd.scheduler.state.arrays import Flags
from crsd.scheduler.state.assignment import Assignment, Unit, footprint

_CAREFUL = Overrides(Work.REPAIR, waived=frozenset({BarrierKind.BROKEN}))
_YIELDING = Overrides(Work.REPAIR, waived=PREFERENCES)
_NO_MEETING = Refusal(Reason.RULE, "the rule's other guests cannot all join it")
_MEETING_PLACES = 4
_MOST_GOALS = 100
"""For one rule: more than any allowance of effort would let the search try."""
_ORDER = {"nodes": 0, "together": 1, "apart": 2}
"""The rules that leave the least choice are mended first."""


def broken_rules(assignment: Assignment) -> list[Rule]:
    """The strict rules that do not hold."""
    return [rule for rule in assignment.index.rulebook.rules if rule.strict and _faults(assignment, rule)]


def repair(start: Draft) -> Draft:
    """A fork of the mover that has mended as many strict rules as it can."""
    frozen = start.index.rulebook.frozen
    broken = [rule for rule in broken_rules(start.assignment) if not all(sid in frozen for sid in rule.guests)]
    broken.sort(key=lambda rule: _ORDER[rule.type])
    if not broken:
        return start
    draft = start.fork()
    for rule in broken:
        for overrides in (_CAREFUL, _YIELDING):
            _REPAIRS[rule.type](draft, rule, overrides)
    if not any(_faults(draft.assignment, rule) for rule in broken):
        return draft

    goals = list(islice((goal for rule in broken for goal in _goals(start, rule)), MOST_WANTED + 1))
    unmet = any(_faults(draft.assignment, goal.rule) > goal.tolerated for goal in goals)
    if unmet and _search(afresh := start.fork(), goals):
        return afresh
    for rule in broken:
        for goal in _goals(draft, rule):
            if _faults(draft.assignment, goal.rule) > goal.tolerated:
                _search(draft, [goal])
    return draft


def unrepaired(draft: Draft) -> list[Skipped]:
    """The guests that break a strict rule, each with what keeps it from mending it."""
    gate = draft.gate
    assignment = draft.assignment
    names = draft.index.names
    skipped = []
    for rule in broken_rules(assignment):
        wanted = _wanted_nodes(assignment, rule)
        broken = describe(rule)
        for unit in _culprits(assignment, rule):
            obstacles = gate.obstacles(assignment, unit, _YIELDING, wanted)
            for guest in unit:
                refusal = obstacles.get(guest.sid, _NO_MEETING)
                if refusal.reason is not Reason.CONTRADICTION:
                    refusal = replace(refusal, detail=f"it breaks {broken}, but {refusal.detail}")
                skipped.append(Skipped(guest.sid, names[assignment.node_of(guest.sid)], refusal))
    return skipped


def heed_preferences(draft: Draft, *, strict: bool) -> None:
    """Fail guests back under strict rules, or satisfy soft rules.

    Only direct moves are made, and only to nodes that they leave below `cpu_high` and `memory_high`: a guest that
    left to relieve an overload must not bring it back.
    """
    assignment = draft.assignment
    high = draft.index.settings.balancer.steady
    overrides = Overrides(Work.REPAIR if strict else Work.EVENNESS)
    for rule in draft.index.rulebook.rules:
        if rule.strict != strict or not (rule.failback if rule.type == "nodes" else not strict):
            continue
        for unit in _displeased(draft, rule):
            if all(guest.sid not in assignment.moved for guest in unit):
                cpu, mem = draft.shares(unit)
                calm = (cpu <= high.cpu_high) & (mem <= high.memory_high)
                if step := draft.direct(unit, overrides, calm & _improving(draft, rule, unit)):
                    draft.commit([step], f"{'fails back under' if rule.type == 'nodes' else 'heeds'} {describe(rule)}")


def _improving(draft: Draft, rule: Rule, unit: Unit) -> Flags:
    """Where the unit would satisfy a preference better than it does now."""
    if rule.type != "apart":
        return _wanted_nodes(draft.assignment, rule)
    company = draft.gate.company(draft.assignment, rule, unit)
    fewer: Flags = company < company[draft.assignment.node_of(unit[0].sid)]
    return fewer


def _displeased(draft: Draft, rule: Rule) -> Iterator[Unit]:
    """The units that a preference would have elsewhere, each judged after the moves of those before it."""
    assignment = draft.assignment
    if rule.type == "nodes":
        ranks, best = draft.gate.priorities(rule)
        yield from (assignment.unit(sid, soft=True) for sid in rule.guests if ranks[assignment.node_of(sid)] < best)
        return
    for unit in _movable(draft, rule, Overrides(Work.EVENNESS), soft=True):
        if _still_at_fault(assignment, rule, unit):
            yield assignment.unit(unit[0].sid, soft=True)


def _faults(assignment: Assignment, rule: Rule) -> int:
    names = assignment.index.names
    return faults(rule, [names[assignment.node_of(sid)] for sid in rule.guests], rule.nodes)


def _culprits(assignment: Assignment, rule: Rule, *, soft: bool = False) -> list[Unit]:
    """The units that have a part in a rule's faults, the cheapest to move first."""
    index = assignment.index
    places = {sid: assignment.node_of(sid) for sid in rule.guests}
    company = Counter(places.values())
    if rule.type == "nodes":
        sids = [sid for sid, node in places.items() if index.names[node] not in rule.nodes]
    elif rule.type == "apart":
        sids = [sid for sid, node in places.items() if company[node] > 1]
    else:
        sids = list(places) if len(company) > 1 else []

    def cost(unit: Unit) -> tuple[bool, bool, int, int]:
        restarts = any(guest.is_container and guest.state == "running" for guest in unit)
        return restarts, unit[0].sid in assignment.moved, len(unit), footprint(unit)

    return sorted(assignment.units((index.guests[sid] for sid in sids), soft=soft), key=cost)


def _movable(draft: Draft, rule: Rule, overrides: Overrides, *, soft: bool) -> list[Unit]:
    assignment = draft.assignment
    return [
        unit for unit in _culprits(assignment, rule, soft=soft) if not draft.gate.mobility(assignment, unit, overrides)
    ]


def _still_at_fault(assignment: Assignment, rule: Rule, unit: Unit) -> bool:
    """For a former culprit of an `apart` or `together` rule."""
    company = int(assignment.rule_counts(rule).placed[assignment.node_of(unit[0].sid)])
    return company > 1 if rule.type == "apart" else company < len(rule.guests)


def _wanted_nodes(assignment: Assignment, rule: Rule) -> Flags:
    """Where a culprit would have to go."""
    index = assignment.index
    if rule.type == "together":
        return assignment.rule_counts(rule).placed > 0
    return index.flags(rule.nodes) if rule.type == "nodes" else np.ones(len(index.names), dtype=bool)


def _reason(rule: Rule) -> str:
    return f"mends {describe(rule)}"


def _repair_nodes(draft: Draft, rule: Rule, overrides: Overrides) -> None:
    assignment = draft.assignment
    inside = draft.index.flags(rule.nodes)
    for culprit in reversed(_culprits(assignment, rule, soft=overrides is _CAREFUL)):
        unit = assignment.unit(culprit[0].sid, soft=overrides is _CAREFUL)
        if not inside[assignment.node_of(unit[0].sid)] and (steps := draft.rehome(unit, overrides, inside)):
            draft.commit(steps, _reason(rule))


def _repair_apart(draft: Draft, rule: Rule, overrides: Overrides) -> None:
    assignment = draft.assignment
    soft = overrides is _CAREFUL
    for unit in _movable(draft, rule, overrides, soft=soft):
        if _still_at_fault(assignment, rule, unit) and (
            step := draft.direct(assignment.unit(unit[0].sid, soft=soft), overrides)
        ):
            draft.commit([step], _reason(rule))
    for unit in _movable(draft, rule, overrides, soft=soft):
        if not _still_at_fault(assignment, rule, unit):
            continue
        if steps := draft.with_room(assignment.unit(unit[0].sid, soft=soft), overrides):
            draft.commit(steps, _reason(rule))


def _repair_together(draft: Draft, rule: Rule, overrides: Overrides) -> None:
    """Gather all guests on one of their nodes or on a third, whichever takes the fewest moves."""
    assignment = draft.assignment
    pieces = _culprits(assignment, rule, soft=overrides is _CAREFUL)
    if not pieces:
        return
    possible = np.ones(len(draft.index.names), dtype=bool)
    for piece in pieces:
        own = draft.possible(piece, overrides) & (not draft.gate.mobility(assignment, piece, overrides))
        own[assignment.node_of(piece[0].sid)] = True
        possible &= own
        if not possible.any():
            return
    hosts = [node for piece in reversed(pieces) if possible[node := assignment.node_of(piece[0].sid)]]
    by_strain = np.argsort(draft.strain(tuple(chain.from_iterable(pieces))), kind="stable")
    others = [node for node in by_strain[possible[by_strain]][: 2 * _MEETING_PLACES].tolist() if node not in hosts]

    best: list[Step] | None = None
    for target in hosts[:_MEETING_PLACES] + others[:_MEETING_PLACES]:
        coming = [piece for piece in pieces if assignment.node_of(piece[0].sid) != target]
        if best is None or sum(map(len, coming)) < moves_in(best):
            steps = _gather(draft.fork(), coming, target, overrides)
            if steps and (best is None or moves_in(steps) < moves_in(best)):
                best = steps
    if best:
        draft.commit(best, _reason(rule))


def _gather(draft: Draft, pieces: list[Unit], target: int, overrides: Overrides) -> list[Step] | None:
    steps = []
    for piece in pieces:
        if not (more := draft.rehome(piece, overrides, draft.index.flags([draft.index.names[target]]))):
            return None
        draft.apply(more)
        steps += more
    return steps


_REPAIRS = {"nodes": _repair_nodes, "together": _repair_together, "apart": _repair_apart}


def _goals(draft: Draft, rule: Rule) -> list[Goal]:
    """What a search could hope to achieve for a rule, given the guests that can go nowhere."""
    assignment = draft.assignment
    if draft.budget.states <= 0:
        return []

    def can_go(unit: Unit) -> bool:
        if draft.gate.mobility(assignment, unit, _YIELDING):
            return False
        possible = draft.possible(unit, _YIELDING)
        return bool((possible & _wanted_nodes(assignment, rule) if rule.type == "nodes" else possible).any())

    culprits = _culprits(assignment, rule)
    members = set(rule.guests)
    if rule.type == "nodes":
        hopeful = islice(filter(can_go, culprits), _MOST_GOALS)
        parts = [tuple(guest.sid for guest in unit if guest.sid in members) for unit in hopeful]
        return [Goal(replace(rule, guests=sids)) for sids in parts]
    fixed = {guest.sid for unit in culprits if not can_go(unit) for guest in unit} & members
    tolerated = _faults(assignment, replace(rule, guests=tuple(fixed)))
    hopeless = tolerated > 0 if rule.type == "together" else tolerated >= _faults(assignment, rule)
    return [Goal(rule, tolerated)] if culprits and not hopeless else []


def _search(draft: Draft, goals: list[Goal]) -> bool:
    """Search for a way to meet all of these goals, and commit it if there is one."""
    if len(goals) > MOST_WANTED:
        return False
    wanted = {
        guest.sid: _CAREFUL for goal in goals for unit in _culprits(draft.assignment, goal.rule) for guest in unit
    }
    steps = search(draft, goals, wanted, _CAREFUL)
    if steps:
        draft.commit(steps, "mends " + " and ".join(dict.fromkeys(describe(goal.rule) for goal in goals)))
    return bool(steps)
