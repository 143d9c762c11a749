"""Checks a value that is set for the whole cluster, and lays such values over a file's."""

import contextlib
import json
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any, get_origin

from pydantic import BaseModel, JsonValue

from crsd.files.documents import validate
from crsd.model.errors import InputError
from crsd.model.words.doubts import Doubts
from crsd.settings.cluster.keys import Key, field_of, parse_key, show_key
from crsd.settings.cluster.values import values_at
from crsd.settings.doubts import doubt_settings
from crsd.settings.schema import Settings


def checked_value(key: Key, text: str) -> JsonValue:
    """The value that someone has typed, in its one spelling. Raises InputError for whatever a file could not hold."""
    *guesses, last = _readings(key, text.strip())
    for reading in guesses:
        with contextlib.suppress(InputError):
            return value_of(_alone(key, reading), key)
    return value_of(_alone(key, last), key)


def value_of(settings: Settings, key: Key) -> JsonValue:
    """None if these settings have no entry for the key's node or guest."""
    return next((value for found, value, _ in values_at(settings, key[0]) if found == key), None)


def part_at(table: Any, key: Key) -> Any:
    """As `value_of`, but as the code holds it: in seconds, bytes or a fraction."""
    for name in key:
        table = table.get(name) if isinstance(table, dict) else getattr(table, name, None)
    return table


def warn_if_doubtful(key_text: str, text: str) -> None:
    """Warn of a likely slip, as for a file. A key or value that only the leader's release knows is none."""
    doubts = Doubts("")
    with contextlib.suppress(InputError):
        key = parse_key(key_text)
        doubt_settings(_alone(key, checked_value(key, text)), {}, doubts)
    doubts.warn()


def overridden(settings: Settings, overrides: Mapping[str, str]) -> tuple[Settings, list[str]]:
    """The settings with these values, given as JSON, above them; and why any was left out, as a later release's is."""
    mistakes = []
    for text, value in overrides.items():
        try:
            key = parse_key(text)
            settings = _grafted(settings, _alone(key, json.loads(value)), key)
        except ValueError as error:
            mistakes.append(str(error))
    return settings, mistakes


def _readings(key: Key, text: str) -> Iterator[object]:
    """Quotes and brackets are TOML's, and may be left out."""
    is_list = get_origin(field_of(key).annotation) is tuple
    with contextlib.suppress(ValueError, RecursionError):
        if text.startswith(('"', "'", "[")):
            value = tomllib.loads(f"value = {text}")["value"]
            yield [value] if is_list and not isinstance(value, list) else value
            return
    if not is_list:
        yield text
        return
    # A shell takes the quotes out of ["a", "b"], and an item may have a comma of its own, as in "Sat,Sun 01:00-04:00".
    text = text.removeprefix("[").removesuffix("]").strip()
    yield [text] if text else []
    yield [part.strip() for part in text.split(",")]


def _alone(key: Key, value: object) -> Settings:
    """The settings of a file that has nothing else."""
    data: Any = value
    for part in reversed(key):
        data = {part: data}
    try:
        return validate(Settings, data | {"node": "any"}, "")
    except InputError as error:
        raise InputError(error.cause, place=show_key(key)) from None


def _grafted(table: Any, source: Any, key: Key) -> Any:
    """The table with what the source has at this key."""
    if not key or table is None:
        return source
    name, rest = key[0], key[1:]
    if isinstance(table, BaseModel):
        return table.model_copy(update={name: _grafted(getattr(table, name), getattr(source, name), rest)})
    return table | {name: _grafted(table.get(name), source[name], rest)}
