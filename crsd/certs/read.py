"""Reads a certificate. As a program, it prints the common name of the one on its standard input."""

import sys

from cryptography import x509


def common_name(pem: bytes) -> str:
    """Empty if the first certificate has none, or cannot be read."""
    try:
        names = x509.load_pem_x509_certificate(pem).subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    except (ValueError, x509.InvalidVersion):
        return ""
    return str(names[0].value) if names else ""


def valid_period(pem: bytes) -> tuple[float, float] | None:
    """The Unix times between which the first certificate is valid, if it can be read."""
    try:
        certificate = x509.load_pem_x509_certificate(pem)
    except (ValueError, x509.InvalidVersion):
        return None
    return certificate.not_valid_before_utc.timestamp(), certificate.not_valid_after_utc.timestamp()


if __name__ == "__main__":
    sys.stdout.buffer.write(common_name(sys.stdin.buffer.read()).encode())
