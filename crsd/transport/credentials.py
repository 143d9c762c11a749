"""Who a process is to the broker, and the files that prove it."""

import contextlib
import functools
import getpass
import os
import ssl
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from crsd import certs
from crsd.files.documents import read_text
from crsd.files.text import to_text
from crsd.model.errors import InputError
from crsd.settings.addresses import parse_broker
from crsd.settings.load import DEFAULT_PATH
from crsd.settings.schema import LEADER_PREFIX, OPERATOR_PREFIX, VIEWER_PREFIX, Settings

Kind = Literal["agent", "leader", "operator"]


@dataclass(frozen=True, slots=True)
class Login:
    """`identity` is the name in this process's topics, and must be the name that the broker knows it by."""

    identity: str
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())


def _expanded(text: str, settings: Settings) -> str:
    credentials = os.environ.get("CREDENTIALS_DIRECTORY", "")
    return text.replace("{node}", settings.node).replace("{user}", _user()).replace("{credentials}", credentials)


def secret_path(text: str, settings: Settings) -> Path:
    """The file that a setting names. A relative name is one of systemd's credentials, or else a file in /etc/crsd."""
    path = Path(os.path.expanduser(_expanded(text, settings)))  # noqa: PTH111 (Path.expanduser raises without a home)
    if folder := os.environ.get("CREDENTIALS_DIRECTORY"):
        # The units put a blank in the place of a credential whose file is missing.
        with contextlib.suppress(OSError):
            if Path(folder, path).read_bytes().strip():
                return Path(folder, path)
    return DEFAULT_PATH.parent / path


def tls_context(
    settings: Settings, table: str, ca_file: str | None, cert_file: str | None, key_file: str | None
) -> ssl.SSLContext:
    """A context that verifies the server, with the client certificate of this table of the configuration."""
    ca, cert, key = (secret_path(name, settings) if name else None for name in (ca_file, cert_file, key_file))
    for path in filter(None, (ca, cert, key)):
        read_text(path)
    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise InputError(f"this is not a CA certificate in PEM form: {error}", file=ca, place="ca_file") from None
    try:
        if cert:
            # An empty passphrase makes an encrypted key fail, where none would make OpenSSL ask the terminal.
            context.load_cert_chain(cert, key, password="")
    except OSError as error:
        cause = f"this is not a PEM certificate with its own, unencrypted key: {error}"
        raise InputError(cause, file=cert, place=f"{table}.cert_file") from None
    return context


def script_command(script: Path) -> list[str]:
    """Runs one of our files as a program, which finds the libraries that this process finds."""
    return [sys.executable, "-BI" if sys.flags.isolated else "-BP", str(script)]


@functools.lru_cache(maxsize=4)
def _common_name_from_child(pem: bytes) -> str:
    """A process of its own reads the name, since `cryptography` would stay in a daemon's memory for good."""
    command = script_command(Path(certs.__file__).with_name("read.py"))
    return to_text(subprocess.run(command, input=pem, capture_output=True, check=True, timeout=10).stdout)


def _common_name(cert: Path) -> str | None:
    """None if it cannot be told. The broker checks the certificate in any case."""
    try:
        return _common_name_from_child(cert.read_bytes()) or None
    except (OSError, subprocess.SubprocessError):
        return None


def login_for(settings: Settings, kind: Kind) -> Login:
    """Read one kind of identity's credentials. Raises InputError if a file is wrong or names someone else."""
    own = getattr(settings.mqtt, kind)
    table = f"mqtt.{kind}"
    tls = None
    if any(parse_broker(url).tls for url in settings.mqtt.brokers):
        tls = tls_context(settings, table, settings.mqtt.ca_file, own.cert_file, own.key_file)
    username = _expanded(own.username, settings) if own.username else None
    cert = secret_path(own.cert_file, settings) if tls and own.cert_file else None
    named = username or (_common_name(cert) if cert else None)
    if kind == "operator":
        identity = named if named and named.startswith((OPERATOR_PREFIX, VIEWER_PREFIX)) else OPERATOR_PREFIX + _user()
    else:
        identity = settings.node if kind == "agent" else LEADER_PREFIX + settings.node
    if named and named != identity:
        cause = f"these credentials are for {named!r}, but the broker must know this {kind} as {identity!r}"
        raise InputError(cause, file="" if username else cert, place=table)
    password = read_text(secret_path(own.password_file, settings)).strip("\r\n") if own.password_file else None
    return Login(identity, identity if named or password is not None else None, password, tls)
