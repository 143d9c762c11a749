"""The keys of crsd.toml that setup owns. All else in the file, comments too, is the admin's and stays as it is."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from crsd.files.documents import read_text
from crsd.settings.load import load_settings
from crsd.settings.schema import Settings
from crsd.setup.wanted.parts import ETCD_CLIENT_PORT, WEB_PORT
from crsd.setup.wanted.roster import Roster

Keys = Mapping[str, object]
"""Values by their dotted keys. None is a key that must be absent."""

PEERS = "agent.libvirt.peers"
ELECTION = ("mqtt.brokers", "leader.election", "leader.etcd.endpoints")
"""Candidates that differ in these could each be elected."""


@dataclass(frozen=True, slots=True)
class ConfigFile:
    """The text of a valid crsd.toml."""

    text: str = ""
    private: bool = False
    """Others may not read it, so it may hold a secret."""

    @classmethod
    def read(cls, path: Path) -> "ConfigFile":
        """Raises InputError."""
        load_settings(path)
        return cls(read_text(path), not path.stat().st_mode & 0o004)

    @property
    def settings(self) -> Settings:
        return Settings.model_validate(tomllib.loads(self.text))

    @property
    def is_blank(self) -> bool:
        """Whether it sets nothing, like the shipped one."""
        return _is_empty(tomllib.loads(self.text))

    def differing(self, keys: Keys) -> list[str]:
        data = tomllib.loads(self.text)
        return [key for key, value in keys.items() if _value_of(data, key) != value]

    def with_defaults(self, keys: Keys) -> "ConfigFile":
        """With those of the keys that the admin has not set."""
        own = self.differing(dict.fromkeys(keys))
        return self.with_keys({key: value for key, value in keys.items() if key not in own})

    def without_defaults(self, keys: Keys) -> "ConfigFile":
        """Without those of the keys that the admin has not changed."""
        own = self.differing(keys)
        return self.with_keys({key: None for key in keys if key not in own})

    def with_keys(self, keys: Keys) -> "ConfigFile":
        document = tomlkit.parse(self.text)
        for key in self.differing(keys):
            if keys[key] is None:
                _delete(document, key.split("."))
                continue
            *tables, last = key.split(".")
            table: Any = document
            for name in tables:
                table = table.setdefault(name, {})
            table[last] = _inline(keys[key])
        return ConfigFile(tomlkit.dumps(document), self.private)


def _delete(table: Any, names: Sequence[str]) -> None:
    """A table goes too, once it holds neither key nor comment."""
    first, *rest = names
    if rest:
        _delete(table[first], rest)
    if not rest or not (table[first] or "#" in tomlkit.dumps(table[first])):
        del table[first]


def _inline(value: object) -> object:
    """A table of its own would come between the comments and the keys that they describe."""
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update(value)
    return table


def _is_empty(value: object) -> bool:
    return isinstance(value, dict) and all(map(_is_empty, value.values()))


def _value_of(data: Any, key: str) -> object:
    for name in key.split("."):
        data = data.get(name) if isinstance(data, dict) else None
    return data


def broker_urls(roster: Roster) -> list[str]:
    return [f"mqtts://{member.host}:{roster.broker_port}" for member in roster.brokers]


def connection_keys(roster: Roster) -> Keys:
    """How the daemons and the commands of this cluster find each other. The same on every node."""
    keys: dict[str, object] = {"mqtt.brokers": broker_urls(roster), "mqtt.ca_file": "ca.crt"}
    for kind in ("agent", "leader", "operator"):
        own = {"cert_file": f"{kind}.crt", "key_file": f"{kind}.key", "username": None, "password_file": None}
        keys |= {f"mqtt.{kind}.{key}": value for key, value in own.items()}
    etcd = {
        "leader.election": "etcd",
        "leader.etcd.endpoints": [f"https://{member.host}:{ETCD_CLIENT_PORT}" for member in roster.etcd_members],
        "leader.etcd.ca_file": "etcd-ca.crt",
        "leader.etcd.cert_file": "etcd.crt",
        "leader.etcd.key_file": "etcd.key",
    }
    # The default token file is the one that setup writes.
    return keys | (etcd if roster.etcd_members else dict.fromkeys(etcd)) | {"agent.proxmox.token_file": None}


def console_keys(roster: Roster) -> Keys:
    """Open to the network, with TLS. The admin may change each."""
    is_ipv6 = any(":" in member.address for member in roster.members)
    keys: dict[str, object] = {"web.listen": f"{'[::]' if is_ipv6 else '0.0.0.0'}:{WEB_PORT}"}
    if not roster.is_proxmox:
        keys |= {"web.cert_file": "web.crt", "web.key_file": "web.key"}
        keys["web.tokens"] = [{"name": "admin", "role": "operator", "token_file": "web.token"}]
    return keys


def without_setup(config: ConfigFile, roster: Roster) -> ConfigFile:
    """The admin's part of the file."""
    owned = dict.fromkeys((*connection_keys(roster), PEERS))
    return config.with_keys(owned).without_defaults(console_keys(roster))
