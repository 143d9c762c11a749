"""Showing that a loss is survived, in a form that stays valid while guests move.

A node that cannot take a guest has less room left than that guest needs. So if the nodes' room beyond a guest's size
adds up to all that is lost, the guest finds a place whatever the others do. In a large cluster that covers nearly
every guest, and only the rest are packed.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from crsd.scheduler.capacity.orphans import Orphans
from crsd.scheduler.capacity.packing import Effort, Item, pack
from crsd.scheduler.state.arrays import Floats

_EFFORT = 500
"""This runs in the leader's rounds, so it searches only a little."""
_CUTS = (1, 4, 16)
"""The largest guest's size is divided by these in turn, until the guests up to that size are sure of a place."""


class Proof(NamedTuple):
    """It holds while each node has the room that it claims, and less than `slack` has been taken anywhere."""

    claims: dict[int, int]
    """By node: the bytes for the guests that had to be packed."""
    slack: float

    def after(self, rooms: Mapping[int, float], taken: int) -> "Proof | None":
        """What is left of it once other guests have taken so many bytes, and these nodes are left with these rooms."""
        holds = taken < self.slack and all(self.claims.get(node, -1) <= room for node, room in rooms.items())
        return Proof(self.claims, self.slack - taken) if holds else None


def prove(orphans: Orphans, rooms: Floats) -> Proof | None:
    """None if they do not fit into these rooms, or no packing was found."""
    rooms = orphans.rooms(rooms)
    size = orphans.size
    largest = max([*orphans.sizes, *(item.size for item in orphans.bound)], default=0)
    if size > rooms.clip(0).sum() or largest > rooms.max(initial=0):
        return None
    for cut in (largest / divisor for divisor in _CUTS):
        spare = np.maximum(rooms - cut, 0)
        if (slack := float(spare.sum()) - size) > 0:
            break
    else:
        return _packed(orphans.items(), rooms, np.inf)

    hard = [Item(own) for own in orphans.sizes if own > cut] if cut < largest else []
    for item in orphans.bound:
        own_slack = slack if item.open is None else min(slack, float(spare.sum(where=item.open)) - size)
        if item.size > cut or item.links or own_slack <= 0:
            hard.append(item)
        else:
            slack = own_slack
    return _packed(hard, rooms, slack)


def _packed(items: list[Item], rooms: Floats, slack: float) -> Proof | None:
    claims: dict[int, int] = {}
    if items:
        packing = pack(items, rooms, Effort(_EFFORT))
        if not packing.fits:
            return None
        for item, node in zip(items, packing.places, strict=True):
            claims[node] = claims.get(node, 0) + item.size
    return Proof(claims, slack)
