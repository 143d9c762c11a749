"""The files of the cluster file system, /etc/pve. Reading them costs far less than a request."""

import contextlib
import functools
import json
import mmap
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from crsd.drivers.base import DriverError
from crsd.drivers.proxmox.ha.manager import Ha, HaConfig, HaStatus, other_balancer
from crsd.drivers.proxmox.stats.rrd import parse_rrd
from crsd.drivers.proxmox.values import Row, flag, node_name, sid_of, table, text
from crsd.files.text import to_text

Parsed = TypeVar("Parsed")

_LARGEST_FILE = 64 << 20
_ATTEMPTS = 3


@dataclass(frozen=True, slots=True)
class Membership:
    own: str
    quorate: bool
    nodes: tuple[str, ...]
    online: tuple[str, ...]
    addresses: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class GuestListing:
    """Where a guest is. `version` changes whenever its configuration is written."""

    node: str
    kind: str
    version: object


def parse_sections(config: str) -> Iterator[tuple[str, str, dict[str, str]]]:
    """The type, id and keys of each section in one of HA's configuration files."""
    header, keys = None, dict[str, str]()
    for line in [*config.splitlines(), ""]:
        if line.lstrip().startswith("#"):
            continue
        if line.strip() and line[0].isspace():
            key, *value = line.split(None, 1)
            keys[key] = value[0].strip() if value else "1"
            continue
        if header:
            yield *header, keys
        kind, colon, name = line.partition(":")
        header = (kind, name.strip()) if colon else None
        keys = {}


def parse_ha_config(resources: str, groups: str, rules: str, nodes: tuple[str, ...]) -> HaConfig:
    """HA's configuration from the text of its three files."""
    return HaConfig(
        [keys | {"sid": f"{kind}:{name}"} for kind, name, keys in parse_sections(resources)],
        [keys | {"group": name} for _, name, keys in parse_sections(groups)],
        [keys | {"type": kind, "rule": name} for kind, name, keys in parse_sections(rules)],
        nodes,
    )


class PveFiles:
    """Each method reads afresh, and raises DriverError if it cannot."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._parse_ha_config = functools.lru_cache(maxsize=1)(parse_ha_config)
        self._parse_listings = functools.lru_cache(maxsize=1)(_parse_listings)
        self._parse_status = functools.lru_cache(maxsize=1)(_parse_status)
        # In a large cluster each parse takes megabytes for a moment, so migrations must not all parse at once.
        self._parsing = threading.Lock()

    def members(self) -> Membership:
        """The cluster's nodes. A node that is in no cluster is its own quorum."""
        members = self._parsed(".members", _object)
        own = text(members.get("nodename"))
        listed = table(members.get("nodelist"))
        nodes = tuple(sorted(set(filter(node_name, listed)) | {own}))
        online = tuple(node for node in nodes if node == own or flag(table(listed[node]).get("online")))
        quorate = "cluster" not in members or flag(table(members["cluster"]).get("quorate"))
        addresses = {node: text(table(entry).get("ip")) for node, entry in listed.items()}
        return Membership(own, quorate, nodes, online, addresses)

    def listings(self) -> Mapping[str, GuestListing]:
        """Every guest of the cluster, by sid."""
        return self._parsed(".vmlist", self._parse_listings)

    def stats(self, nodes: Iterable[str], sids: Iterable[str]) -> dict[str, Row]:
        """The latest statistics of these nodes and guests, however old."""
        return parse_rrd(self._read(".rrd"), nodes, sids)

    def ha(self, nodes: tuple[str, ...]) -> Ha:
        """HA's configuration and status. Where HA has never been used, its files are missing."""
        texts = [self._optional(f"ha/{name}.cfg") for name in ("resources", "groups", "rules")]
        commands = self._optional("ha/crm_commands")
        status = self._parsed("ha/manager_status", lambda data: self._parse_status(data, commands), optional=True)
        with self._parsing:
            return Ha(self._parse_ha_config(*texts, nodes), status)

    def other_balancer(self) -> str:
        """What to say if the built-in balancer is on."""
        lines = (line.partition(":") for line in self._optional("datacenter.cfg").splitlines())
        return other_balancer({key.strip(): value for key, _, value in lines}.get("crs"))

    def corosync(self) -> str:
        """The text of corosync.conf, which a node that is in no cluster lacks."""
        return self._optional("corosync.conf")

    def _optional(self, name: str) -> str:
        return to_text(self._read(name, optional=True))

    def _parsed(self, name: str, parse: Callable[[bytes], Parsed], *, optional: bool = False) -> Parsed:
        for _ in range(_ATTEMPTS):
            # A file that is rewritten in mid-read is torn, and whole again a moment later.
            with contextlib.suppress(ValueError, RecursionError):
                data = self._read(name, optional=optional)
                with self._parsing:
                    return parse(data or b"{}" if optional else data)
        raise DriverError(f"{self.root / name} does not hold a JSON object")

    def _read(self, name: str, *, optional: bool = False) -> bytes:
        path = self.root / name
        try:
            return _read_at_once(path)
        except OSError as error:
            if optional and isinstance(error, FileNotFoundError):
                return b""
            denied = isinstance(error, PermissionError)
            hint = (
                "crsd must be in the group www-data" if denied else "is pve-cluster running? If so, restart crsd-agent"
            )
            raise DriverError(f"cannot read {path}: {error.strerror}; {hint}") from None


def _read_at_once(path: Path) -> bytes:
    """Read in one large call and with no `stat`, which makes Proxmox rebuild the buffer that is being read.

    The room is mapped, since malloc takes a large block that is freed as a hint to keep megabytes in reserve.
    """
    descriptor, size = os.open(path, os.O_RDONLY), 0
    try:
        with mmap.mmap(-1, _LARGEST_FILE, mmap.MAP_PRIVATE) as room, memoryview(room) as view:
            while count := os.readv(descriptor, [view[size:]]):
                size += count
            return room[:size]
    finally:
        os.close(descriptor)


def _object(data: bytes, shrink: Callable[[Row], object] | None = None) -> Row:
    """`shrink` replaces each inner object as soon as it is parsed. Kept whole, thousands of them cost megabytes."""
    parsed = json.loads(data, object_hook=shrink)
    if not isinstance(parsed, dict):
        raise ValueError("not an object")
    return parsed


def _parse_listings(data: bytes) -> dict[str, GuestListing]:
    def shrink(entry: Row) -> object:
        if "node" not in entry:
            return entry
        return GuestListing(
            sys.intern(node_name(entry["node"])), sys.intern(text(entry.get("type"))), entry.get("version")
        )

    return {
        sid: listing
        for vmid, listing in table(_object(data, shrink).get("ids")).items()
        if isinstance(listing, GuestListing) and listing.node and (sid := sid_of(listing.kind, vmid))
    }


def _parse_status(data: bytes, commands: str) -> HaStatus:
    at_rest: dict[str, Row] = {}

    def shrink(entry: Row) -> object:
        if (
            "uid" not in entry
            or "cmd" in entry
            or "target" in entry
            or not isinstance(state := entry.get("state"), str)
        ):
            return entry
        return at_rest.setdefault(state, {"state": state})

    return HaStatus.parse(_object(data, shrink), commands)
