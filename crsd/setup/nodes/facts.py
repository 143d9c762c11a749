"""What a node has, as `node.sh` tells it."""

import base64
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from crsd.files.documents import parse_document, validate
from crsd.files.text import to_text
from crsd.model.errors import InputError
from crsd.settings.schema import MqttSettings, Settings
from crsd.setup.wanted import places
from crsd.setup.wanted.config import ConfigFile
from crsd.setup.wanted.roster import Hypervisor, Roster

MARK = "fact\t"
"""Begins each line, since a login script may print lines of its own."""


@dataclass(frozen=True, slots=True)
class Files:
    """A node's /etc/crsd. It holds no secret: of a key it has the public half, and of the token its id."""

    contents: Mapping[str, bytes] = field(default_factory=dict)
    private: frozenset[str] = frozenset()
    """The files that others may not read."""

    def has(self, path: str) -> bool:
        """Whether there is such a file, or a folder with files."""
        return any(other == path or other.startswith(f"{path}/") for other in self.contents)

    def names_in(self, folder: str) -> list[str]:
        return sorted(path.removeprefix(f"{folder}/") for path in self.contents if path.startswith(f"{folder}/"))

    def config(self, node: str) -> ConfigFile:
        """Raises InputError if it is not valid."""
        text = to_text(self.contents.get(places.CONFIG, b"")).removeprefix("\ufeff")
        file = f"{node}:{places.CONFIG}"
        validate(Settings, parse_document(text, Path(file), "toml"), file)
        return ConfigFile(text, places.CONFIG in self.private)

    def roster(self, node: str) -> Roster | None:
        if places.ROSTER not in self.contents:
            return None
        try:
            return Roster.model_validate_json(self.contents[places.ROSTER])
        except ValueError:
            cause = "is damaged, or of a later release: copy another node's, or upgrade crsd here"
            raise InputError(cause, file=f"{node}:{places.ROSTER}") from None


@dataclass(frozen=True, slots=True)
class Package:
    """The installed crsd. Two builds can have one version, so `build` is a digest of its files."""

    version: str = ""
    build: str = ""
    is_newer: bool = field(default=False, compare=False)
    """Than that on the node where setup runs."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Facts:
    name: str
    files: Files = Files()
    config: ConfigFile = field(default_factory=ConfigFile)
    roster: Roster | None = None
    is_root: bool = True
    has_systemd: bool = True
    system: str = ""
    """Such as 'debian 12 amd64'. A package fits only the system that it was built on."""
    addresses: frozenset[str] = frozenset()
    clock_s: float = 0.0
    free_bytes: int = 0
    ports: frozenset[int] = frozenset()
    crsd: Package = Package()
    packages: frozenset[str] = frozenset()
    enabled: frozenset[str] = frozenset()
    active: frozenset[str] = frozenset()
    stale: frozenset[str] = frozenset()
    other_units: frozenset[str] = frozenset()
    """The services of Debian's packages that systemd knows by name, wherever they come from."""
    hypervisor: Hypervisor | None = None
    libvirt_uuid: str = ""
    migration_host: str = ""
    """The name to which libvirt's peers send a guest's memory."""
    libvirt_guests: tuple[str, ...] = ()

    @property
    def own_packages(self) -> list[str]:
        """Those that setup has installed, or begun to."""
        return sorted({name.removesuffix(places.BEGUN) for name in self.files.names_in(places.INSTALLED)})

    def has_whole(self, package: str) -> bool:
        """An installation that was cut off may have left the package's own service running."""
        return package in self.packages and not self.files.has(f"{places.INSTALLED}/{package}{places.BEGUN}")

    @property
    def set_up_by_hand(self) -> bool:
        return self.roster is None and (bool(self.active) or self.config.settings.mqtt != MqttSettings())


def _told(output: str) -> defaultdict[str, list[str]]:
    told = defaultdict[str, list[str]](list)
    for line in output.split("\n"):
        if line.startswith(MARK):
            key, _, value = line.removeprefix(MARK).partition("\t")
            told[key].append(value)
    return told


def parse_files(output: str) -> Files:
    rows = [value.split("\t", 2) for value in _told(output)["file"]]
    contents = {path: base64.b64decode(content) for _, content, path in rows}
    return Files(contents, frozenset(path for mode, _, path in rows if not int(mode, 8) & 0o004))


def parse_facts(output: str) -> Facts:
    """Raises InputError for a damaged configuration or roster."""
    told = _told(output)

    def one(key: str) -> str:
        return "".join(told[key][:1])

    files = parse_files(output)
    config = files.config(one("name"))
    settings = config.settings
    name = settings.node if "node" in settings.model_fields_set else one("name")
    hypervisor: Hypervisor | None = "proxmox" if told["proxmox"] else "libvirt" if one("libvirt_uuid") else None
    return Facts(
        name=name,
        files=files,
        config=config,
        roster=files.roster(name),
        is_root=one("user") == "0",
        has_systemd=bool(told["systemd"]),
        system=one("system"),
        addresses=frozenset(one("addresses").split()),
        clock_s=float(one("clock") or 0),
        free_bytes=int(one("free") or 0),
        ports=frozenset(int(port, 16) for port in told["port"]),
        crsd=Package(one("version"), one("build"), bool(told["newer"])),
        packages=frozenset(told["package"]),
        enabled=frozenset(told["enabled"]),
        active=frozenset(told["active"]),
        stale=frozenset(told["stale"]),
        other_units=frozenset(told["other_unit"]),
        hypervisor=hypervisor,
        libvirt_uuid=one("libvirt_uuid"),
        migration_host=one("migration_host"),
        libvirt_guests=tuple(told["guest"]),
    )
