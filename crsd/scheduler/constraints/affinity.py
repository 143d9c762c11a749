"""Checks on the rules: `nodes`, `apart` and `together`."""

from collections.abc import Iterator

import numpy as np

from crsd.model.cluster import Guest, Rule
from crsd.model.moves import Reason, Refusal
from crsd.model.words.text import listed
from crsd.scheduler.constraints.barrier import Barrier, BarrierKind
from crsd.scheduler.constraints.context import Context
from crsd.scheduler.rules.describe import describe
from crsd.scheduler.state.arrays import Flags, Floats
from crsd.scheduler.state.assignment import LARGE_RULE, Assignment, Unit


def node_barriers(context: Context, assignment: Assignment, guest: Guest) -> Iterator[Barrier]:
    """The nodes that the guest's `nodes` rules close to it."""
    for rule in context.index.rulebook.of.get(guest.sid, ()):
        if rule.type == "nodes":
            yield from _nodes_rule(context, rule, assignment.node_of(guest.sid))


def partner_barriers(context: Context, assignment: Assignment, unit: Unit) -> Iterator[Barrier]:
    """The nodes that the unit's `apart` and `together` rules close to it."""
    rulebook = context.index.rulebook
    for rule in rulebook.shared_by(unit):
        domains = rulebook.domains(rule)
        if domains.unknown:
            yield _nameless(context, assignment, rule, unit)
        if rule.type == "apart":
            yield from _apart_rule(context, assignment, rule, unit)
        elif domains.is_by_node:
            yield from _on_one_node(context, assignment, rule, unit)
        else:
            yield from _in_one_domain(context, assignment, rule, unit)


def partners_by_node(assignment: Assignment, rule: Rule, unit: Unit) -> Floats:
    """How many of a rule's guests count on each node, leaving out the unit's own."""
    partners = assignment.rule_counts(rule).counted.copy()
    for sid in _members(assignment, rule, unit):
        for node in assignment.nodes_of(sid):
            partners[node] -= 1
    return partners


def settled_partners(assignment: Assignment, rule: Rule, unit: Unit) -> Floats:
    """The same, once all that are under way have arrived."""
    others = assignment.rule_counts(rule).placed.copy()
    for sid in _members(assignment, rule, unit):
        others[assignment.node_of(sid)] -= 1
    return others


def keeps_apart(context: Context, rule: Rule, *, soft: bool) -> bool:
    """Whether a search must part the rule's guests: under a strict rule that can hold, and with `soft` a soft one."""
    return context.separates(rule) or (soft and rule.type == "apart" and not rule.strict)


def open_to_newcomer(context: Context, rule: Rule, members: Floats) -> Flags:
    """By node: whether a rule lets one more guest start there, if it has these `members` on each node."""
    if not rule.strict:
        return np.ones_like(context.receiving)
    if rule.type == "nodes":
        return context.index.flags(rule.nodes)
    domains = context.index.rulebook.domains(rule)
    company = domains.total(members)
    if rule.type == "together":
        largest: Flags = company == company.max(initial=0)
        return largest & (domains.known | (members > 0))
    free: Flags = company == 0
    return domains.known & free


def crowding(context: Context, rule: Rule, members: Floats) -> Floats:
    """By node: how badly it would suit one more guest of an `apart` rule. Its domain counts before the node itself."""
    domains = context.index.rulebook.domains(rule)
    crowd = domains.crowding(members)
    return crowd + ~domains.known * (crowd.max() + 1) if domains.unknown else crowd


def _members(assignment: Assignment, rule: Rule, unit: Unit) -> list[str]:
    return [guest.sid for guest in unit if assignment.index.rulebook.binds(rule, guest.sid)]


def _nodes_rule(context: Context, rule: Rule, source: int) -> Iterator[Barrier]:
    names = context.index.names
    ranks, best = context.priorities(rule)
    outside = ranks == -np.inf

    def left_out(node: int) -> Refusal:
        return Refusal(Reason.RULE, f"{names[node]} is not in {describe(rule)}")

    def outranked(node: int) -> Refusal:
        return Refusal(Reason.RULE, f"{describe(rule)} prefers another node to {names[node]}", "failback")

    if rule.strict:
        yield Barrier(BarrierKind.BROKEN if outside[source] else BarrierKind.FIXED, outside, left_out)
    if rule.failback:
        yield Barrier(BarrierKind.FAILBACK, ranks < best, outranked)
    elif not (rule.strict or outside[source]) and best > -np.inf:
        yield Barrier(BarrierKind.SOFT, outside, left_out)


