"""The protocol's times, which follow from the lease and the agents' interval, and why they fit together."""

import random
from dataclasses import dataclass

from crsd.settings.schema import Settings

SILENT_INTERVALS = 3
"""A node that has not reported for this many intervals is unknown."""

MAX_TOKEN_S = 5.0


@dataclass(frozen=True, slots=True)
class Timing:
    """A leader acts for 3/4 of a lease after it sent its last confirmed renewal, and a token lasts 1/5 of one.

    So the last commit of a leader is void before a whole lease has passed, which is when a successor may claim.
    """

    lease_s: float
    interval_s: float

    @classmethod
    def of(cls, settings: Settings) -> "Timing":
        return cls(settings.leader.lease, settings.agent.interval)

    @property
    def authority_s(self) -> float:
        return 0.75 * self.lease_s

    @property
    def token_s(self) -> float:
        return min(self.lease_s / 5, MAX_TOKEN_S)

    @property
    def beat_s(self) -> float:
        """Between renewals, presences and repeats of a message that has had no answer."""
        return self.lease_s / 5

    @property
    def tick_s(self) -> float:
        """How often the shell calls `tick`."""
        return min(self.lease_s / 20, 0.25)

    @property
    def silence_s(self) -> float:
        return SILENT_INTERVALS * self.interval_s

    @property
    def reservation_s(self) -> float:
        """A target's reservation outlasts a failover and the new leader's warm-up."""
        return 3 * self.lease_s + self.silence_s


def nonce(rng: random.Random) -> str:
    """A mark that will not come up again."""
    return f"{rng.getrandbits(64):016x}"
