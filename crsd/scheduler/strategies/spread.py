"""Spreading an `apart` group that has more guests than the cluster has nodes, or racks.

Each move takes a guest to a domain with fewer of its partners, or with as many and a node with fewer. None waives
another such group's barrier, so spreading comes to an end.
"""

from collections import defaultdict, deque
from collections.abc import Callable

import numpy as np

from crsd.model.cluster import Rule
from crsd.scheduler.constraints.barrier import BarrierKind
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.rules.describe import describe
from crsd.scheduler.search.draft import Draft, Step
from crsd.scheduler.search.room import direct_steps, steps_making_room
from crsd.scheduler.state.arrays import Flags
from crsd.scheduler.state.assignment import Unit
from crsd.scheduler.strategies.violations import movable_violators, wanted_nodes

_Finder = Callable[[Draft, Unit, Overrides, Flags], list[Step] | None]


def spread(draft: Draft, rule: Rule, overrides: Overrides) -> None:
    """Even the rule's guests out over the domains in service, directly if possible."""
    for find in (direct_steps, steps_making_room):
        if not is_even(draft, rule):
            _thin_out(draft, rule, overrides, find)


def is_even(draft: Draft, rule: Rule) -> bool:
    """Whether no guest of the rule would be less crowded on another node in service."""
    domains = draft.index.rulebook.domains(rule)
    members = draft.assignment.rule_counts(rule).placed
    homes = draft.gate.in_service & domains.known
    if not homes.any():
        return True
    occupied = members > 0
    least = domains.crowding(members)[homes].min()
    emptiest_nearby = np.full(len(members), np.inf)
    np.minimum.at(emptiest_nearby, np.array(domains.of)[homes], members[homes])
    return not (
        (domains.crowding(members) - domains.own_weight > least)[occupied].any()
        or (members - 1 > emptiest_nearby[domains.of]).any()
        or (least == 0 and occupied[~domains.known].any())
    )


def _thin_out(draft: Draft, rule: Rule, overrides: Overrides, find: _Finder) -> None:
    """Always take from the most crowded node, which needs the fewest moves."""
    assignment = draft.assignment
    domains = draft.index.rulebook.domains(rule)
    soft = BarrierKind.SOFT not in overrides.waived
    untried: dict[int, deque[Unit]] = defaultdict(deque)
    for unit in movable_violators(draft, rule, overrides, soft=soft):
        untried[assignment.node_of(unit[0].sid)].append(unit)
    sources = np.zeros(len(assignment.mem), dtype=bool)
    sources[list(untried)] = True

    while sources.any():
        source = int(np.where(sources, domains.crowding(assignment.rule_counts(rule).placed), -1).argmax())
        unit = assignment.unit(untried[source].popleft()[0].sid, soft=soft)
        wanted = wanted_nodes(assignment, rule, unit) & draft.gate.receiving
        sources[source] = bool(untried[source]) and wanted.any()
        if wanted.any() and (steps := find(draft, unit, overrides, wanted)):
            draft.commit(steps, f"spreads the guests of {describe(rule)}")
