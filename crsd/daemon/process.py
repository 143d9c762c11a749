"""Runs a daemon as a process: the event loop, signals, reloads and systemd."""

import asyncio
import contextlib
import fcntl
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import structlog
import uvloop

from crsd.daemon.logs import configure_logging
from crsd.daemon.shell import Daemon
from crsd.daemon.systemd import notify, notify_reloading
from crsd.model.errors import InputError, UnavailableError
from crsd.model.words.doubts import warnings_to
from crsd.settings.load import load_settings
from crsd.settings.reload import reloaded
from crsd.settings.schema import Settings
from crsd.transport.clock import now
from crsd.transport.credentials import Kind
from crsd.transport.mqtt import quiet_leftovers
from crsd.version import VERSION

NOTIFY_EVERY_S = 1.0


def run_process(kind: Kind, make: Callable[[Settings], Daemon], config: Path | None) -> None:
    """Run until SIGTERM or SIGINT."""
    # Every thread inherits this, so a SIGHUP waits for `_receive_reloads`, and ends the process at no moment.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    warnings = list[str]()
    with warnings_to(warnings.append):
        settings = load_settings(config)
    configure_logging(settings.log)
    for warning in warnings:
        _log_warning(warning)
    # The loop gives up the interpreter at each system call, and must get it back from a busy job quickly.
    sys.setswitchinterval(0.0002)
    # The state is read under the lock, or a predecessor that is still stopping could write after we have read.
    with _alone(settings.state_dir / f"{kind}.lock"), warnings_to(_log_warning):
        uvloop.run(_run(make(settings), config))


def _log_warning(warning: str) -> None:
    log = structlog.get_logger()
    log.warning("doubtful input", why=warning)


@contextlib.contextmanager
def _alone(path: Path) -> Iterator[None]:
    """Keep a second daemon from using the same state. A disk that cannot be written is reported when saving."""
    with contextlib.ExitStack() as held:
        try:
            path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
            fcntl.flock(held.enter_context(path.open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UnavailableError(f"{path}: another crsd {path.stem} uses this state_dir") from None
        except OSError:
            pass
        yield


async def _run(daemon: Daemon, config: Path | None) -> None:
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)

    def reload() -> None:
        if not stop.is_set():
            with warnings_to(_log_warning):
                _reload(daemon, config)

    threading.Thread(target=_receive_reloads, args=(loop, reload), daemon=True).start()
    notify_s = now()

    def on_tick() -> None:
        nonlocal notify_s
        if now() >= notify_s:
            notify_s = now() + NOTIFY_EVERY_S
            notify(READY=1, WATCHDOG=1, STATUS="; ".join(daemon.health_errors()) or daemon.summary())

    quiet_leftovers(loop, daemon.report_bug)
    daemon.log.info(f"{daemon.kind} starting", version=VERSION, cluster=daemon.settings.cluster, listen=daemon.listen)
    stopping = asyncio.create_task(stop.wait())
    stopping.add_done_callback(lambda _: notify(STOPPING=1))
    await daemon.run(stop, on_tick)
    daemon.log.info(f"{daemon.kind} stopped")


def _receive_reloads(loop: asyncio.AbstractEventLoop, reload: Callable[[], None]) -> None:
    """A handler of the loop's would give way to the default one, which ends the process, when the loop closes."""
    with contextlib.suppress(RuntimeError):
        while True:
            signal.sigwait({signal.SIGHUP})
            loop.call_soon_threadsafe(reload)


def _reload(daemon: Daemon, config: Path | None) -> None:
    notify_reloading()
    try:
        settings, kept = reloaded(daemon.settings, load_settings(config))
        daemon.reconfigure(settings)
    except InputError as error:
        daemon.config_is_current = False
        daemon.log.error("reload failed, so the old settings stay", why=str(error))
    else:
        daemon.config_is_current = not kept
        configure_logging(settings.log)
        daemon.log.info("configuration reloaded", mode=daemon.mode)
        if kept:
            daemon.log.warning("these settings change only at a restart", keys=", ".join(kept))
    notify(READY=1)
