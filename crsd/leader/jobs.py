"""Keeps track of the slow jobs that a leader has handed to its shell."""

from collections.abc import Callable
from typing import Any, TypeVar

from crsd.actions import DropJob, Job, Outbox

Value = TypeVar("Value")


class Jobs:
    def __init__(self, out: Outbox) -> None:
        self._out = out
        self._then: dict[Job, Callable[[Any, float], None] | None] = {}
        self._wanted_until_s: dict[Job, float] = {}

    def start(
        self,
        name: str,
        run: Callable[[], Value],
        then: Callable[[Value | Exception, float], None] | None = None,
        *,
        read_only: bool = False,
    ) -> Job:
        """Have a job run aside. `then` gets its result, or its error, and the time."""
        job = Job(name, run, read_only)
        self._then[job] = then
        self._out.add(job)
        return job

    def want(self, job: Job, until_s: float) -> None:
        """Drop a read-only job that has not ended by then. Its `then` gets a TimeoutError."""
        self._wanted_until_s[job] = until_s

    def waiting(self, name: str) -> int:
        """How many jobs of this name have not ended."""
        return sum(job.name == name for job in self._then)

    def done(self, job: Job, result: object, now_s: float) -> None:
        self._end(job, result, now_s)
        # A standby's rounds end here too, so what a former term has left behind is dropped as well.
        self.drop_unwanted(now_s)

    def drop_unwanted(self, now_s: float) -> None:
        for job in [job for job, until_s in self._wanted_until_s.items() if now_s >= until_s]:
            self._out.add(DropJob(job))
            self._end(job, TimeoutError(), now_s)

    def _end(self, job: Job, result: object, now_s: float) -> None:
        self._wanted_until_s.pop(job, None)
        if then := self._then.pop(job, None):
            then(result, now_s)
