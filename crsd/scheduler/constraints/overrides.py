"""What a move asks the gate to let pass."""

from dataclasses import dataclass, replace
from functools import lru_cache

from crsd.model.moves import Chain, Move, Work
from crsd.model.needs import DOUBLE_UP
from crsd.scheduler.constraints.barrier import PREFERENCES, BarrierKinds
from crsd.scheduler.constraints.work import WORK_TABLE
from crsd.scheduler.state.leader_state import LeaderState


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
    is_preference: bool = False
    """A failback, which yields to a person's choice of node."""
    returning: bool = False
    """Members of a bundle that go back to one that is parked, even on a node that is draining."""
    risks: frozenset[str] = frozenset()
    """The kinds of risk that it takes although nobody has accepted them. A move that only makes room takes none."""

    @property
    def doubles_up(self) -> bool:
        """Whether it may join a guest that it must be kept apart from."""
        return DOUBLE_UP in self.risks and not self.makes_room

    def waiving(self, kinds: BarrierKinds) -> "Overrides":
        """The same overrides, with these barriers ignored too."""
        return _waiving(self, kinds)

    @classmethod
    def of_drain(cls, leader_state: LeaderState, node: str, risks: frozenset[str]) -> "Overrides":
        """The overrides of this node's drain, with those of these risks that its operator was warned of."""
        unannounced = leader_state.unannounced_risks.get(node, frozenset())
        return cls(Work.DRAIN, leader_state.draining[node], risks=risks - unannounced)

    @classmethod
    def of(cls, move: Move, chain: Chain) -> "Overrides":
        """The overrides with which a move of this chain was planned. Its planner has weighed all preferences already.

        The risks are the whole chain's: a bundle is admitted as one, and a second hop is also judged from the start.
        """
        row = WORK_TABLE[move.work]
        possible = row.risks | {DOUBLE_UP} if row.evacuates else row.risks
        risks = possible.intersection(risk for own in chain for risk in own.risks)
        return cls(move.work, move.ceiling, PREFERENCES, move.makes_room, risks=risks)


@lru_cache(maxsize=256)
def _waiving(overrides: Overrides, kinds: BarrierKinds) -> Overrides:
    # A drain asks for the same few several times for each guest, and `replace` is slow.
    return replace(overrides, waived=overrides.waived | kinds)
