"""What a move asks the gate to let pass, and the kinds of barrier that can be waived."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from crsd.model.moves import Move, Work


class BarrierKind(Enum):
    """What it would take to get past a barrier."""

    FIXED = auto()
    VENDOR = auto()
    """Binds a migration, but not a restart."""
    MEMORY = auto()
    PARTNER = auto()
    """A guest that must be kept apart would have to leave."""
    BROKEN = auto()
    """The move would leave a strict rule as broken as it is."""
    FAILBACK = auto()
    SOFT = auto()
    SOFT_PARTNER = auto()


BarrierKinds = frozenset[BarrierKind]
SOFT: BarrierKinds = frozenset({BarrierKind.SOFT, BarrierKind.SOFT_PARTNER})
PREFERENCES: BarrierKinds = SOFT | {BarrierKind.BROKEN, BarrierKind.FAILBACK}
"""The barriers that a drain or a repair passes when it must."""
CROWDING: BarrierKinds = frozenset({BarrierKind.MEMORY, BarrierKind.PARTNER, BarrierKind.SOFT_PARTNER})
"""The barriers that moving other guests could lift."""


@dataclass(frozen=True, slots=True)
class Overrides:
    """A move's kind of work, and the exceptions that it asks for beyond those in the work table."""

    work: Work
    ceiling: float | None = None
    """In place of `memory_ceiling`."""
    waived: BarrierKinds = frozenset()
    makes_room: bool = False
    begun: bool = False
    """The rest of a chain, which cooldowns no longer stop."""
    returning: bool = False
    """Members of a bundle that go back to one that is parked, even on a node that is draining."""

    def waiving(self, kinds: BarrierKinds) -> "Overrides":
        """The same overrides, with these barriers ignored too."""
        return replace(self, waived=self.waived | kinds)

    @classmethod
    def of(cls, move: Move) -> "Overrides":
        """The overrides with which a move was planned. Its planner has weighed all preferences already."""
        return cls(move.work, move.ceiling, PREFERENCES, move.makes_room)
