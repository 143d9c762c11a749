"""A certificate authority in a folder. `openssl ca -config authority/openssl.cnf` can work on the same folder."""

import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

from crsd.certs.access import check_names
from crsd.certs.index import IndexRow, read_index, time_stamp
from crsd.certs.signing import (
    KeyPair,
    host_name,
    key_text,
    new_authority,
    new_certificate,
    new_key,
    requested_key,
    revocation_list,
)
from crsd.certs.trust import Trust, viewers_among
from crsd.files.documents import read_text
from crsd.model.errors import InputError, UnavailableError
from crsd.settings.schema import LEADER_PREFIX, OPERATOR_PREFIX, VIEWER_PREFIX

DEFAULT_DAYS = 3650
PREFIXES = {"agent": "", "leader": LEADER_PREFIX, "operator": OPERATOR_PREFIX, "viewer": VIEWER_PREFIX}
"""What comes before the name in each kind of identity."""
_FOLDERS = {"agent": "nodes", "leader": "nodes", "operator": "operators", "viewer": "viewers"}


class Authority:
    """Is made when it first issues. Methods check all names before they write, and return what is to be installed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._certificate = folder / "authority/ca.crt"
        self._key = folder / "authority/ca.key"
        self._index = folder / "authority/index.txt"

    def issue_broker(self, hosts: Sequence[str], days: int = DEFAULT_DAYS) -> Path:
        """The broker's certificate, for each name or address by which clients reach it."""
        return self._issue("crsd broker", self._folder / "broker/broker.crt", days, [host_name(host) for host in hosts])

    def issue_clients(self, kind: str, names: Sequence[str], days: int = DEFAULT_DAYS) -> list[Path]:
        """A certificate of one kind of identity for each node, operator or viewer."""
        check_names(names)
        parent = self._folder / _FOLDERS[kind]
        return [self._issue(PREFIXES[kind] + name, parent / name / f"{kind}.crt", days) for name in names]

    def create(self) -> None:
        """Make the authority, unless it is there."""
        self._open()

    def sign(
        self, request: bytes, name: str, hosts: Sequence[str] = (), *, peer: bool = False, days: int = DEFAULT_DAYS
    ) -> bytes:
        """A certificate for a key that stays where it was made."""
        names = [host_name(host) for host in hosts]
        certificate = new_certificate(self._open(), requested_key(request), name, days, names, peer=peer)
        self._record(name, certificate)
        return certificate.public_bytes(Encoding.PEM)

    def trust(self) -> Trust | None:
        """What the authority stands for now. None before it is made."""
        if not self._certificate.exists():
            return None
        self._open()
        revocations = read_text(self._folder / "broker/crl.pem").encode()
        return Trust(self._certificate.read_bytes(), revocations, self._valid())

    def viewers(self) -> list[str]:
        """The names of the viewers that have a valid certificate."""
        return viewers_among(self._valid().values()) if self._index.exists() else []

    def revoke(self, identities: Sequence[str]) -> Path:
        """Revoke every certificate made so far for these identities."""
        if not self._certificate.exists():
            raise InputError(f"{self._folder} holds no authority: name its folder with -d")
        signer = self._open()
        rows = read_index(self._index)
        valid = [row for row in rows if row.status == "V"]
        for identity in identities:
            own = [row for row in valid if row.subject == f"/CN={identity}"]
            if not own:
                raise InputError(f"'{identity}' has no certificate that is still to be revoked")
            for row in own:
                row.status = "R"
                row.revoked = time_stamp(datetime.now(UTC))
        # The list comes first: after a failure in between, the same command can be given again.
        path = self._write_revoked(signer, rows)
        self._write_index(rows)
        return path

    def _valid(self) -> dict[int, str]:
        rows = read_index(self._index)
        return {int(row.serial, 16): row.subject.removeprefix("/CN=") for row in rows if row.status == "V"}

    def _open(self) -> KeyPair:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        for name in ("authority", "authority/issued", "broker"):
            (self._folder / name).mkdir(0o700, exist_ok=True)
        if not self._certificate.exists():
            return self._create()
        try:
            certificate = x509.load_pem_x509_certificate(self._certificate.read_bytes())
            key = load_pem_private_key(self._key.read_bytes(), password=None)
        except (ValueError, TypeError):
            raise UnavailableError(f"{self._key.parent}: ca.crt or ca.key is damaged or encrypted") from None
        if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != certificate.public_key():
            raise UnavailableError(f"{self._key} is not the elliptic-curve key of ca.crt: restore both")
        return KeyPair(certificate, key)

    def _create(self) -> KeyPair:
        # A key that has signed nothing is what an interrupted start leaves.
        if self._key.exists() and (not self._index.exists() or read_index(self._index)):
            raise InputError(f"{self._key.parent} has a key but no ca.crt: restore it, or use a new folder")
        signer = new_authority()
        _write(self._folder / "authority/openssl.cnf", files("crsd.certs").joinpath("openssl.cnf").read_bytes())
        self._write_index([])
        self._write_revoked(signer, [])
        _write_pair(self._certificate, signer, 0o600)
        return signer

    def _record(self, name: str, certificate: x509.Certificate) -> None:
        """A certificate is recorded before it is handed out, so that each one in use can be revoked."""
        number = certificate.serial_number
        serial = number.to_bytes((number.bit_length() + 7) // 8).hex().upper()
        row = IndexRow("V", time_stamp(certificate.not_valid_after_utc), "", serial, "unknown", f"/CN={name}")
        _write(self._folder / f"authority/issued/{serial}.pem", certificate.public_bytes(Encoding.PEM))
        self._write_index([*read_index(self._index), row])

    def _issue(self, name: str, path: Path, days: int, hosts: Sequence[x509.GeneralName] = ()) -> Path:
        key = new_key()
        pair = KeyPair(new_certificate(self._open(), key.public_key(), name, days, hosts), key)
        self._record(name, pair.certificate)
        for folder in (path.parent.parent, path.parent):
            if not folder.exists():
                folder.mkdir()
                folder.chmod(0o755)
        _write_pair(path, pair, 0o644)
        _write(path.with_name("ca.crt"), self._certificate.read_bytes(), 0o644)
        return path

    def _write_index(self, rows: Sequence[IndexRow]) -> None:
        _write(self._index, "".join(row.line() for row in rows).encode())

    def _write_revoked(self, signer: KeyPair, rows: Sequence[IndexRow]) -> Path:
        revoked = {int(row.serial, 16): row.revoked_at() for row in rows if row.revoked}
        path = self._folder / "broker/crl.pem"
        _write(path, revocation_list(signer, revoked).public_bytes(Encoding.PEM))
        return path


def _write_pair(path: Path, pair: KeyPair, mode: int) -> None:
    _write(path.with_suffix(".key"), key_text(pair.key))
    _write(path, pair.certificate.public_bytes(Encoding.PEM), mode)


def _write(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Replace a file whole. Nobody else can read it on the way."""
    with tempfile.TemporaryDirectory(dir=path.parent) as private:
        draft = Path(private, path.name)
        draft.write_bytes(data)
        draft.chmod(mode)
        draft.replace(path)
