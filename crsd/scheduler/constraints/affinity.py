"""Checks on the rules: `nodes`, `apart` and `together`."""

from collections.abc import Iterator

import numpy as np

from crsd.model.cluster import Guest, Rule
from crsd.model.moves import Reason, Refusal
from crsd.model.text import listed
from crsd.scheduler.constraints.barrier import Barrier, BarrierKind
from crsd.scheduler.constraints.context import Context
from crsd.scheduler.rules.describe import describe
from crsd.scheduler.state.arrays import Floats
from crsd.scheduler.state.assignment import LARGE_RULE, Assignment, Unit


def node_barriers(context: Context, assignment: Assignment, guest: Guest) -> Iterator[Barrier]:
    """The nodes that the guest's `nodes` rules close to it."""
    for rule in context.index.rulebook.of.get(guest.sid, ()):
        if rule.type == "nodes":
            yield from _nodes_rule(context, rule, assignment.node_of(guest.sid))


def partner_barriers(context: Context, assignment: Assignment, unit: Unit) -> Iterator[Barrier]:
    """The nodes that the unit's `apart` and `together` rules close to it."""
    for rule in context.index.rulebook.shared_by(unit):
        check = _apart_rule if rule.type == "apart" else _together_rule
        yield from check(context, assignment, rule, unit)


def partners_by_node(assignment: Assignment, rule: Rule, unit: Unit) -> Floats:
    """How many of a rule's guests count on each node, leaving out the unit's own."""
    partners = assignment.rule_counts(rule).counted.copy()
    for sid in _members(assignment, rule, unit):
        for node in assignment.nodes_of(sid):
            partners[node] -= 1
    return partners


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


def _apart_rule(context: Context, assignment: Assignment, rule: Rule, unit: Unit) -> Iterator[Barrier]:
    names = context.index.names
    partners = partners_by_node(assignment, rule, unit)

    def beside(node: int) -> Refusal:
        if len(rule.guests) > LARGE_RULE and partners[node] > 1:
            return Refusal(Reason.RULE, f"{names[node]} has {partners[node]:.0f} guests of {describe(rule)}")
        sids = [sid for sid in rule.guests if node in assignment.nodes_of(sid)]
        return Refusal(Reason.RULE, f"{names[node]} has {listed(sids)}, against {describe(rule)}")

    if len(unit) > 1 and len(_members(assignment, rule, unit)) > 1:
        yield _breaking(context, rule)
    # A soft rule may have more guests than there are nodes. It then keeps them from crowding further.
    bearable = 0 if rule.strict else partners[assignment.node_of(unit[0].sid)]
    yield Barrier(BarrierKind.PARTNER if rule.strict else BarrierKind.SOFT_PARTNER, partners > bearable, beside)


def _together_rule(context: Context, assignment: Assignment, rule: Rule, unit: Unit) -> Iterator[Barrier]:
    def away(node: int) -> Refusal:
        return Refusal(Reason.RULE, f"{context.index.names[node]} has no other guest of {describe(rule)}")

    others = assignment.rule_counts(rule).placed.copy()
    for sid in _members(assignment, rule, unit):
        others[assignment.node_of(sid)] -= 1
    if others[assignment.node_of(unit[0].sid)]:
        yield _breaking(context, rule)
    elif others[context.in_service].any():
        yield Barrier(BarrierKind.BROKEN if rule.strict else BarrierKind.SOFT, others == 0, away)


def _breaking(context: Context, rule: Rule) -> Barrier:
    """For a unit that would break the rule wherever it went."""
    refusal = Refusal(Reason.RULE, f"the move would break {describe(rule)}")
    kind = BarrierKind.FIXED if rule.strict else BarrierKind.SOFT
    return Barrier(kind, np.ones_like(context.receiving), lambda _: refusal)
