"""Limits how fast passwords and tokens can be tried."""

import math
from collections import deque

MOST_TRIES = 10
WINDOW_S = 60.0
MOST_KEYS = 10_000


class Throttle:
    """A try counts from its start, so that many at once gain nothing, and is forgiven if it succeeds."""

    def __init__(self) -> None:
        self._tries: dict[str, deque[float]] = {}

    def admit(self, keys: tuple[str, ...], now_s: float) -> int:
        """Count a try against each key and give 0, or else the seconds until one may be made."""
        full = [tries[0] for key in keys if len(tries := self._tries.get(key, deque())) == MOST_TRIES]
        if full and (wait_s := max(full) + WINDOW_S - now_s) > 0:
            return math.ceil(wait_s)
        for key in keys:
            self._tries[key] = self._tries.pop(key, deque(maxlen=MOST_TRIES))
            self._tries[key].append(now_s)
        while len(self._tries) > MOST_KEYS:
            del self._tries[next(iter(self._tries))]
        return 0

    def forgive(self, keys: tuple[str, ...]) -> None:
        """Take one try back."""
        for key in keys:
            if tries := self._tries.get(key):
                tries.pop()
