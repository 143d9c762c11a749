"""Meeting preferences: failing back to a rule's preferred nodes, and satisfying soft rules.

Only direct moves are made, and only to nodes that they do not overload: a guest that left to relieve an overload must
not bring it back.
"""

from collections.abc import Iterator

from crsd.model.cluster import Rule
from crsd.model.moves import Work
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.rules.describe import describe
from crsd.scheduler.search.draft import Draft
from crsd.scheduler.search.target import direct_step
from crsd.scheduler.state.assignment import Unit
from crsd.scheduler.strategies.base import Planning
from crsd.scheduler.strategies.violations import movable_violators, still_violates, wanted_nodes


def fail_back(planning: Planning) -> None:
    """Move guests back to the nodes that their strict rules prefer."""
    if planning.draft.index.rulebook.rules:
        planning.search(_fail_back)


def heed_soft_rules(planning: Planning) -> None:
    """Move guests to where their soft rules would have them."""
    if planning.draft.index.rulebook.has_soft_rules:
        planning.search(_heed_soft_rules)


def _fail_back(draft: Draft) -> Draft:
    for rule in draft.index.rulebook.rules:
        if rule.strict and rule.type == "nodes" and rule.failback:
            _heed(draft, rule, Overrides(Work.REPAIR, is_preference=True))
    return draft


def _heed_soft_rules(draft: Draft) -> Draft:
    for rule in draft.index.rulebook.rules:
        if not rule.strict and (rule.type != "nodes" or rule.failback):
            _heed(draft, rule, Overrides(Work.EVENNESS))
    return draft


def _heed(draft: Draft, rule: Rule, overrides: Overrides) -> None:
    for unit in _misplaced(draft, rule, overrides):
        if any(guest.sid in draft.assignment.moved for guest in unit):
            continue
        calm = ~draft.index.node_thresholds.overloaded(*draft.shares_with(unit))
        if step := direct_step(draft, unit, overrides, calm & wanted_nodes(draft.assignment, rule, unit)):
            draft.commit([step], f"{'fails back under' if rule.type == 'nodes' else 'heeds'} {describe(rule)}")


def _misplaced(draft: Draft, rule: Rule, overrides: Overrides) -> Iterator[Unit]:
    """The units that a preference would have elsewhere, each judged after the moves of those before it."""
    assignment = draft.assignment
    if rule.type == "nodes":
        ranks, best = draft.gate.priorities(rule)
        yield from (assignment.unit(sid, soft=True) for sid in rule.guests if ranks[assignment.node_of(sid)] < best)
        return
    for unit in movable_violators(draft, rule, overrides, soft=True):
        if still_violates(assignment, rule, unit):
            yield assignment.unit(unit[0].sid, soft=True)
