"""Keeps track of the slow jobs that a leader has handed to its shell."""

from collections.abc import Callable
from typing import Any, TypeVar

from crsd.actions import Job, Outbox

Result = TypeVar("Result")


class Jobs:
    def __init__(self, out: Outbox) -> None:
        self._out = out
        self._then: dict[Job, Callable[[Any, float], None] | None] = {}

    def start(
        self, name: str, job: Callable[[], Result], then: Callable[[Result | Exception, float], None] | None = None
    ) -> None:
        """Have a job run aside. `then` gets its result, or its error, and the time."""
        think = Job(name, job)
        self._then[think] = then
        self._out.add(think)

    def waiting(self, name: str) -> int:
        """How many jobs of this name have not ended."""
        return sum(think.name == name for think in self._then)

    def done(self, think: Job, result: object, now_s: float) -> None:
        if then := self._then.pop(think):
            then(result, now_s)
