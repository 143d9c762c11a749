"""Recorded load over time, as hypervisors, the leader's history and scenarios exchange it."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from crsd.model.cluster import Cores, Name

NODE_PREFIX = "node:"
"""Before a node's name, for its own use without its guests."""
FINE_S = 300
COARSE_S = 900
"""The steps in which the leader's history keeps the last hour, and the last week."""
MAX_SERIES_POINTS = 20_000

Passage = tuple[float, Name, Name, Name]
"""A migration that succeeded: its Unix time, the guest's sid, the source and the target."""


@dataclass(frozen=True, slots=True)
class Series:
    """The past of one guest, or of `node:NAME` without its guests: Unix times, cores and bytes on the host."""

    id: Name
    times: Annotated[tuple[Annotated[float, Field(ge=0, le=1e11)], ...], Field(max_length=MAX_SERIES_POINTS)]
    cpu: tuple[Cores, ...]
    mem: tuple[Annotated[float, Field(ge=0, le=2.0**62)], ...]

    def __post_init__(self) -> None:
        if not len(self.times) == len(self.cpu) == len(self.mem):
            raise ValueError("times, cpu and mem differ in length")
