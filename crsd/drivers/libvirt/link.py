"""A connection to one libvirtd on which no call can hang for ever."""

import contextlib
import functools
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

from crsd.drivers.base import DriverError
from crsd.drivers.libvirt.library import load_library
from crsd.model.words.units import show_duration
from crsd.settings.schema import LibvirtSettings

T = TypeVar("T")

ANSWER_S = 20.0
PEER_ANSWER_S = 10.0
KEEPALIVE_S, KEEPALIVES_MISSED = 5, 3


class NoAnswerError(DriverError):
    """A libvirtd has neither answered nor refused in time."""


def peer_uri(settings: LibvirtSettings, node: str) -> str | None:
    """How to reach a node's libvirtd. None for a name that would do more to the URI than fill in a host."""
    if node in settings.peers:
        return settings.peers[node]
    return settings.peer_uri.replace("{node}", node) if re.fullmatch(r"\w[\w.-]*", node, re.ASCII) else None


def spawn(work: Callable[[], T]) -> Future[T]:
    """Run blocking work on a thread that can be abandoned, and that does not keep the process from exiting."""
    future = Future[T]()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="libvirt-call", daemon=True).start()
    return future


@dataclass(frozen=True, slots=True)
class _Failure:
    """An error as plain text. A traceback would hold the connection, and leave closing it to the event loop."""

    text: str = ""


class LibvirtLink:
    """Connects on first use, and again after a failure. Safe to share between threads.

    Keepalives end the calls to a daemon that has frozen. They cover neither connecting nor a daemon that waits for
    a frozen QEMU, so each call also runs on a thread of its own, against a deadline.
    """

    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._libvirt = load_library()
        self._lock = threading.Lock()
        self._opening: Future[Any] | None = None

    def __str__(self) -> str:
        return f"libvirtd at {without_password(self._uri)}"

    def ask(self, question: Callable[[Any], T], within_s: float | None = None) -> T:
        """Call `question` with the connection, and return its answer. Raises DriverError."""
        within_s = within_s or ANSWER_S
        call = spawn(functools.partial(self._answer, self._connect(), question, within_s))
        if not wait([call], within_s).done and self._is_open():
            # libvirtd serves only five calls of one connection at a time, and this one may never end.
            self.close()
        answer = call.result() if call.done() else _Failure()
        if isinstance(answer, _Failure) and answer.text:
            raise DriverError(f"{self}: {answer.text}")
        if isinstance(answer, _Failure):
            raise NoAnswerError(f"{self}: no answer for {show_duration(within_s)}")
        return answer

    def _answer(self, opening: Future[Any], question: Callable[[Any], T], within_s: float) -> T | _Failure:
        try:
            return question(opening.result(within_s))
        except (self._libvirt.libvirtError, TimeoutError) as error:
            return _Failure(str(error))

    def _is_open(self) -> bool:
        opening = self._opening
        return opening is not None and opening.done()

    def close(self) -> None:
        """Let go of the connection. It closes once the last call on it has ended."""
        with self._lock:
            last, self._opening = [self._opening], None
        # Dropping the last reference says goodbye to the daemon, which blocks if that is frozen.
        spawn(last.clear)

    def _connect(self) -> Future[Any]:
        with self._lock:
            # An attempt that still hangs is waited for again, so that threads do not pile up on a frozen daemon.
            opening = self._opening
            if opening is None or (opening.done() and (opening.exception() or opening.result().isAlive() != 1)):
                opening = self._opening = spawn(self._open)
            return opening

    def _open(self) -> Any:
        connection = self._libvirt.open(self._uri)
        # A connection that involves no daemon has no keepalives, and needs none.
        with contextlib.suppress(self._libvirt.libvirtError):
            connection.setKeepAlive(KEEPALIVE_S, KEEPALIVES_MISSED)
        return connection


def without_password(uri: str) -> str:
    """A URI that is fit to be shown."""
    try:
        password = urlsplit(uri).password
    except ValueError:
        return uri.rpartition("@")[2]
    return uri.replace(f":{password}@", "@") if password else uri
