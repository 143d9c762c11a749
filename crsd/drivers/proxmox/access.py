"""The API token, and which certificate to trust."""

import contextlib
import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from crsd.files.documents import read_text
from crsd.model.errors import InputError
from crsd.settings.addresses import is_loopback
from crsd.settings.schema import Settings

CONFIG_DIRECTORY = Path("/etc/crsd")
TOKEN_NAME = "proxmox-token"
TOKEN_VARIABLE = "CRSD_PROXMOX_TOKEN"

_TOKEN = re.compile(r"(?:PVEAPIToken=)?([^\s:/!]+@[\w.-]+![\w.-]+)=([\w-]+)", re.ASCII)
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)


@dataclass(frozen=True, slots=True)
class ApiToken:
    id: str
    secret: str = field(repr=False)

    @classmethod
    def parse(cls, written: str, source: object) -> "ApiToken":
        """The token in a file's or a variable's text. The error never repeats that text."""
        match = _TOKEN.fullmatch(written.strip().strip("'\""))
        if not match or not match[1].isprintable():
            raise InputError("this is not an API token: write one line, USER@REALM!ID=SECRET", file=source)
        return cls(match[1], match[2])

    @classmethod
    def read(cls, path: Path) -> "ApiToken":
        """The token in a file."""
        if re.search(r"!.+=|^[0-9a-f-]{36}$", path.name):
            raise InputError("the token file's name looks like a token: put the token in a file, and name that file")
        return cls.parse(read_text(path), path)


def token_path(settings: Settings) -> Path:
    """The agent's token file. A relative name is one of systemd's credentials, or else a file in /etc/crsd."""
    name = (settings.agent.proxmox.token_file or TOKEN_NAME).replace("{node}", settings.node)
    credentials = os.environ.get("CREDENTIALS_DIRECTORY")
    with contextlib.suppress(OSError):
        # The unit stands in a blank credential for a missing file, and errors should name that file.
        if credentials and Path(credentials, name).read_bytes().strip():
            return Path(credentials, name)
    return CONFIG_DIRECTORY / name


def own_folder(root: Path) -> Path:
    """Where this node's certificates are."""
    # The units show it in place of nodes/, which leaves the link local/ dangling.
    return root / ("local" if os.access(root / "local", os.F_OK) else "nodes")


def tls_context(url: str, ca_file: str | Path | None, root: Path) -> ssl.SSLContext:
    """Verified TLS: against `ca_file` if given, else against what this node's own files say that it serves."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # A cluster CA made before Proxmox VE 9.1 has no keyUsage, which the strict flag of Python 3.13 would refuse.
    # A partial chain lets a server's own certificate be the one that is trusted.
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    if ca_file:
        _trust(context, Path(ca_file))
        return context
    cluster_ca = root / "pve-root-ca.pem"
    custom = own_folder(root) / "pveproxy-ssl.pem"
    if os.access(cluster_ca, os.R_OK):
        _trust(context, cluster_ca)
    if not is_loopback(urlsplit(url).hostname or ""):
        context.load_default_certs()
    elif os.access(custom, os.R_OK):
        # A custom certificate does not name the loopback address, so it is pinned instead. Its issuers, which follow
        # it in the file, must not be trusted without a name check.
        _trust(context, custom, first_only=True)
        context.check_hostname = False
    return context


def _trust(context: ssl.SSLContext, path: Path, *, first_only: bool = False) -> None:
    certificates = _CERTIFICATE.findall(read_text(path))
    try:
        context.load_verify_locations(cadata="\n".join(certificates[:1] if first_only else certificates))
    except (ssl.SSLError, ValueError, TypeError):
        raise InputError("this file holds no valid certificate in PEM form", file=path) from None
