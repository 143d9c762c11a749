"""Which rules are broken, by which guests, and where those would have to go."""

from collections import Counter
from collections.abc import Iterable

from crsd.model.cluster import Rule
from crsd.scheduler.constraints.affinity import settled_partners
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.search.draft import Draft
from crsd.scheduler.state.arrays import Flags
from crsd.scheduler.state.assignment import Assignment, Unit, arrival_size


def broken_rules(assignment: Assignment, among: Iterable[Rule] | None = None) -> list[Rule]:
    """The strict rules that do not hold, of these or of all."""
    rules = assignment.index.rulebook.rules if among is None else among
    return [rule for rule in rules if rule.strict and violations(assignment, rule)]


def violations(assignment: Assignment, rule: Rule) -> int:
    """The fewest moves that would satisfy the rule."""
    index = assignment.index
    nodes = list(map(assignment.node_of, rule.guests))
    permitted = {node for node in nodes if index.names[node] in rule.nodes} if rule.nodes else ()
    return index.rulebook.domains(rule).violations(rule, nodes, permitted)


def violators(assignment: Assignment, rule: Rule, *, soft: bool = False) -> list[Unit]:
    """The units that have a part in breaking a rule, the cheapest to move first."""
    index = assignment.index
    domains = index.rulebook.domains(rule)
    places = {sid: domains.of[assignment.node_of(sid)] for sid in rule.guests}
    by_domain = Counter(places.values())
    if rule.type == "nodes":
        sids = [sid for sid, node in places.items() if index.names[node] not in rule.nodes]
    elif rule.type == "apart":
        sids = [sid for sid, place in places.items() if by_domain[place] > 1 or not domains.known[place]]
    else:
        sids = list(places) if len(by_domain) > 1 else []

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
    domains = assignment.index.rulebook.domains(rule)
    node = assignment.node_of(unit[0].sid)
    company = int(domains.total(assignment.rule_counts(rule).placed)[node])
    return (company > 1 or not domains.known[node]) if rule.type == "apart" else company < len(rule.guests)


def wanted_nodes(assignment: Assignment, rule: Rule, unit: Unit) -> Flags:
    """Where a violator would satisfy the rule better than it does now."""
    index = assignment.index
    if rule.type == "nodes":
        return index.flags(rule.nodes)
    domains = index.rulebook.domains(rule)
    source = assignment.node_of(unit[0].sid)
    partners = settled_partners(assignment, rule, unit)
    if rule.type == "together":
        company = domains.total(partners)
        return (company > (0 if domains.is_by_node else company[source])) & ~domains.around(source)
    # A guest whose domain is not known may be alone there, so it leaves only for a domain where it is sure to be.
    crowd = domains.crowding(partners)
    fewer: Flags = crowd < max(crowd[source], 1)
    return fewer & domains.known
