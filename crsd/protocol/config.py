"""What the leader tells of the settings that it works with."""

from dataclasses import dataclass
from typing import Literal

from pydantic import JsonValue


@dataclass(frozen=True, slots=True)
class SettingInForce:
    """A value as a file would write it. `file` is the leader's."""

    key: str
    value: JsonValue = None
    source: Literal["default", "file", "cluster"] = "default"
    file_value: JsonValue = None
    """If the file sets the key."""
    by: str = ""
    reason: str = ""
    since: float | None = None
    """These three for a value that is set for the cluster. `since` is Unix time."""


@dataclass(frozen=True, slots=True)
class Configuration:
    """The tables that can be set for the cluster, and the leader's rules as its file has them."""

    leader: str
    settings: tuple[SettingInForce, ...] = ()
    rules: tuple[JsonValue, ...] = ()
    warnings: tuple[str, ...] = ()
