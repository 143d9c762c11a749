"""The first thing that crsd runs: a daemon keeps SIGHUP waiting, which would end it while the rest is imported.

`daemon.process` takes the signal up later. A program that merely imports crsd keeps its signals as they are.
"""

import os
import signal
import sys


def _is_daemon() -> bool:
    if sys.argv[1:2] not in (["agent"], ["leader"]):
        return False
    # While `python -m crsd` imports the package, argv[0] is "-m".
    program = sys.orig_argv[-len(sys.argv)] if sys.argv[0] == "-m" else sys.argv[0]
    return os.path.basename(program) in ("crsd", "-mcrsd")  # noqa: PTH119


if _is_daemon():
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
