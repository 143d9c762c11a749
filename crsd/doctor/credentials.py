"""Which of the three identities this machine holds, and whether their files are sound."""

import contextlib
import os
import shlex
import time
from collections.abc import Collection, Generator, Iterator
from pathlib import Path
from typing import get_args

from crsd.certs.read import valid_period
from crsd.model.errors import InputError
from crsd.model.hypervisor import Finding
from crsd.model.words.text import count
from crsd.settings.schema import Credentials, Settings
from crsd.transport.credentials import Kind, Login, login_for, secret_path

KINDS: tuple[Kind, ...] = get_args(Kind)
EXPIRY_WARNING_DAYS = 30

Logins = dict[Kind, Login]


def _files(settings: Settings, kind: Kind) -> list[Path]:
    own: Credentials = getattr(settings.mqtt, kind)
    return [secret_path(name, settings) for name in (own.cert_file, own.key_file, own.password_file) if name]


def is_configured(settings: Settings, kind: Kind) -> bool:
    """Whether the configuration gives this kind of identity any way to prove itself."""
    return bool(getattr(settings.mqtt, kind) != Credentials())


def _is_withheld(file: Path) -> bool:
    try:
        file.open().close()
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _absence(settings: Settings, kind: Kind) -> Finding | None:
    """Why this identity cannot be used here. One file serves all machines, so it names more than most of them hold."""
    check = f"{kind} credentials"
    files = _files(settings, kind)
    if not is_configured(settings, kind) and any(is_configured(settings, other) for other in KINDS):
        return Finding(check, "ok", f"not checked, as [mqtt.{kind}] is empty")
    if withheld := next(filter(_is_withheld, files), None):
        return Finding(check, "warning", f"not checked, as this user may not read {withheld}", "sudo crsd doctor")
    if files and not any(map(os.path.lexists, files)):
        return Finding(check, "ok", f"not checked, as this machine has no {files[0]}")
    return None


def held_here(settings: Settings) -> list[Kind]:
    """The identities that this user can try on this machine. Where none has credentials, all are anonymous."""
    return [kind for kind in KINDS if _absence(settings, kind) is None]


def check(settings: Settings, held: Collection[Kind]) -> Generator[Finding, None, Logins]:
    """Judge each identity's files, and return the logins that could be read."""
    logins: Logins = {}
    for kind in KINDS:
        if absence := _absence(settings, kind):
            yield absence
            continue
        try:
            logins[kind] = login_for(settings, kind)
        except InputError as error:
            fix = f"correct [mqtt.{kind}] and mqtt.ca_file, or make new files with `crsd-certs {kind} NAME`"
            yield Finding(f"{kind} credentials", "error", str(error), fix)
        else:
            yield from _judge(settings, kind, logins[kind])
    if not held:
        fix = "copy this machine's files, as `crsd-certs` made them, to /etc/crsd"
        yield Finding("broker", "error", "not checked, as no credentials can be used here", fix)
    return logins


def _judge(settings: Settings, kind: Kind, login: Login) -> Iterator[Finding]:
    own = getattr(settings.mqtt, kind)
    name = f"{kind} credentials"
    if login.tls and own.cert_file:
        if period := valid_period(secret_path(own.cert_file, settings).read_bytes()):
            yield validity(name, f"the certificate of {login.identity}", period, f"crsd-certs {kind} NAME")
    elif login.password is not None:
        yield Finding(name, "ok", f"{login.identity} has a password")
    for secret in filter(None, (own.key_file or own.cert_file, own.password_file)):
        path = secret_path(secret, settings)
        with contextlib.suppress(OSError):
            if path.stat().st_mode & 0o004:
                yield Finding(name, "warning", f"anyone may read {path}", f"chmod o-r {shlex.quote(str(path))}")


def validity(name: str, what: str, period: tuple[float, float], renewal: str) -> Finding:
    """Whether a certificate, with the start and end of its validity, is valid now and will stay so for a while."""
    start, end = period
    now = time.time()
    fix = f"make a new one with `{renewal}`, install it, and restart what uses it"
    if now < start:
        first = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(start))
        return Finding(name, "error", f"{what} is not valid before {first}", "check this machine's clock")
    day = time.strftime("%Y-%m-%d", time.gmtime(end))
    days = round((end - now) / 86400)
    if now > end:
        return Finding(name, "error", f"{what} expired on {day}", fix)
    if days < EXPIRY_WARNING_DAYS:
        return Finding(name, "warning", f"{what} expires in {count(days, 'day')}, on {day}", fix)
    return Finding(name, "ok", f"{what} is valid until {day}")
