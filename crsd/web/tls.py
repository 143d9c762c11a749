"""The console's certificate, and the names by which browsers may call it."""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509

from crsd.drivers.choose import driver_name
from crsd.drivers.proxmox.access import own_folder
from crsd.files.documents import read_text
from crsd.model.errors import InputError
from crsd.settings.addresses import is_loopback
from crsd.settings.schema import Settings
from crsd.transport.credentials import secret_path


@dataclass(frozen=True, slots=True)
class Certificate:
    """`names` are those that it is for."""

    context: ssl.SSLContext
    names: frozenset[str]


def load_certificate(settings: Settings, host: str) -> Certificate | None:
    """None where plain HTTP will do. Raises InputError if it will not, and there is no usable certificate."""
    if (files := _files(settings, host)) is None:
        return None
    cert, key = files
    pem = read_text(cert)
    read_text(key)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # An empty passphrase makes an encrypted key fail, where none would make OpenSSL ask the terminal.
        context.load_cert_chain(cert, key, password="")
        extensions = x509.load_pem_x509_certificate(pem.encode()).extensions
    except (OSError, ValueError) as error:
        cause = f"this is not a PEM certificate whose unencrypted key is {key}: {error}"
        raise InputError(cause, file=cert, place="web.cert_file") from None
    alternatives = (one.value for one in extensions if isinstance(one.value, x509.SubjectAlternativeName))
    return Certificate(context, frozenset(str(name.value).lower() for names in alternatives for name in names))


def _files(settings: Settings, host: str) -> tuple[Path, Path] | None:
    web = settings.web
    if web.cert_file and web.key_file:
        return secret_path(web.cert_file, settings), secret_path(web.key_file, settings)
    if is_loopback(host):
        return None
    if driver_name(settings) != "proxmox":
        cause = f"{web.listen} can be reached from other machines, which needs TLS: set web.cert_file and web.key_file"
        raise InputError(cause, place="web.listen")
    folder = own_folder(settings.agent.proxmox.root)
    stem = "pveproxy-ssl" if os.access(folder / "pveproxy-ssl.pem", os.F_OK) else "pve-ssl"
    return folder / f"{stem}.pem", folder / f"{stem}.key"
