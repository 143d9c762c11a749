"""How long a migration is likely to take."""

from dataclasses import dataclass

from crsd.model.cluster import Guest


@dataclass(frozen=True, slots=True)
class Durations:
    """The one estimate behind every duration that crsd shows."""

    bytes_per_s: float = 125e6
    overhead_s: float = 5.0

    def likely_s(self, guest: Guest, source: str, target: str) -> float:
        return self.overhead_s + guest.arrival_size / self.bytes_per_s
