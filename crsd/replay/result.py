"""What `crsd simulate --json` prints. The rules of `crsd.client.results` hold here too."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from crsd.replay.overloads import Spell
from crsd.replay.run import Replay
from crsd.replay.score import Score
from crsd.replay.world import Transfer

NO_BALANCER = "no balancer"


@dataclass(frozen=True, slots=True)
class ReplayResult:
    """The replay of one configuration. `figures` is its score."""

    config: str
    figures: Score
    moves: tuple[Transfer, ...]
    overloads: tuple[Spell, ...]


@dataclass(frozen=True, slots=True)
class SimulateResult(ReplayResult):
    """The replay of the main configuration, the score with no balancer, and the replays that it is compared with."""

    no_balancer: Score
    compared: tuple[ReplayResult, ...]
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, replays: Mapping[str, Replay], main: str) -> Self:
        """`replays` are by label, and `main` and NO_BALANCER are among them."""
        compared = tuple(
            ReplayResult(label, one.score, one.moves, one.overloads)
            for label, one in replays.items()
            if label not in (main, NO_BALANCER)
        )
        own = replays[main]
        return cls(main, own.score, own.moves, own.overloads, replays[NO_BALANCER].score, compared)
