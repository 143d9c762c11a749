"""Says what pydantic found wrong in a file in the file's own terms: the place, the cause and the fix."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, ValidationError
from pydantic_core import ErrorDetails

from crsd.model.errors import InputError, suggest, suggest_or_list

_BARE_KEY = re.compile(r"[\w-]{1,60}")
_EXPECTED = {
    "bool": "true or false",
    "dataclass": "a table of keys and values",
    "dict": "a table of keys and values",
    "finite": "a finite number",
    "float": "a number, such as 2 or 0.5",
    "int": "a whole number",
    "list": "a list, in [brackets]",
    "model": "a table of keys and values",
    "path": "a path, in quotes",
    "string": "text, in quotes",
    "tuple": "a list, in [brackets]",
}
_BOUNDS = {"ge": "at least", "gt": "more than", "le": "at most", "lt": "less than"}


def shown(value: object) -> str:
    """A value from a file, short enough for a message."""
    if isinstance(value, dict | list | tuple):
        return "a table" if isinstance(value, dict) else "a list"
    if isinstance(value, int) and abs(value) > 10**60:
        return "a number of over 60 digits"
    text = "null" if value is None else repr(value) if isinstance(value, str) else str(value).lower()
    return text if len(text) <= 60 else f"{text[:57]}..."


def _first_format(value: object) -> int:
    number = str(value).strip().removesuffix(".0")
    if number == "1":
        return 1
    if number.isascii() and number.isdigit() and number.strip("0"):
        raise ValueError(f"{shown(value)} is newer than this release, which reads format 1: upgrade crsd")
    raise ValueError(f"must be 1, but is {shown(value)}")


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be a whole number, but is {shown(value)}")
    return value


Format = Annotated[int, BeforeValidator(_first_format)]
"""The version of a file's format."""
Count = Annotated[int, BeforeValidator(_not_a_flag)]
"""A whole number, for which pydantic alone would also take `true`."""


def first_mistake(error: ValidationError, model: type[BaseModel], data: object) -> tuple[str, str]:
    """The place and the cause of the mistake to fix first. A validator's InputError may name a key within."""
    # A newer format or a misspelt key explains other errors, such as a key that is missing.
    first = min(
        error.errors(include_url=False),
        key=lambda each: (each["loc"] != ("format",), each["type"] != "extra_forbidden"),
    )
    steps = [step for step in first["loc"] if step != "[key]"]
    raised = first.get("ctx", {}).get("error")
    if isinstance(raised, InputError):
        return _follow(data, [*steps, raised.place] if raised.place else steps)[0], raised.cause
    place, value = _follow(data, steps)
    if first["type"] == "extra_forbidden":
        return place, _unknown_key(model, steps)
    return place, str(raised) if isinstance(raised, ValueError) else _cause(first, value)


def _follow(data: object, steps: Sequence[str | int]) -> tuple[str, object]:
    """A place such as 'guests[3].mem (vm:103)', and the value that the file has there."""
    place, owner = "", ""
    for step in steps:
        if isinstance(step, int):
            place += f"[{step}]"
            data = data[step] if isinstance(data, list | tuple) and step < len(data) else None
            name = data.get("sid", data.get("name")) if isinstance(data, dict) else None
            owner = f" ({name[:60]})" if name and isinstance(name, str) else owner
        else:
            place += f".{step}" if _BARE_KEY.fullmatch(step) else f'."{step[:60]}"'
            data = data.get(step) if isinstance(data, dict) else None
    return place.removeprefix(".") + owner, data


def _cause(error: ErrorDetails, written: object) -> str:
    kind = error["type"]
    context = error.get("ctx", {})
    value = error["input"]
    if kind == "missing":
        return "is missing"
    if kind == "literal_error":
        nearest = suggest(value, re.findall(r"'(.*?)'", context["expected"])) if isinstance(value, str) else ""
        return f"must be {context['expected']}, but is {shown(value)}{nearest}"
    if kind.endswith("too_short") and context["min_length"] == 1:
        return "cannot be empty"
    if bound := next((key for key in _BOUNDS if key in context), None):
        if shown(value).strip("'").lower() == "nan":
            return "must be a finite number, but is nan"
        return f"must be {_BOUNDS[bound]} {_in_unit_of(written, context[bound])}, but is {shown(written)}"
    # Pydantic's words for a wrong type are Python's (tuple, dictionary, instance of), and leave out the value.
    expected = None if kind.endswith(("too_long", "unicode")) else _EXPECTED.get(kind.partition("_")[0])
    return f"must be {expected}, but is {shown(value)}" if expected else str(error["msg"])


def _in_unit_of(written: object, bound: float) -> str:
    """A bound as the file would write it: only shares and durations have both a unit and a bound."""
    text = written.strip() if isinstance(written, str) else ""
    if text.endswith("%"):
        return f"{100 * bound:g}%"
    return f"{bound:g}s" if re.fullmatch(r"[0-9.]+\s*[A-Za-z]+", text) else f"{bound:,.15g}"


def _table_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_table_in, get_args(annotation))), None)


def _homes(model: type[BaseModel], key: str, path: str = "") -> Iterator[str]:
    """The tables that have this key."""
    if key in model.model_fields:
        yield f"in [{path}]" if path else "at the top, before the first table"
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from _homes(field.annotation, key, f"{path}.{name}".removeprefix("."))


def _unknown_key(model: type[BaseModel], steps: Sequence[str | int]) -> str:
    table, key = model, str(steps[-1])
    for step in steps[:-1]:
        if isinstance(step, str) and step in table.model_fields:
            table = _table_in(table.model_fields[step].annotation) or table
    if homes := " or ".join(_homes(model, key)):
        return f"unknown key here, but known {homes}{suggest(key, table.model_fields)}"
    return f"unknown key{suggest_or_list(key, table.model_fields)}"
