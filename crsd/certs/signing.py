"""Builds certificates and revocation lists in memory."""

import ipaddress
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from crsd.model.errors import InputError, UnavailableError

AUTHORITY_DAYS = 10950
BACKDATED = timedelta(hours=1)
"""So that a machine whose clock is behind can use a certificate at once."""


@dataclass(frozen=True, slots=True)
class KeyPair:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_text(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def new_authority() -> KeyPair:
    """A self-signed certificate that can sign no further authority."""
    key = new_key()
    builder = _builder("crsd authority", key.public_key(), AUTHORITY_DAYS, issuer=None)
    return KeyPair(builder.sign(key, SHA256()), key)


def new_certificate(
    authority: KeyPair,
    key: CertificatePublicKeyTypes,
    name: str,
    days: int,
    hosts: Sequence[x509.GeneralName] = (),
    *,
    peer: bool = False,
) -> x509.Certificate:
    """With hosts, a server's. Without, one for clients only, which cannot pose as the broker even on its node.

    A `peer` is both, as a member of etcd must be.
    """
    purposes = [ExtendedKeyUsageOID.SERVER_AUTH] if hosts else []
    if peer or not hosts:
        purposes.append(ExtendedKeyUsageOID.CLIENT_AUTH)
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key())
    builder = _builder(name, key, days, authority.certificate.subject)
    builder = builder.add_extension(signer, critical=False)
    builder = builder.add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
    if hosts:
        builder = builder.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
    return builder.sign(authority.key, SHA256())


def signing_request(key: ec.EllipticCurvePrivateKey) -> bytes:
    builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    return builder.sign(key, SHA256()).public_bytes(Encoding.PEM)


def requested_key(request: bytes) -> CertificatePublicKeyTypes:
    """The key in a signing request. Nothing else is taken from it: the signer decides whose key that is."""
    try:
        parsed = x509.load_pem_x509_csr(request)
    except ValueError:
        raise UnavailableError("the signing request is not in PEM form") from None
    if not parsed.is_signature_valid:
        raise UnavailableError("the signing request is not signed with its own key")
    return parsed.public_key()


def revocation_list(authority: KeyPair, revoked: Mapping[int, datetime]) -> x509.CertificateRevocationList:
    """Mosquitto refuses every client once this list has expired, so it lasts as long as an authority."""
    now = datetime.now(UTC)
    builder = x509.CertificateRevocationListBuilder().issuer_name(authority.certificate.subject)
    builder = builder.last_update(now - BACKDATED).next_update(now + timedelta(AUTHORITY_DAYS))
    for serial, moment in revoked.items():
        builder = builder.add_revoked_certificate(x509.RevokedCertificateBuilder(serial, moment).build())
    return builder.sign(authority.key, SHA256())


def host_name(host: str) -> x509.GeneralName:
    """A host name or an address, as a certificate holds it."""
    if not re.fullmatch(r"[A-Za-z0-9.:_-]+", host):
        raise InputError(f"'{host}' is not a host name or an address")
    if ":" not in host and host.strip("0123456789."):
        return x509.DNSName(host)
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if ":" in host:
            raise InputError(f"'{host}' is not a host: leave out the scheme and the port") from None
        raise UnavailableError(f"no certificate can be made for '{host}', which is not an address") from None


def _builder(name: str, key: CertificatePublicKeyTypes, days: int, issuer: x509.Name | None) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    is_authority = issuer is None
    usage = x509.KeyUsage(
        digital_signature=not is_authority,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder(issuer or subject, subject, key, x509.random_serial_number())
        .not_valid_before(now - BACKDATED)
        .not_valid_after(now + timedelta(days))
        .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )
