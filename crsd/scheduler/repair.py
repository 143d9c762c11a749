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
from crsd.scheduler.mover import Mover, Step, moves_in
from crsd.scheduler.options import Flags
from crsd.scheduler.rules.book import faults
from crsd.scheduler.rules.names import describe
from crsd.scheduler.search import MOST_WANTED, Goal, search
from crsd.scheduler.survey import Layout, Unit, footprint
from crsd.scheduler.terms import PREFERENCES, Kind, Terms

_CAREFUL = Terms(Work.REPAIR, waived=frozenset({Kind.BROKEN}))
_YIELDING = Terms(Work.REPAIR, waived=PREFERENCES)
_NO_MEETING = Refusal(Reason.RULE, "the rule's other guests cannot all join it")
_MEETING_PLACES = 4
_MOST_GOALS = 100
"""For one rule: more than any allowance of effort would let the search try."""
_ORDER = {"nodes": 0, "together": 1, "apart": 2}
"""The rules that leave the least choice are mended first."""


def broken_rules(layout: Layout) -> list[Rule]:
    """The strict rules that do not hold."""
    return [rule for rule in layout.survey.rulebook.rules if rule.strict and _faults(layout, rule)]


def repair(start: Mover) -> Mover:
    """A fork of the mover that has mended as many strict rules as it can."""
    frozen = start.survey.rulebook.frozen
    broken = [rule for rule in broken_rules(start.layout) if not all(sid in frozen for sid in rule.guests)]
    broken.sort(key=lambda rule: _ORDER[rule.type])
    if not broken:
        return start
    mover = start.fork()
    for rule in broken:
        for terms in (_CAREFUL, _YIELDING):
            _MENDERS[rule.type](mover, rule, terms)
    if not any(_faults(mover.layout, rule) for rule in broken):
        return mover

    goals = list(islice((goal for rule in broken for goal in _goals(start, rule)), MOST_WANTED + 1))
    unmet = any(_faults(mover.layout, goal.rule) > goal.tolerated for goal in goals)
    if unmet and _search(afresh := start.fork(), goals):
        return afresh
    for rule in broken:
        for goal in _goals(mover, rule):
            if _faults(mover.layout, goal.rule) > goal.tolerated:
                _search(mover, [goal])
    return mover


def unmended(mover: Mover) -> list[Skipped]:
    """The guests that break a strict rule, each with what keeps it from mending it."""
    gate, layout, names = mover.gate, mover.layout, mover.survey.names
    skipped = []
    for rule in broken_rules(layout):
        wanted, broken = _wanted_nodes(layout, rule), describe(rule)
        for unit in _culprits(layout, rule):
            obstacles = gate.obstacles(layout, unit, _YIELDING, wanted)
            for guest in unit:
                refusal = obstacles.get(guest.sid, _NO_MEETING)
                if refusal.reason is not Reason.CONTRADICTION:
                    refusal = replace(refusal, detail=f"it breaks {broken}, but {refusal.detail}")
                skipped.append(Skipped(guest.sid, names[layout.node_of(guest.sid)], refusal))
    return skipped


def heed_preferences(mover: Mover, *, strict: bool) -> None:
    """Fail guests back under strict rules, or satisfy soft rules.

    Only direct moves are made, and only to nodes that they leave below `cpu_high` and `memory_high`: a guest that
    left to relieve an overload must not bring it back.
    """
    layout, high = mover.layout, mover.survey.settings.balancer.steady
    terms = Terms(Work.REPAIR if strict else Work.EVENNESS)
    for rule in mover.survey.rulebook.rules:
        if rule.strict != strict or not (rule.failback if rule.type == "nodes" else not strict):
            continue
        for unit in _displeased(mover, rule):
            if all(guest.sid not in layout.moved for guest in unit):
                cpu, mem = mover.shares(unit)
                calm = (cpu <= high.cpu_high) & (mem <= high.memory_high)
                if step := mover.direct(unit, terms, calm & _improving(mover, rule, unit)):
                    mover.commit([step], f"{'fails back under' if rule.type == 'nodes' else 'heeds'} {describe(rule)}")


