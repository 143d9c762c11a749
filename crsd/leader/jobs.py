"""Keeps track of the slow jobs that a leader has handed to its shell."""

from collections.abc import Callable
from typing import Any, TypeVar

from crsd.actions import Job, Outbox

Value = TypeVar("Value")


class Jobs:
    def __init__(self, out: Outbox) -> None:
        self._out = out
        self._then: dict[Job, Callable[[Any, float], None] | None] = {}

    def start(
        self, name: str, run: Callable[[], Value], then: Callable[[Value | Exception, float], None] | None = None
    ) -> None:
        """Have a job run aside. `then` gets its result, or its error, and the time."""
        job = Job(name, run)
        self._then[job] = then
        self._out.add(job)

    def waiting(self, name: str) -> int:
        """How many jobs of this name have not ended."""
        return sum(job.name == name for job in self._then)

    def done(self, job: Job, result: object, now_s: float) -> None:
        if then := self._then.pop(job):
            then(result, now_s)
