"""Whether the other nodes could hold a node's running guests if it failed."""

from bisect import bisect_left, insort
from collections.abc import Hashable

import numpy as np

from crsd.model.moves import Work
from crsd.scheduler.gate import PREFERENCES, Gate, Kind, Terms
from crsd.scheduler.options import Flags, Floats
from crsd.scheduler.survey import Layout, Unit, footprint

_WAIVED = PREFERENCES | {Kind.VENDOR}
"""The guests of a failed node start afresh, so any CPU will do, and no preference counts."""


def headroom(gate: Gate, layout: Layout) -> dict[str, bool]:
    """For each node that is not offline. A yes rests on a packing that was found; a very tight one may be missed."""
    survey = gate.survey
    room = np.where(gate.in_service, gate.room(layout, Terms(Work.DRAIN)), -np.inf)
    packer = _Packer(gate, layout, room)
    return {node.name: packer.fits(number) for number, node in enumerate(survey.nodes) if node.state != "offline"}


class _Packer:
    """Best-fit packing, largest first: guests that only some nodes can take, and then the others."""

    def __init__(self, gate: Gate, layout: Layout, room: Floats) -> None:
        self._gate, self._layout, self._room = gate, layout, room
        self._fewest_cores = float(gate.survey.maxcpu.min(where=gate.in_service, initial=np.inf))
        self._masks: dict[Hashable, Flags | None] = {}

    def fits(self, failed: int) -> bool:
        layout, ruled = self._layout, self._gate.survey.rulebook.of
        sizes, tied = [], []
        for guest in layout.guests_on(failed):
            if guest.state != "running":
                continue
            if guest.blockers:
                return False
            if guest.sid in ruled or guest.allowed_nodes is not None or guest.maxcpu > self._fewest_cores:
                tied.append(guest)
            else:
                sizes.append(guest.footprint)

        room = self._room.copy()
        room[failed] = -np.inf
        placed: dict[str, int] = {}
        for unit in sorted(layout.units(tied), key=footprint, reverse=True):
            mask, size = self._mask(unit), footprint(unit)
            if mask is None:
                sizes.append(size)
                continue
            left = np.where(mask & (room >= size), room, np.inf)
            for rule in (rule for guest in unit for rule in ruled.get(guest.sid, ())):
                if rule.type == "apart" and rule.strict:
                    left[[placed[sid] for sid in rule.guests if sid in placed]] = np.inf
            if left[target := int(left.argmin())] == np.inf:
                return False
            room[target] -= size
            placed.update((guest.sid, target) for guest in unit)
        # A node that cannot take the next guest has less room left than the largest needs, which settles most cases.
        ample = not sizes or 0 < sum(sizes) <= np.maximum(room - max(sizes), 0).sum()
        return bool(ample) or _pack(sizes, np.sort(room).tolist())

    def _mask(self, unit: Unit) -> Flags | None:
        """The nodes that could run the unit, or None if all can and it has no partner to mind."""
        gate, cores = self._gate, max(guest.maxcpu for guest in unit)
        like = gate.likeness(self._layout, unit)
        key = like, max(cores, self._fewest_cores)
        if key not in self._masks:
            mask = gate.untied(self._layout, unit, _WAIVED) & (gate.survey.maxcpu >= cores)
            self._masks[key] = None if mask[gate.in_service].all() and not isinstance(like, str) else mask
        return self._masks[key]


def _pack(sizes: list[int], rooms: list[float]) -> bool:
    for size in sorted(sizes, reverse=True):
        place = bisect_left(rooms, size)
        if place == len(rooms):
            return False
        insort(rooms, rooms.pop(place) - size)
    return True