def _nameless(context: Context, assignment: Assignment, rule: Rule, unit: Unit) -> Barrier:
    """The nodes that name no domain of the rule's scope. Only beside its mates is a guest sure to be with them."""
    names = context.index.names
    closed = ~context.index.rulebook.domains(rule).known
    if rule.type == "together":
        closed &= settled_partners(assignment, rule, unit) == 0

    def why(node: int) -> Refusal:
        detail = f"{names[node]} has no {rule.scope}, which {describe(rule)} goes by"
        return Refusal(Reason.RULE, detail, f"nodes.{names[node]}.domains")

    return Barrier(BarrierKind.FIXED if rule.strict else BarrierKind.SOFT, closed, why)


def _apart_rule(context: Context, assignment: Assignment, rule: Rule, unit: Unit) -> Iterator[Barrier]:
    domains = context.index.rulebook.domains(rule)
    source = assignment.node_of(unit[0].sid)
    on_node = partners_by_node(assignment, rule, unit)
    partners = domains.total(on_node)

    def beside(node: int) -> Refusal:
        if len(rule.guests) > LARGE_RULE and partners[node] > 1:
            return Refusal(Reason.RULE, f"{domains.name(node)} has {partners[node]:.0f} guests of {describe(rule)}")
        near = domains.around(node)
        own = {guest.sid for guest in unit}
        sids = [sid for sid in rule.guests if sid not in own and near[list(assignment.nodes_of(sid))].any()]
        return Refusal(Reason.RULE, f"{domains.name(node)} has {listed(sids)}, against {describe(rule)}")

    if len(unit) > 1 and len(_members(assignment, rule, unit)) > 1:
        yield _breaking(context, rule)
    if not context.separates(rule):
        kind = BarrierKind.SPREAD if rule.strict else BarrierKind.SOFT_PARTNER
        yield Barrier(kind, domains.crowding(on_node) > _bearable(context, assignment, rule, unit), beside)
    elif domains.is_by_node:
        yield Barrier(BarrierKind.PARTNER, partners > 0, beside)
    else:
        # Within a domain that it shares already, a guest leaves the rule as broken as it is.
        shared = domains.around(source) & (on_node == 0)
        yield Barrier(BarrierKind.PARTNER, (partners > 0) & ~shared, beside)
        yield Barrier(BarrierKind.BROKEN, (partners > 0) & shared, beside)


def _bearable(context: Context, assignment: Assignment, rule: Rule, unit: Unit) -> float:
    """How crowded a target may be, under an `apart` rule that lets its guests double up: no more than the source."""
    domains = context.index.rulebook.domains(rule)
    crowd = domains.crowding(settled_partners(assignment, rule, unit))
    source = assignment.node_of(unit[0].sid)
    homes = context.in_service & domains.known
    if rule.strict and not context.in_service[source] and homes.any():
        return float(max(crowd[source], crowd[homes].min()))
    return float(crowd[source])


def _on_one_node(context: Context, assignment: Assignment, rule: Rule, unit: Unit) -> Iterator[Barrier]:
    def away(node: int) -> Refusal:
        return Refusal(Reason.RULE, f"{context.index.names[node]} has no other guest of {describe(rule)}")

    others = settled_partners(assignment, rule, unit)
    if others[assignment.node_of(unit[0].sid)]:
        yield _breaking(context, rule)
    elif others[context.in_service].any():
        yield Barrier(BarrierKind.BROKEN if rule.strict else BarrierKind.SOFT, others == 0, away)


def _in_one_domain(context: Context, assignment: Assignment, rule: Rule, unit: Unit) -> Iterator[Barrier]:
    """Such guests are no bundle. Each moves by itself, so a rule that holds keeps them all in their domain."""
    domains = context.index.rulebook.domains(rule)
    others = domains.total(settled_partners(assignment, rule, unit))
    source = assignment.node_of(unit[0].sid)
    elsewhere = ~domains.around(source)

    def outside(node: int) -> Refusal:
        return Refusal(
            Reason.RULE, f"{context.index.names[node]} is outside {domains.name(source)}, against {describe(rule)}"
        )

    def away(node: int) -> Refusal:
        return Refusal(Reason.RULE, f"{domains.name(node)} has too few other guests of {describe(rule)}")

    if others[elsewhere].any():
        closed = (others == 0) | (elsewhere & (others <= others[source]))
        yield Barrier(BarrierKind.BROKEN if rule.strict else BarrierKind.SOFT, closed, away)
    elif others[source]:
        yield Barrier(BarrierKind.FIXED if rule.strict else BarrierKind.SOFT, elsewhere, outside)


def _breaking(context: Context, rule: Rule) -> Barrier:
    """For a unit that would break the rule wherever it went."""
    refusal = Refusal(Reason.RULE, f"the move would break {describe(rule)}")
    kind = BarrierKind.FIXED if rule.strict else BarrierKind.SOFT
    return Barrier(kind, np.ones_like(context.receiving), lambda _: refusal)