def _improving(mover: Mover, rule: Rule, unit: Unit) -> Flags:
    """Where the unit would satisfy a preference better than it does now."""
    if rule.type != "apart":
        return _wanted_nodes(mover.layout, rule)
    company = mover.gate.company(mover.layout, rule, unit)
    fewer: Flags = company < company[mover.layout.node_of(unit[0].sid)]
    return fewer


def _displeased(mover: Mover, rule: Rule) -> Iterator[Unit]:
    """The units that a preference would have elsewhere, each judged after the moves of those before it."""
    layout = mover.layout
    if rule.type == "nodes":
        ranks, best = mover.gate.priorities(rule)
        yield from (layout.unit(sid, soft=True) for sid in rule.guests if ranks[layout.node_of(sid)] < best)
        return
    for unit in _movable(mover, rule, Terms(Work.EVENNESS), soft=True):
        if _still_at_fault(layout, rule, unit):
            yield layout.unit(unit[0].sid, soft=True)


def _faults(layout: Layout, rule: Rule) -> int:
    names = layout.survey.names
    return faults(rule, [names[layout.node_of(sid)] for sid in rule.guests], rule.nodes)


def _culprits(layout: Layout, rule: Rule, *, soft: bool = False) -> list[Unit]:
    """The units that have a part in a rule's faults, the cheapest to move first."""
    survey, places = layout.survey, {sid: layout.node_of(sid) for sid in rule.guests}
    company = Counter(places.values())
    if rule.type == "nodes":
        sids = [sid for sid, node in places.items() if survey.names[node] not in rule.nodes]
    elif rule.type == "apart":
        sids = [sid for sid, node in places.items() if company[node] > 1]
    else:
        sids = list(places) if len(company) > 1 else []

    def cost(unit: Unit) -> tuple[bool, bool, int, int]:
        restarts = any(guest.is_container and guest.state == "running" for guest in unit)
        return restarts, unit[0].sid in layout.moved, len(unit), footprint(unit)

    return sorted(layout.units((survey.guests[sid] for sid in sids), soft=soft), key=cost)


def _movable(mover: Mover, rule: Rule, terms: Terms, *, soft: bool) -> list[Unit]:
    layout = mover.layout
    return [unit for unit in _culprits(layout, rule, soft=soft) if not mover.gate.mobility(layout, unit, terms)]


def _still_at_fault(layout: Layout, rule: Rule, unit: Unit) -> bool:
    """For a former culprit of an `apart` or `together` rule."""
    company = int(layout.census(rule).placed[layout.node_of(unit[0].sid)])
    return company > 1 if rule.type == "apart" else company < len(rule.guests)


def _wanted_nodes(layout: Layout, rule: Rule) -> Flags:
    """Where a culprit would have to go."""
    survey = layout.survey
    if rule.type == "together":
        return layout.census(rule).placed > 0
    return survey.flags(rule.nodes) if rule.type == "nodes" else np.ones(len(survey.names), dtype=bool)


def _reason(rule: Rule) -> str:
    return f"mends {describe(rule)}"


def _mend_nodes(mover: Mover, rule: Rule, terms: Terms) -> None:
    layout, inside = mover.layout, mover.survey.flags(rule.nodes)
    for culprit in reversed(_culprits(layout, rule, soft=terms is _CAREFUL)):
        unit = layout.unit(culprit[0].sid, soft=terms is _CAREFUL)
        if not inside[layout.node_of(unit[0].sid)] and (steps := mover.rehome(unit, terms, inside)):
            mover.commit(steps, _reason(rule))


