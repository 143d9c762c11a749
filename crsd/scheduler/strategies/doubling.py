"""A drain's last resort, if its operator allows it: a guest joins one that it must be kept apart from.

Only a guest that its `apart` rules leave no node in service does so. One that merely lacks room, or whose target is
resting, waits as ever. Once there is a node for it again, the rule is repaired like any other.
"""

from dataclasses import replace

import numpy as np

from crsd.model.needs import DOUBLE_UP
from crsd.scheduler.constraints.affinity import crowding, partners_by_node
from crsd.scheduler.constraints.barrier import PREFERENCES, BarrierKind
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.search.draft import Draft, Step
from crsd.scheduler.search.room import find_steps
from crsd.scheduler.state.assignment import Unit


def is_cornered(draft: Draft, unit: Unit) -> bool:
    """Whether only its partners keep the unit from the nodes in service, however much room those had."""
    gate = draft.gate
    if not draft.index.rulebook.shared_by(unit):
        return False
    nodes = gate.in_service & (draft.index.maxcpu >= max(guest.maxcpu for guest in unit))
    if (nodes & gate.untied(draft.assignment, unit, PREFERENCES)).any():
        return False
    return bool((nodes & gate.untied(draft.assignment, unit, PREFERENCES | {BarrierKind.PARTNER})).any())


def doubling(overrides: Overrides) -> Overrides:
    """The same overrides, for a unit that may join its partners."""
    return replace(overrides, risks=overrides.risks | {DOUBLE_UP})


def steps_doubling_up(draft: Draft, unit: Unit, overrides: Overrides) -> list[Step] | None:
    """The steps that take a cornered unit to a node with as few of its partners as can be."""
    assignment = draft.assignment
    partners = np.zeros(len(assignment.mem))
    for rule in draft.index.rulebook.shared_by(unit):
        if rule.type == "apart" and rule.strict:
            members = partners_by_node(assignment, rule, unit) + assignment.rule_counts(rule).counted
            partners += crowding(draft.gate, rule, members)
    for fewest in np.unique(partners[draft.gate.in_service]):
        if steps := find_steps(draft, unit, doubling(overrides.waiving(PREFERENCES)), partners == fewest):
            return steps
    return None
