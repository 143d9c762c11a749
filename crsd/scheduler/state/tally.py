"""Guests whose measured use stays summed up as they come and go."""

from collections.abc import Collection

from crsd.model.cluster import Guest
from crsd.model.resources import Use

_PARTS = 2**200
"""Of a core. Any measured CPU is a whole number of them, so the sum is exact, and the same as that of `guests_use`."""


class Tally(dict[str, Guest]):
    """Guests by sid. Once it has been summed, only `put` and `take` may change it."""

    _sums: tuple[int, int, int] | None = None

    def copy(self) -> "Tally":
        twin = Tally(self)
        twin._sums = self._sums
        return twin

    def put(self, guest: Guest) -> None:
        """Add a guest, in place of any with its sid."""
        self.take(guest.sid)
        self[guest.sid] = guest
        self._count(guest, +1)

    def take(self, sid: str) -> Guest | None:
        """Remove a guest, if it is there."""
        if guest := self.pop(sid, None):
            self._count(guest, -1)
        return guest

    def totals(self) -> tuple[Use, int]:
        """What the guests cost their host, and how many bytes more they take on a target."""
        parts, footprint, arrival_size = self._sums = self._sums or _sums_of(self.values())
        return Use(parts / _PARTS, footprint), arrival_size - footprint

    def _count(self, guest: Guest, sign: int) -> None:
        if self._sums:
            parts, footprint, arrival_size = (sign * own for own in _sums_of((guest,)))
            self._sums = self._sums[0] + parts, self._sums[1] + footprint, self._sums[2] + arrival_size


def _sums_of(guests: Collection[Guest]) -> tuple[int, int, int]:
    return (
        sum([int(guest.cpu_used * _PARTS) for guest in guests]),
        sum([guest.footprint for guest in guests]),
        sum([guest.arrival_size for guest in guests]),
    )
