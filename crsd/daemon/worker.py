"""Runs a call in a forked copy of the process, which shares no interpreter lock with the daemon and can be killed.

The copy sees memory as it was at the fork, and whatever it changes is lost. Other threads' locks may be held there
for good, so the call must only compute: no logging, and no I/O.
"""

import contextlib
import gc
import os
import pickle
import signal
import socket
import threading
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from crsd.daemon.threads import aside
from crsd.model.errors import InputError, UnavailableError

NICENESS = 19


class Worker:
    """Forks at once. The process ends with `close`, or with the daemon however that ends."""

    def __init__(self, call: Callable[[], object]) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs, warnings.catch_warnings():
            # Python warns of a fork beside threads, which the module's rule makes safe.
            warnings.simplefilter("ignore", DeprecationWarning)
            try:
                self.pid = os.fork()
            except OSError:
                self._socket.close()
                raise
            if not self.pid:
                _work(call, theirs)

    async def result(self) -> object:
        """What the call gave or raised, or an UnavailableError if the process died."""
        return await aside(self._receive)

    def close(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        self._socket.close()
        threading.Thread(target=os.waitpid, args=(self.pid, 0), daemon=True).start()

    def _receive(self) -> object:
        try:
            with self._socket.makefile("rb") as stream:
                result = pickle.load(stream)
        except (EOFError, OSError, pickle.UnpicklingError):
            return UnavailableError("the process that worked on it was killed, perhaps for lack of memory")
        return result


def _work(call: Callable[[], object], daemon: socket.socket) -> NoReturn:
    try:
        _detach(daemon)
        try:
            result = pickle.dumps(call())
        except InputError as error:
            result = pickle.dumps(error)
        except Exception as error:
            bug = RuntimeError(repr(error))
            bug.add_note(traceback.format_exc())
            result = pickle.dumps(bug)
        daemon.sendall(result)
    finally:
        os._exit(0)


def _detach(daemon: socket.socket) -> None:
    """Let go of the daemon's signals, connections and lock, and give way to it for CPU and memory."""
    # A collection would write to every inherited object, and so copy the daemon's memory.
    gc.freeze()
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    os.closerange(3, daemon.fileno())
    os.closerange(daemon.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, NICENESS)
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=_end_with, args=(daemon,), daemon=True).start()


def _end_with(daemon: socket.socket) -> NoReturn:
    try:
        daemon.recv(1)
    finally:
        os._exit(1)
