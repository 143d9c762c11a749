"""Meeting preferences: failing back to a rule's preferred nodes, and satisfying soft rules.

Only direct moves are made, and only to nodes that they do not overload: a guest that left to relieve an overload must
not bring it back.
"""

from collections.abc import Iterator

from crsd.model.cluster import Rule
from crsd.model.moves import Work
from crsd.scheduler.capacity.headroom import Headroom
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.constraints.work import WORK_TABLE
from crsd.scheduler.rules.describe import describe
from crsd.scheduler.search.draft import Draft
from crsd.scheduler.search.target import direct_step
from crsd.scheduler.state.assignment import Unit
from crsd.scheduler.strategies.base import Planning
from crsd.scheduler.strategies.violations import movable_violators, still_violates, wanted_nodes

_MOST_TARGETS = 3
"""Those tried for a guest whose move would lose headroom."""


def fail_back(planning: Planning) -> None:
    """Move guests back to the nodes that their strict rules prefer."""
    if planning.draft.index.rulebook.rules:
        planning.search(_fail_back)


def heed_soft_rules(planning: Planning) -> None:
    """Move guests to where their soft rules would have them."""
    if planning.draft.index.rulebook.has_soft_rules:
        planning.search(_heed_soft_rules)


def _fail_back(draft: Draft) -> Draft:
    rules = [rule for rule in draft.index.rulebook.rules if rule.strict and rule.type == "nodes" and rule.failback]
    return _heed(draft, rules, Overrides(Work.REPAIR, is_preference=True))


def _heed_soft_rules(draft: Draft) -> Draft:
    rules = [rule for rule in draft.index.rulebook.rules if not rule.strict and (rule.type != "nodes" or rule.failback)]
    return _heed(draft, rules, Overrides(Work.EVENNESS))


def _heed(draft: Draft, rules: list[Rule], overrides: Overrides) -> Draft:
    keeps_headroom = draft.gate.limits.keep_headroom and WORK_TABLE[overrides.work].keeps_headroom
    headroom = None
    for rule, unit in ((own, unit) for own in rules for unit in _misplaced(draft, own, overrides)):
        if any(guest.sid in draft.assignment.moved for guest in unit):
            continue
        calm = ~draft.index.node_thresholds.overloaded(*draft.shares_with(unit))
        within = calm & wanted_nodes(draft.assignment, rule, unit)
        for _ in range(_MOST_TARGETS):
            if not (step := direct_step(draft, unit, overrides, within)):
                break
            if keeps_headroom:
                headroom = headroom or Headroom(draft.gate, draft.assignment)
                legs = [(guest, step.target) for guest in unit]
                if headroom.objection(legs, after := headroom.after(legs)):
                    within[step.target] = False
                    continue
                headroom = after
            draft.commit([step], f"{'fails back under' if rule.type == 'nodes' else 'heeds'} {describe(rule)}")
            break
    return draft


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
