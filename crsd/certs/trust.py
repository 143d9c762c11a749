"""What an authority stands for, and whether a certificate on a node is still good by it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from crsd.certs.signing import host_name
from crsd.settings.schema import VIEWER_PREFIX

RENEW_WITHIN_DAYS = 90


@dataclass(frozen=True, slots=True)
class Trust:
    certificate: bytes
    revocations: bytes
    valid: Mapping[int, str]
    """The name in each certificate that is not revoked, by its serial number."""

    def objection(self, pem: bytes, public_key: bytes, name: str, hosts: Sequence[str], now_s: float) -> str:
        """Why this certificate, with this key beside it, must be replaced. Empty if it is good."""
        try:
            certificate = x509.load_pem_x509_certificate(pem)
        except (ValueError, x509.InvalidVersion):
            return "it is damaged"
        if self.valid.get(certificate.serial_number) != name:
            return "it is revoked, or of another authority or name"
        if certificate.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo) != public_key:
            return "its key is lost"
        if hosts and _hosts_of(certificate) != [host_name(host) for host in hosts]:
            return "it is for another address"
        end = certificate.not_valid_after_utc
        if (end - datetime.fromtimestamp(now_s, UTC)).days < RENEW_WITHIN_DAYS:
            return f"its last day is {end:%Y-%m-%d}"
        return ""


def viewers_among(identities: Iterable[str]) -> list[str]:
    """The viewers' names, without their prefix."""
    return sorted({name.removeprefix(VIEWER_PREFIX) for name in identities if name.startswith(VIEWER_PREFIX)})


def _hosts_of(certificate: x509.Certificate) -> list[x509.GeneralName]:
    lists = (each.value for each in certificate.extensions if isinstance(each.value, x509.SubjectAlternativeName))
    return [host for hosts in lists for host in hosts]
