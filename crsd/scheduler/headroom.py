"""Whether the other nodes could hold a node's running guests if it failed.

A guest that a device, its storage or a strict rule leaves no other node is not counted. No spare capacity would help
it, and a lasting "no" on its account would hide the day when the others do run out of room.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable

import numpy as np

from crsd.model.moves import Work
from crsd.scheduler.constraints.barrier import PREFERENCES, BarrierKind
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.state.arrays import Flags, Floats
from crsd.scheduler.state.assignment import Assignment, Unit, arrival_size

_WAIVED = PREFERENCES | {BarrierKind.LIVE}
"""The guests of a failed node start afresh, so any CPU will do, and no preference counts."""


def headroom(gate: Gate, assignment: Assignment) -> dict[str, bool]:
    """For each node that is not offline. A yes rests on a packing that was found; a very tight one may be missed."""
    index = gate.index
    room = np.where(gate.in_service, gate.room(assignment, Overrides(Work.DRAIN)), -np.inf)
    packer = _Packer(gate, assignment, room)
    return {node.name: packer.fits(number) for number, node in enumerate(index.nodes) if node.state != "offline"}


class _Packer:
    """Best-fit packing, largest first: guests that only some nodes can take, and then the others."""

    def __init__(self, gate: Gate, assignment: Assignment, room: Floats) -> None:
        self._gate = gate
        self._assignment = assignment
        self._room = room
        self._fewest_cores = float(gate.index.maxcpu.min(where=gate.in_service, initial=np.inf))
        self._known_homes: dict[Hashable, Flags] = {}

    def fits(self, failed: int) -> bool:
        assignment = self._assignment
        rulebook = self._gate.index.rulebook
        binds_a_restart = self._gate.compatibility.binds_a_restart
        sizes, tied = [], []
        for guest in assignment.guests_on(failed):
            if guest.state != "running" or guest.blockers:
                continue
            if guest.sid in rulebook.of or binds_a_restart(guest) or guest.maxcpu > self._fewest_cores:
                tied.append(guest)
            else:
                sizes.append(guest.arrival_size)

        room = self._room.copy()
        room[failed] = -np.inf
        taken: dict[int, list[int]] = {}
        for unit in sorted(assignment.units(tied), key=arrival_size, reverse=True):
            homes = self._homes(unit)
            size = arrival_size(unit)
            cores = max(guest.maxcpu for guest in unit)
            if any(guest.blockers for guest in unit) or np.count_nonzero(homes) == int(homes[failed]):
                continue
            mask = homes & (self._gate.index.maxcpu >= cores)
            apart = list(filter(self._gate.separates, rulebook.shared_by(unit)))
            if not apart and mask[self._gate.in_service].all():
                sizes.append(size)
                continue
            left = np.where(mask & (room >= size), room, np.inf)
            for rule in apart:
                left[taken.get(id(rule), [])] = np.inf
            if left[target := int(left.argmin())] == np.inf:
                return False
            room[target] -= size
            for rule in apart:
                taken.setdefault(id(rule), []).extend(np.flatnonzero(rulebook.domains(rule).around(target)))
        # A node that cannot take the next guest has less room left than the largest needs, which settles most cases.
        ample = not sizes or 0 < sum(sizes) <= np.maximum(room - max(sizes), 0).sum()
        return bool(ample) or _pack(sizes, np.sort(room).tolist())

    def _homes(self, unit: Unit) -> Flags:
        """The nodes that the unit's allowed nodes and strict rules leave it, whatever their state or size."""
        like = self._gate.ties_key(self._assignment, unit)
        if like not in self._known_homes:
            self._known_homes[like] = self._gate.untied(self._assignment, unit, _WAIVED)
        return self._known_homes[like]


def _pack(sizes: list[int], rooms: list[float]) -> bool:
    for size in sorted(sizes, reverse=True):
        place = bisect_left(rooms, size)
        if place == len(rooms):
            return False
        insort(rooms, rooms.pop(place) - size)
    return True
