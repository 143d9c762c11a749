"""This machine: its hypervisor, its state directory and its two services."""

import contextlib
import os
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path

import httpx

from crsd.daemon.store import SCHEMA
from crsd.doctor.credentials import is_configured
from crsd.drivers.choose import open_driver
from crsd.model.errors import InputError, UnavailableError
from crsd.model.hypervisor import Finding
from crsd.model.words.units import MIB, show_size
from crsd.settings.addresses import parse_listen
from crsd.settings.schema import Settings
from crsd.transport.credentials import Kind

LOW_SPACE = 64 * MIB
_STATE_FILES = ("agent.db", "leader.db", "history.db")
_SQLITE_MAGIC = b"SQLite format 3\0"
_SQLITE_USER_VERSION = slice(60, 64)
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def check_driver(settings: Settings) -> list[Finding]:
    try:
        with contextlib.closing(open_driver(settings)) as driver:
            return driver.diagnose()
    except (InputError, UnavailableError) as error:
        return [Finding("driver", "error", str(error), "fix that, or set agent.driver to this node's hypervisor")]


def check_state(folder: Path) -> list[Finding]:
    """Judged from outside: opening a database could block its daemon, or leave it a file that belongs to root."""
    try:
        if errors := list(_state_errors(folder)):
            return errors
        return [Finding("state", "ok", f"{folder} has {show_size(_free(folder))} free")]
    except FileNotFoundError:
        return [Finding("state", "ok", f"{folder} is made when a service first starts")]
    except PermissionError:
        return [Finding("state", "warning", f"not checked, as this user may not read {folder}", "sudo crsd doctor")]
    except OSError as error:
        return [Finding("state", "error", f"{folder}: {error.strerror}", "set state_dir to a folder on a local disk")]


def _free(folder: Path) -> int:
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize


def _state_errors(folder: Path) -> Iterator[Finding]:
    files = sorted(folder.iterdir())
    facts = folder.stat()
    quoted = shlex.quote(str(folder))
    if os.statvfs(folder).f_flag & os.ST_RDONLY:
        yield Finding(
            "state", "error", f"{folder} is on a read-only disk, so nothing moves", "see `dmesg`, and remount"
        )
    elif not facts.st_mode & 0o200:
        yield Finding("state", "error", f"{folder} cannot be written, so nothing moves", f"chmod u+w {quoted}")
    elif (free := _free(folder)) < LOW_SPACE:
        detail = f"{folder} has only {show_size(free)} free, and nothing moves once it is full"
        yield Finding("state", "error" if free < MIB else "warning", detail, "free some space on that disk")
    for file in files:
        if ".db.corrupt-" in file.name:
            yield Finding("state", "warning", f"{file} was damaged, and set aside", "check the disk, then delete it")
        elif file.name in _STATE_FILES:
            # A daemon that root once ran by hand leaves files that the service cannot open.
            if facts.st_uid and file.stat().st_uid != facts.st_uid:
                detail = f"{file} belongs to another user than its folder does"
                yield Finding("state", "error", detail, f"chown -R --reference={quoted} {quoted}")
            if (schema := _schema(file)) > SCHEMA:
                detail = f"{file} has schema {schema}, and this release reads up to {SCHEMA}"
                yield Finding("state", "error", detail, "upgrade crsd, or move the file away")


def _schema(file: Path) -> int:
    with file.open("rb") as opened:
        header = opened.read(_SQLITE_USER_VERSION.stop)
    return int.from_bytes(header[_SQLITE_USER_VERSION]) if header.startswith(_SQLITE_MAGIC) else 0


def check_services(settings: Settings, held: Collection[Kind]) -> Iterator[Finding]:
    """Ask the daemons how they are. They run as another user, so they may fail where this command does not."""
    for kind, listen in (("agent", settings.agent.listen), ("leader", settings.leader.listen)):
        if (address := parse_listen(listen)) is None:
            continue
        name, unit = f"{kind} service", f"crsd-{kind}"
        host = _LOOPBACK_OF.get(address[0], address[0])
        port = address[1]
        try:
            reply = httpx.get(
                httpx.URL(scheme="http", host=host, port=port, path="/healthz"), timeout=6, trust_env=False
            )
        except (httpx.ConnectError, httpx.InvalidURL, UnicodeError):
            # Most nodes run no candidate; one that was given a candidate's credentials should.
            if kind in held and (kind == "agent" or is_configured(settings, "leader")):
                fix = f"systemctl enable --now {unit}\njournalctl -u {unit}  # if it does not start"
                yield Finding(name, "warning", f"nothing answers on {listen}", fix)
        except httpx.HTTPError as error:
            yield Finding(name, "error", f"{listen} does not answer: {error}", f"systemctl restart {unit}")
        else:
            if reply.is_success:
                yield Finding(name, "ok", f"healthy, on {listen}")
            else:
                yield Finding(name, "error", "; ".join(reply.text[:1000].splitlines()), f"journalctl -u {unit}")
