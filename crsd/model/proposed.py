"""Moves that wait for an operator's word."""

from dataclasses import dataclass
from typing import NamedTuple

from crsd.model.moves import AdvisedChain, NodeLoad, Refusal


class Cost(NamedTuple):
    """The bytes of memory that a move has to copy, and how long that is likely to take."""

    size: int
    duration_s: float


@dataclass(frozen=True, slots=True)
class Proposed:
    """Moves that an operator may say yes to, and what they would lead to."""

    chains: tuple[AdvisedChain, ...] = ()
    costs: tuple[Cost, ...] = ()
    """For each move in turn."""
    before: tuple[NodeLoad, ...] = ()
    after: tuple[NodeLoad, ...] = ()
    warnings: tuple[str, ...] = ()
    sid: str = ""
    name: str = ""
    source: str = ""
    refusal: Refusal | None = None
    """These four are for one guest's move: which guest was meant, where it is, and why it cannot move."""
