"""Which rules are broken, by which guests, and where those would have to go."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from crsd.model.cluster import Rule
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.rules.rulebook import count_violations
from crsd.scheduler.search.draft import Draft
from crsd.scheduler.state.arrays import Flags
from crsd.scheduler.state.assignment import Assignment, Unit, arrival_size


def broken_rules(assignment: Assignment, among: Iterable[Rule] | None = None) -> list[Rule]:
    """The strict rules that do not hold, of these or of all."""
    rules = assignment.index.rulebook.rules if among is None else among
    return [rule for rule in rules if rule.strict and violations(assignment, rule)]


def violations(assignment: Assignment, rule: Rule) -> int:
    """The fewest moves that would satisfy the rule."""
    names = assignment.index.names
    return count_violations(rule, [names[assignment.node_of(sid)] for sid in rule.guests], rule.nodes)


def violators(assignment: Assignment, rule: Rule, *, soft: bool = False) -> list[Unit]:
    """The units that have a part in breaking a rule, the cheapest to move first."""
    index = assignment.index
    places = {sid: assignment.node_of(sid) for sid in rule.guests}
    by_node = Counter(places.values())
    if rule.type == "nodes":
        sids = [sid for sid, node in places.items() if index.names[node] not in rule.nodes]
    elif rule.type == "apart":
        sids = [sid for sid, node in places.items() if by_node[node] > 1]
    else:
        sids = list(places) if len(by_node) > 1 else []

    def cost(unit: Unit) -> tuple[bool, bool, int, int]:
        restarts = any(guest.restarts_when_moved for guest in unit)
        return restarts, unit[0].sid in assignment.moved, len(unit), arrival_size(unit)

    return sorted(assignment.units((index.guests[sid] for sid in sids), soft=soft), key=cost)


def movable_violators(draft: Draft, rule: Rule, overrides: Overrides, *, soft: bool) -> list[Unit]:
    """The violators that may leave their nodes."""
    units = violators(draft.assignment, rule, soft=soft)
    return [unit for unit in units if draft.gate.may_leave(draft.assignment, unit, overrides)]


def still_violates(assignment: Assignment, rule: Rule, unit: Unit) -> bool:
    """For a former violator of an `apart` or `together` rule."""
    on_its_node = int(assignment.rule_counts(rule).placed[assignment.node_of(unit[0].sid)])
    return on_its_node > 1 if rule.type == "apart" else on_its_node < len(rule.guests)


def wanted_nodes(assignment: Assignment, rule: Rule) -> Flags:
    """Where a violator would have to go."""
    index = assignment.index
    if rule.type == "together":
        return assignment.rule_counts(rule).placed > 0
    return index.flags(rule.nodes) if rule.type == "nodes" else np.ones(len(index.names), dtype=bool)
