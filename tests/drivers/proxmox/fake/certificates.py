"""Certificates as Proxmox makes them. Unlike those of a test library, its older CAs have no keyUsage."""

import datetime
import ipaddress
from dataclasses import dataclass

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


@dataclass
class Certificate:
    key: ec.EllipticCurvePrivateKey
    signed: x509.Certificate

    @property
    def pem(self):
        return self.signed.public_bytes(serialization.Encoding.PEM).decode()

    @property
    def key_pem(self):
        pkcs8 = serialization.PrivateFormat.PKCS8
        return self.key.private_bytes(serialization.Encoding.PEM, pkcs8, serialization.NoEncryption()).decode()


def certificate(name, issuer=None, loopback=False, address=None):
    """A CA, or with an issuer a server's certificate."""
    key, now, day = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    builder = x509.CertificateBuilder(
        issuer.signed.subject if issuer else subject,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        now - day,
        now + day,
    ).add_extension(x509.BasicConstraints(ca=not issuer, path_length=None), critical=True)
    if issuer:
        local = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))] if loopback else []
        local += [x509.IPAddress(ipaddress.ip_address(address))] if address else []
        builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name), *local]), critical=False)
    return Certificate(key, builder.sign(issuer.key if issuer else key, hashes.SHA256()))
