"""Virtual time, and the account of one run."""

import heapq
from collections import Counter
from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple, TypeVarTuple

Arguments = TypeVarTuple("Arguments")


class Violation(NamedTuple):
    """What one check found, and when."""

    check: str
    at_s: float
    detail: str

    def __str__(self) -> str:
        return f"{self.check}, at {self.at_s:.3f} s: {self.detail}"


class Timeline:
    """`now_s` is the true time, which no simulated process can read."""

    def __init__(self, trace: Callable[[str], object] | None = None) -> None:
        self.now_s = 0.0
        self.trace = trace
        self.tally = Counter[str]()
        self.violations: list[Violation] = []
        self._events: list[tuple[float, int, Callable[..., object], tuple[Any, ...]]] = []
        self._order = count()

    def at(self, time_s: float, event: Callable[[*Arguments], object], *arguments: *Arguments) -> None:
        """Events of one moment happen in the order in which they were entered."""
        heapq.heappush(self._events, (time_s, next(self._order), event, arguments))

    def after(self, delay_s: float, event: Callable[[*Arguments], object], *arguments: *Arguments) -> None:
        self.at(self.now_s + delay_s, event, *arguments)

    def run_until(self, end_s: float) -> None:
        events = self._events
        while events and events[0][0] <= end_s:
            self.now_s, _, event, arguments = heapq.heappop(events)
            event(*arguments)
        self.now_s = end_s

    def say(self, who: str, text: str) -> None:
        if self.trace:
            self.trace(f"{self.now_s:9.3f}  {who:<12} {text}")

    def happened(self, what: str, detail: str = "") -> None:
        """Count and trace something that the world did."""
        self.tally[what] += 1
        self.say("world", f"** {what} {detail}")

    def violated(self, check: str, detail: str) -> None:
        self.violations.append(Violation(check, self.now_s, detail))
        self.say("VIOLATION", f"{check}: {detail}")