def _mend_apart(mover: Mover, rule: Rule, terms: Terms) -> None:
    layout, soft = mover.layout, terms is _CAREFUL
    for unit in _movable(mover, rule, terms, soft=soft):
        if _still_at_fault(layout, rule, unit) and (step := mover.direct(layout.unit(unit[0].sid, soft=soft), terms)):
            mover.commit([step], _reason(rule))
    for unit in _movable(mover, rule, terms, soft=soft):
        if not _still_at_fault(layout, rule, unit):
            continue
        if steps := mover.with_room(layout.unit(unit[0].sid, soft=soft), terms):
            mover.commit(steps, _reason(rule))


def _mend_together(mover: Mover, rule: Rule, terms: Terms) -> None:
    """Gather all guests on one of their nodes or on a third, whichever takes the fewest moves."""
    layout = mover.layout
    pieces = _culprits(layout, rule, soft=terms is _CAREFUL)
    if not pieces:
        return
    possible = np.ones(len(mover.survey.names), dtype=bool)
    for piece in pieces:
        own = mover.possible(piece, terms) & (not mover.gate.mobility(layout, piece, terms))
        own[layout.node_of(piece[0].sid)] = True
        possible &= own
        if not possible.any():
            return
    hosts = [node for piece in reversed(pieces) if possible[node := layout.node_of(piece[0].sid)]]
    by_strain = np.argsort(mover.strain(tuple(chain.from_iterable(pieces))), kind="stable")
    others = [node for node in by_strain[possible[by_strain]][: 2 * _MEETING_PLACES].tolist() if node not in hosts]

    best: list[Step] | None = None
    for target in hosts[:_MEETING_PLACES] + others[:_MEETING_PLACES]:
        coming = [piece for piece in pieces if layout.node_of(piece[0].sid) != target]
        if best is None or sum(map(len, coming)) < moves_in(best):
            steps = _gather(mover.fork(), coming, target, terms)
            if steps and (best is None or moves_in(steps) < moves_in(best)):
                best = steps
    if best:
        mover.commit(best, _reason(rule))


def _gather(mover: Mover, pieces: list[Unit], target: int, terms: Terms) -> list[Step] | None:
    steps = []
    for piece in pieces:
        if not (more := mover.rehome(piece, terms, mover.survey.flags([mover.survey.names[target]]))):
            return None
        mover.apply(more)
        steps += more
    return steps


_MENDERS = {"nodes": _mend_nodes, "together": _mend_together, "apart": _mend_apart}


def _goals(mover: Mover, rule: Rule) -> list[Goal]:
    """What a search could hope to achieve for a rule, given the guests that can go nowhere."""
    layout = mover.layout
    if mover.effort.states <= 0:
        return []

    def can_go(unit: Unit) -> bool:
        if mover.gate.mobility(layout, unit, _YIELDING):
            return False
        possible = mover.possible(unit, _YIELDING)
        return bool((possible & _wanted_nodes(layout, rule) if rule.type == "nodes" else possible).any())

    culprits, members = _culprits(layout, rule), set(rule.guests)
    if rule.type == "nodes":
        hopeful = islice(filter(can_go, culprits), _MOST_GOALS)
        parts = [tuple(guest.sid for guest in unit if guest.sid in members) for unit in hopeful]
        return [Goal(replace(rule, guests=sids)) for sids in parts]
    fixed = {guest.sid for unit in culprits if not can_go(unit) for guest in unit} & members
    tolerated = _faults(layout, replace(rule, guests=tuple(fixed)))
    hopeless = tolerated > 0 if rule.type == "together" else tolerated >= _faults(layout, rule)
    return [Goal(rule, tolerated)] if culprits and not hopeless else []


def _search(mover: Mover, goals: list[Goal]) -> bool:
    """Search for a way to meet all of these goals, and commit it if there is one."""
    if len(goals) > MOST_WANTED:
        return False
    wanted = {guest.sid: _CAREFUL for goal in goals for unit in _culprits(mover.layout, goal.rule) for guest in unit}
    steps = search(mover, goals, wanted, _CAREFUL)
    if steps:
        mover.commit(steps, "mends " + " and ".join(dict.fromkeys(describe(goal.rule) for goal in goals)))
    return bool(steps)
