"""The overrides that an overloaded node earns when ordinary moves cannot relieve it.

One that is out of memory may fill its targets further, and one whose guests soft rules keep in place may break those.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

import numpy as np

from crsd.model.moves import Work
from crsd.scheduler.constraints.barrier import SOFT
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.policies.movable import MovableUnits
from crsd.scheduler.policies.options import Options
from crsd.scheduler.search.draft import Draft, Step, moves_in
from crsd.scheduler.search.room import steps_making_room
from crsd.scheduler.state.arrays import Flags
from crsd.scheduler.state.assignment import Assignment, Unit, footprint

LARGE_UNITS = 2
MOST_MOVES = 5
"""Room is sought for so many units of a node, with chains of at most so many moves."""


def eased_nodes(movable: MovableUnits) -> dict[int, Overrides]:
    """The overloaded nodes that moves without overrides cannot relieve, with the overrides that they get."""
    gate, assignment = movable.gate, movable.assignment
    index = gate.index
    excess = assignment.mem - gate.highest_ceiling * index.maxmem
    soft = _bound_by_soft_rules(assignment)
    strained = (gate.overloaded(assignment) & soft) | (gate.in_service & (excess > 0))
    if not strained.any():
        return {}

    usual = movable.options(Work.OVERLOAD, strained)
    free_mem, free_cpu = np.zeros((2, len(index.names)))
    for unit in compress(usual.units, usual.has_target()):
        for guest in unit:
            free_mem[index.number[guest.node]] += guest.footprint
            free_cpu[index.number[guest.node]] += guest.cpu_used
    still_full = free_mem < excess
    still_overloaded = index.node_thresholds.overloaded(*assignment.shares(-free_cpu, -free_mem))
    return {
        node: Overrides(
            Work.OVERLOAD,
            ceiling=gate.highest_ceiling if still_full[node] else None,
            waived=SOFT if soft[node] else frozenset(),
        )
        for node in np.flatnonzero(strained & (still_full | (still_overloaded & soft))).tolist()
    }


def room_for_large_units(movable: MovableUnits, node: int, within: Flags) -> Iterator[list[Step]]:
    """Chains that clear one of these targets for a unit of this node that has none: for the smallest such units."""
    gate = movable.gate
    options = movable.options(Work.OVERLOAD, gate.index.flags([gate.index.names[node]]))
    homeless = (unit for unit, has_target in zip(options.units, options.has_target(), strict=True) if not has_target)
    roomiest = options.room.max()
    for unit in sorted((unit for unit in homeless if footprint(unit) > roomiest), key=footprint)[:LARGE_UNITS]:
        steps = steps_making_room(Draft(gate, movable.assignment.copy()), unit, Overrides(Work.OVERLOAD), within)
        if steps and moves_in(steps) <= MOST_MOVES and all(footprint(step.unit) for step in steps):
            yield steps


def _bound_by_soft_rules(assignment: Assignment) -> Flags:
    """By node: whether it has a guest of a soft rule. A rule with failback is left out: it would undo the move."""
    soft = np.zeros(len(assignment.mem), dtype=bool)
    for rule in assignment.index.rulebook.rules:
        if not (rule.strict or (rule.type == "nodes" and rule.failback)):
            soft[[assignment.node_of(sid) for sid in rule.guests]] = True
    return soft


def with_relief(movable: MovableUnits, usual: Options) -> Options:
    """The options, with the units of the eased nodes under their overrides."""
    eased = eased_nodes(movable)
    if not eased:
        return usual
    eased_units, eased_masks = _eased_units(movable, eased)

    # `room` rises for all, so the usual ceiling goes into the others' masks. Those that fit equally share a row.
    keep = ~np.isin(movable.nodes[usual.source], list(eased))
    restriction = usual.restriction[keep]
    sizes = usual.arrival_size[keep]
    fits = np.searchsorted(np.sort(usual.room), sizes)
    _, first, row = np.unique(restriction * (len(movable.nodes) + 1) + fits, return_index=True, return_inverse=True)
    masks = usual.masks[restriction[first]] & (sizes[first, None] <= usual.room)

    units = [*compress(usual.units, keep.tolist()), *eased_units]
    order = sorted(range(len(units)), key=lambda place: units[place][0].sid)
    units = [units[place] for place in order]
    source, sizes, arrival_size, cores = movable.arrays(units)
    return replace(
        usual,
        room=movable.room(max(eased.values(), key=movable.gate.ceiling)),
        units=tuple(units),
        source=source,
        footprint=sizes,
        arrival_size=arrival_size,
        cores=cores,
        restriction=np.concatenate([1 + row, 1 + len(masks) + np.arange(len(eased_units))])[order],
        masks=np.vstack([usual.masks[:1], masks, *eased_masks]),
    )


def _eased_units(movable: MovableUnits, eased: dict[int, Overrides]) -> tuple[list[Unit], list[Flags]]:
    """The units that may leave these nodes, and a mask of targets for each."""
    gate, assignment = movable.gate, movable.assignment
    units, masks = [], []
    for node, overrides in eased.items():
        for unit in assignment.units(assignment.guests_on(node), soft=not overrides.waived):
            if movable.is_balanced(unit) and gate.may_leave(assignment, unit, overrides):
                units.append(unit)
                masks.append(gate.targets(assignment, unit, overrides)[movable.nodes])
    return units, masks
