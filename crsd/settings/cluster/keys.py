"""Keys such as `limits.cooldown` and `guests."vm:101".automation`, as people type them and as crsd writes them."""

import re
from collections.abc import Iterator
from functools import cache

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from crsd.model.errors import InputError, suggest
from crsd.model.words.text import listed
from crsd.settings.schema import GuestSettings, NodeSettings, Settings

Key = tuple[str, ...]

TABLES = ("balancer", "limits", "nodes", "guests")
ENTRIES: dict[str, type[BaseModel]] = {"nodes": NodeSettings, "guests": GuestSettings}
"""The tables that have an entry for each node or guest."""
MAX_KEY = 200

_ANY = "NAME"
_BARE = re.compile(r"[A-Za-z0-9_-]+")


def show_key(key: Key) -> str:
    return ".".join(part if _BARE.fullmatch(part) else f'"{part}"' for part in key)


def parse_key(text: str) -> Key:
    """The key of one value in `TABLES`. A name needs no quotes, even with dots in it, since a shell takes them off."""
    text = text.strip()
    if len(text) > MAX_KEY:
        raise InputError(f"a key has at most {MAX_KEY} characters")
    for pattern in _fields():
        if found := re.fullmatch(r"\.".join(f"({'.+' if part == _ANY else part})" for part in pattern), text):
            key = tuple(part.strip("\"'") for part in found.groups())
            if all(key):
                return key
    raise InputError(_why_no_key(text), place=text)


def field_of(key: Key) -> FieldInfo:
    """How the schema describes a key that `parse_key` gave."""
    return _fields()[tuple(_ANY if place % 2 and key[0] in ENTRIES else part for place, part in enumerate(key))]


@cache
def _fields() -> dict[Key, FieldInfo]:
    fields: dict[Key, FieldInfo] = {}
    for table in TABLES:
        model = ENTRIES.get(table) or Settings.model_fields[table].annotation
        fields |= dict(_leaves(model, (table, _ANY) if table in ENTRIES else (table,)))
    return fields


def _leaves(model: object, path: Key) -> Iterator[tuple[Key, FieldInfo]]:
    assert isinstance(model, type)
    assert issubclass(model, BaseModel)
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from _leaves(field.annotation, (*path, name))
        else:
            yield (*path, name, _ANY) if isinstance(field.default, dict) else (*path, name), field


def _why_no_key(text: str) -> str:
    table, _, rest = text.partition(".")
    if "=" in text:
        return "is no key: give the key and the value as two words, without ="
    if table in Settings.model_fields and table not in TABLES:
        return f"is set in each node's file; only {listed([f'[{name}]' for name in TABLES])} are set for the cluster"
    name = rest.partition(".")[0] if table in ENTRIES and rest else _ANY
    keys = [".".join(pattern).replace(_ANY, name, 1) for pattern in _fields()]
    if within := [key for key in keys if key.startswith(f"{text}.")]:
        return f"is a table: set one of {', '.join(within)}"
    if homes := [key for key in keys if key.endswith(f".{text.rpartition('.')[2]}")]:
        return f"unknown key; did you mean {' or '.join(map(repr, homes))}?"
    return f"unknown key{suggest(text, keys) or '; `crsd config show` lists them'}"
