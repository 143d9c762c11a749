"""Settings one value at a time, each as a file would write it: "1h" and not 3600.0."""

import json
from collections.abc import Callable, Iterator
from typing import Any, get_args

from pydantic import BaseModel, JsonValue
from pydantic_core import to_jsonable_python

from crsd.model.words.units import parse_duration, parse_share, parse_size, show_duration, show_size
from crsd.settings.cluster.keys import Key
from crsd.settings.schema import Settings


def _duration(seconds: float) -> str:
    short = show_duration(seconds)
    return short if parse_duration(short) == seconds else f"{seconds:f}".rstrip("0").rstrip(".") + "s"


def _size(size: int) -> str:
    short = show_size(size).replace(" ", "")
    return short if parse_size(short) == size else f"{size}B"


def _share(share: float) -> str:
    return f"{100 * share:.12f}".rstrip("0").rstrip(".") + "%"


_WRITERS: dict[object, Callable[[Any], str]] = {parse_duration: _duration, parse_size: _size, parse_share: _share}


def values_in(table: BaseModel, path: Key = ()) -> Iterator[tuple[Key, JsonValue, bool]]:
    """Each value in a table, at any depth, with its key and whether someone has given it."""
    for name in type(table).model_fields:
        yield from values_at(table, name, path)


def values_at(table: BaseModel, name: str, path: Key = ()) -> Iterator[tuple[Key, JsonValue, bool]]:
    """As `values_in`, for one field."""
    value = getattr(table, name)
    key = (*path, name)
    if isinstance(value, BaseModel):
        yield from values_in(value, key)
    elif isinstance(value, dict):
        for inner, entry in value.items():
            if isinstance(entry, BaseModel):
                yield from values_in(entry, (*key, inner))
            else:
                yield (*key, inner), entry, True
    else:
        field = type(table).model_fields[name]
        write = _writer((*field.metadata, field.annotation)) if value is not None else None
        yield key, write(value) if write else to_jsonable_python(value), name in table.model_fields_set


def rules_of(settings: Settings) -> Iterator[JsonValue]:
    return (rule.model_dump(mode="json", exclude_unset=True) for rule in settings.rules)


def show_value(value: JsonValue) -> str:
    """JSON, which for these values is TOML too."""
    return "nothing" if value is None else json.dumps(value, ensure_ascii=False)


def _writer(annotations: tuple[object, ...]) -> Callable[[Any], str] | None:
    """A value's unit shows in what parses it."""
    found = (_WRITERS.get(getattr(each, "func", None)) or _writer(get_args(each)) for each in annotations)
    return next(filter(None, found), None)
