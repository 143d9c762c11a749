"""Every move that the gate would admit, as arrays, so that a policy can weigh millions at once."""

from dataclasses import dataclass

import numpy as np

from crsd.model.cluster import Guest
from crsd.scheduler.state.arrays import Flags, Floats, Indices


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
    cores: Floats
    """[unit] The largest `maxcpu` among its guests."""
    restriction: Indices
    """[unit] Its row in `masks`."""
    masks: Flags
    """[row, node] The targets that rules, allowed nodes and CPU vendors leave. Row 0 allows all."""

    def allowed(self, units: Indices | slice) -> Flags:
        """[unit, node] Whether each of these units may go to each node."""
        allowed: Flags = self.masks[self.restriction[units]] & (self.footprint[units, None] <= self.room)
        allowed &= self.cores[units, None] <= self.node_cores
        allowed[np.arange(len(allowed)), self.source[units]] = False
        return allowed
