"""Facts that are fetched in the background, so that a hanging API never delays a sample."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from crsd.drivers.proxmox.api import ApiError

Value = TypeVar("Value")


@dataclass(frozen=True, slots=True)
class Dated(Generic[Value]):
    value: Value
    read_s: float

    def is_older(self, age_s: float) -> bool:
        return time.monotonic() - self.read_s >= age_s


class Fetcher:
    """Runs one job at a time on a thread of its own, and keeps the reason if the last one failed."""

    def __init__(self) -> None:
        self.error = ""
        self._thread: threading.Thread | None = None

    def start(self, job: Callable[[], None]) -> threading.Thread | None:
        if self._thread and self._thread.is_alive():
            return None
        self._thread = threading.Thread(target=self._run, args=(job,), name="proxmox-facts", daemon=True)
        self._thread.start()
        return self._thread

    def _run(self, job: Callable[[], None]) -> None:
        try:
            job()
            self.error = ""
        except ApiError as error:
            self.error = str(error)


def wait_for(threads: Iterable[threading.Thread | None], until_s: float) -> None:
    """Give the jobs that have just been started a moment to finish."""
    for thread in filter(None, list(threads)):
        thread.join(max(0.0, until_s - time.monotonic()))
