"""What a check on targets gives, and the kinds of barrier that a move may ask to have waived."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from crsd.model.moves import Refusal
from crsd.scheduler.state.arrays import Flags


class BarrierKind(Enum):
    """What it would take to get past a barrier."""

    FIXED = auto()
    LIVE = auto()
    """Binds a migration, but not a restart."""
    MEMORY = auto()
    PARTNER = auto()
    """A guest that must be kept apart would have to leave."""
    BROKEN = auto()
    """The move would leave a strict rule as broken as it is."""
    FAILBACK = auto()
    SOFT = auto()
    SOFT_PARTNER = auto()
    SPREAD = auto()
    """A group that a strict rule cannot keep apart, for lack of nodes or racks, would be spread less evenly."""
    DISMISSED = auto()
    """An operator has said no to this move. That binds only crsd's own ideas."""


BarrierKinds = frozenset[BarrierKind]
SOFT: BarrierKinds = frozenset({BarrierKind.SOFT, BarrierKind.SOFT_PARTNER})
PREFERENCES: BarrierKinds = SOFT | {BarrierKind.BROKEN, BarrierKind.FAILBACK, BarrierKind.SPREAD}
"""The barriers that a drain or a repair passes when it must."""
CROWDING: BarrierKinds = frozenset({BarrierKind.MEMORY, BarrierKind.PARTNER, BarrierKind.SOFT_PARTNER})
"""The barriers that moving other guests could lift."""


class Barrier(NamedTuple):
    """One check: the nodes that it closes to a unit, and why for any one of them."""

    kind: BarrierKind
    closed: Flags
    why: Callable[[int], Refusal]
    risk: str = ""
    """The kind of risk, if the move is possible but risky."""
