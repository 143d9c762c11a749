"""A node that is only a folder, for `crsd setup --output`."""

import secrets
import time
from collections.abc import Collection
from pathlib import Path
from shutil import rmtree

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_private_key

from crsd.certs.signing import key_text, new_key, signing_request
from crsd.model.errors import InputError
from crsd.setup.nodes.facts import Facts, Files, Package
from crsd.setup.nodes.machine import Machine
from crsd.setup.wanted import places
from crsd.setup.wanted.parts import PARTS, UNITS

_WANTED = "/etc/systemd/system/multi-user.target.wants"


class Folder(Machine):
    """A node's files as they would lie under /. Nothing runs here: an enabled unit is a link."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        self.root = root

    def path(self, inside: str) -> Path:
        return self.root / inside.lstrip("/")

    def call(self, verb: str, *arguments: str, data: bytes = b"") -> bytes:
        match verb, arguments:
            case "write", (path, mode, _):
                self._put(path, data, int(mode, 8))
            case "request", (path,):
                key = new_key()
                self._put(f"{path}.new", key_text(key), 0o600)
                return signing_request(key)
            case "token", (path,):
                self._put(path, f"{secrets.token_hex(32)}\n".encode(), 0o600)
            case "adopt", (path,):
                self.path(f"{path}.new").replace(self.path(path))
            case "remove" | "forget", paths:
                for path in paths:
                    self._remove(self.path(path))
            case "start", (unit, _):
                self._make_folder(self.path(_WANTED))
                self._remove(self._link(unit))
                self._link(unit).symlink_to(f"/lib/systemd/system/{unit}.service")
            case "stop", (unit,):
                self._remove(self._link(unit))
            case _:
                raise ValueError(f"a folder cannot {verb}")
        return b""

    def mark_stale(self, units: Collection[str]) -> None:
        """Restarts are up to whatever installs the files."""

    def look(self, version: str = "") -> Facts:
        found = {f"/{path.relative_to(self.root)}": path for path in self.path(places.ETC).rglob("*") if path.is_file()}
        private = frozenset(name for name, path in found.items() if not path.stat().st_mode & 0o004)
        files = Files({name: _without_secret(name, path) for name, path in found.items()}, private)
        units = frozenset(unit for unit in UNITS if self._link(unit).is_symlink())
        name = self.root.name
        return Facts(
            name=name,
            files=files,
            config=files.config(name),
            roster=files.roster(name),
            clock_s=time.time(),
            crsd=Package(build="any"),
            packages=frozenset(part.package for part in PARTS),
            enabled=units,
            active=units,
        )

    def _link(self, unit: str) -> Path:
        return self.path(f"{_WANTED}/{unit}.service")

    def _make_folder(self, folder: Path) -> None:
        """With the mode that it must have on a node, whatever the umask."""
        if not folder.exists():
            self._make_folder(folder.parent)
            folder.mkdir()
            folder.chmod(0o755)

    def _put(self, inside: str, data: bytes, mode: int) -> None:
        self._make_folder(self.path(inside).parent)
        draft = self.path(f"{inside}.draft")
        draft.touch(0o600)
        draft.write_bytes(data)
        draft.chmod(mode)
        draft.replace(self.path(inside))

    def _remove(self, path: Path) -> None:
        if path.is_dir() and not path.is_symlink():
            rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _without_secret(name: str, path: Path) -> bytes:
    if name.startswith(places.AUTHORITIES) or name == places.WEB_TOKEN:
        return b""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", file=path) from None
    if not name.endswith(".key"):
        return content.partition(b"=")[0] if name == places.TOKEN else content
    try:
        key = load_pem_private_key(content, password=None)
    except (ValueError, TypeError):
        return b""
    return key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
