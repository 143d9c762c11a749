"""A value that is slow to read, or whose reading may never end."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from crsd.drivers.libvirt.link import spawn

T = TypeVar("T")


class Cached(Generic[T]):
    """Reads in the background, and never twice at once, so that a reading which hangs costs one thread."""

    def __init__(self, read: Callable[[], T], good_for_s: float) -> None:
        self._read = read
        self._good_for_s = good_for_s
        self._lock = threading.Lock()
        self._reading: Future[T] | None = None
        self._begun_s = 0.0
        self._value: T | None = None

    def get(self, patience_s: float = 0.0, *, afresh: bool = False) -> T | None:
        """The last value that was read, if any. For a first or a fresh one it waits up to `patience_s`.

        If the reading that it has waited for fails, that error is raised.
        """
        with self._lock:
            reading = self._reading
            stale = afresh or self._value is None or time.monotonic() - self._begun_s > self._good_for_s
            if reading is None or (reading.done() and stale):
                self._begun_s = time.monotonic()
                reading = self._reading = spawn(self._keep)
        if (afresh or self._value is None) and wait([reading], max(0.0, patience_s - self.pending_s)).done:
            return reading.result()
        return self._value

    @property
    def pending_s(self) -> float:
        """How long the reading that is under way has taken."""
        return 0.0 if self._reading is None or self._reading.done() else time.monotonic() - self._begun_s

    def _keep(self) -> T:
        self._value = value = self._read()
        return value
