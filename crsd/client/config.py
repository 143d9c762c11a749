"""What `crsd config` gives. As in `results`, scripts depend on these keys."""

import json
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import JsonValue

from crsd.client.results import OrderResult
from crsd.files.documents import validate
from crsd.model.errors import InputError
from crsd.model.words.times import iso_time
from crsd.protocol.config import Configuration, SettingInForce
from crsd.settings.cluster.keys import TABLES, parse_key, show_key
from crsd.settings.cluster.overrides import overridden
from crsd.settings.schema import Settings


@dataclass(frozen=True, slots=True)
class SettingOrderResult(OrderResult):
    """A stored order about a setting. `key` is as `config show` spells it."""

    key: str


@dataclass(frozen=True, slots=True)
class ShownSetting:
    """A value as a file would write it. `by`, `reason` and `since` tell of one that is set for the cluster."""

    key: str
    value: JsonValue
    source: Literal["default", "file", "cluster"]
    file_value: JsonValue
    """None unless the leader's file sets the key."""
    by: str
    reason: str
    since: str | None

    @classmethod
    def of(cls, own: SettingInForce) -> Self:
        since = None if own.since is None else iso_time(own.since)
        return cls(own.key, own.value, own.source, own.file_value, own.by, own.reason, since)


@dataclass(frozen=True, slots=True)
class SettingsResult:
    """What the leader works with. `leader` is the node whose file that is."""

    leader: str
    settings: tuple[ShownSetting, ...]
    warnings: tuple[str, ...]

    @classmethod
    def of(cls, configuration: Configuration, wanted: str = "") -> Self:
        """All settings, or those of one key or table. Raises InputError if there is no such key."""
        settings = [own for own in configuration.settings if not wanted or _is_within(own.key, wanted)]
        if not settings and wanted not in TABLES:
            raise InputError("is not set anywhere", place=show_key(parse_key(wanted)))
        return cls(configuration.leader, tuple(map(ShownSetting.of, settings)), configuration.warnings)


def as_settings(configuration: Configuration, own: Settings) -> Settings:
    """These settings, with the leader's rules and `TABLES` in place of their own."""
    leaders = validate(Settings, {"node": own.node, "rules": configuration.rules}, "the leader's settings")
    values = {each.key: json.dumps(each.value) for each in configuration.settings if each.source != "default"}
    leaders = overridden(leaders, values)[0]
    return own.model_copy(update={table: getattr(leaders, table) for table in (*TABLES, "rules")})


def completed(own: Settings, configuration: Configuration) -> Settings:
    """These settings, with the leader's tables where they have none, and below what is set for the whole cluster."""
    written = {table: getattr(own, table) for table in own.model_fields_set}
    values = {each.key: json.dumps(each.value) for each in configuration.settings if each.source == "cluster"}
    return overridden(as_settings(configuration, own).model_copy(update=written), values)[0]


def _is_within(key: str, wanted: str) -> bool:
    key, wanted = (text.strip().replace('"', "") for text in (key, wanted))
    return f"{key}.".startswith(f"{wanted}.")
