"""Every move that the gate would admit, as arrays, so that a policy can weigh millions at once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from crsd.model.cluster import Guest
from crsd.scheduler.state.arrays import Flags, Floats, Indices

_BLOCK = 2048
"""Units whose targets are worked out at once, which bounds the memory that it takes."""
_ALL = slice(None)


@dataclass(frozen=True, slots=True)
class Options:
    """Units that may move, against nodes. A unit is one running guest, or a `together` bundle on one node."""

    nodes: tuple[str, ...]
    """The online nodes that are not draining, by name. Every unit is on one of them."""
    room: Floats
    """[node] Bytes that it may still take; minus infinity if it receives nothing."""
    node_cores: Floats
    units: tuple[tuple[Guest, ...], ...]
    """Ordered by first sid."""
    source: Indices
    footprint: Floats
    """[unit] Measured bytes, whatever `usage` is."""
    arrival_size: Floats
    """[unit] The bytes that it takes on a target."""
    cores: Floats
    """[unit] The largest `maxcpu` among its guests."""
    restriction: Indices
    """[unit] Its row in `masks`."""
    masks: Flags
    """[row, node] The targets that rules and needs leave. Row 0 allows all."""

    def allowed(self, units: Indices | slice, nodes: Indices | slice = _ALL) -> Flags:
        """[unit, node] Whether each of these units may go to each of these nodes."""
        allowed: Flags = self.masks[:, nodes].take(self.restriction[units], 0)
        allowed &= self.arrival_size[units, None] <= self.room[nodes]
        allowed &= self.cores[units, None] <= self.node_cores[nodes]
        allowed &= self.source[units, None] != np.arange(len(self.nodes))[nodes]
        return allowed

    def has_target(self) -> Iterator[bool]:
        """For each unit: whether any node will take it."""
        for start in range(0, len(self.units), _BLOCK):
            yield from np.logical_or.reduce(self.allowed(slice(start, start + _BLOCK)), axis=1).tolist()
