"""Finding the best target that will take a unit as things are."""

from collections.abc import Iterator

import numpy as np

from crsd.scheduler.constraints.affinity import crowding, partners_by_node
from crsd.scheduler.constraints.barrier import CROWDING, PREFERENCES, SOFT, BarrierKind
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.search.draft import Draft, Step
from crsd.scheduler.state.arrays import Flags, Floats
from crsd.scheduler.state.assignment import Unit, arrival_size

_STEEPNESS = 10
"""How much more a share above `cpu_high` or `memory_high` counts against a target."""


def direct_step(draft: Draft, unit: Unit, overrides: Overrides, within: Flags | None = None) -> Step | None:
    """The unit's move to the best target, or the best of those given, that needs no other move."""
    gate = draft.gate
    if not (gate.may_leave(draft.assignment, unit, overrides) and _has_room(draft, unit, overrides, within)):
        return None
    allowed = gate.targets(draft.assignment, unit, overrides)
    if within is not None:
        allowed &= within
    if not allowed.any():
        return None
    for penalty in _penalties(draft, unit, overrides):
        allowed &= penalty <= penalty.min(where=allowed, initial=np.inf) + 1e-9
    return Step(unit, draft.assignment.node_of(unit[0].sid), int(allowed.argmax()), overrides)


def possible_targets(draft: Draft, unit: Unit, overrides: Overrides) -> Flags:
    """By node: whether it could take the unit if its own guests were out of the way."""
    capacity = draft.gate.room(draft.assignment, overrides) + draft.assignment.mem
    fits: Flags = np.maximum(capacity, 0) >= arrival_size(unit)
    return fits & draft.gate.targets(draft.assignment, unit, overrides.waiving(CROWDING))


def strain(draft: Draft, unit: Unit) -> Floats:
    """By node: a convex cost of its load with the unit added."""
    high = draft.index.node_thresholds
    cpu, mem = draft.shares_with(unit)
    excess = np.maximum(cpu - high.cpu, 0) + np.maximum(mem - high.mem, 0)
    cost: Floats = cpu**2 + 2 * mem**2 + _STEEPNESS * excess
    return cost


def _has_room(draft: Draft, unit: Unit, overrides: Overrides, within: Flags | None) -> bool:
    """A quick test that spares the gate's, where thousands of guests want the same full node."""
    size = arrival_size(unit)
    return within is None or not size or bool((draft.gate.room(draft.assignment, overrides)[within] >= size).any())


def _penalties(draft: Draft, unit: Unit, overrides: Overrides) -> Iterator[Floats]:
    """What tells allowed targets apart, the weightiest first. Lower is better."""
    gate = draft.gate
    assignment = draft.assignment
    rules_of = draft.index.rulebook.of
    if overrides.risks:
        risks = (tie.closed.astype(float) for tie in gate.ties(assignment, unit) if tie.risk)
        yield sum(risks, np.zeros(len(assignment.mem)))
    if overrides.waived & PREFERENCES and any(guest.sid in rules_of for guest in unit):
        ties = list(gate.ties(assignment, unit))
        for kinds in ({BarrierKind.BROKEN}, {BarrierKind.SPREAD}, {BarrierKind.FAILBACK}, SOFT):
            yield sum((tie.closed.astype(float) for tie in ties if tie.kind in kinds), np.zeros(len(assignment.mem)))
    for guest in unit:
        for rule in rules_of.get(guest.sid, ()):
            if rule.type == "nodes":
                yield -np.maximum(gate.priorities(rule)[0], -1)
            elif rule.type == "apart" and not gate.separates(rule):
                yield crowding(gate, rule, partners_by_node(assignment, rule, unit))
        if failed := gate.leader_state.failed_targets.get(guest.sid):
            yield draft.index.flags(sorted(failed)).astype(float)
    if draft.present and unit[0].sid not in draft.planned:
        yield (~gate.targets(draft.present, unit, overrides)).astype(float)
    yield gate.room(assignment, overrides) if draft.tight and arrival_size(unit) else strain(draft, unit)
