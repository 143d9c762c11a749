"""Carries what a later release has put into a document through this one, at any depth.

A dataclass that arrived with unknown fields or values becomes a subclass that holds them, so they follow it through
`replace` and from one table to another. Decisions see a careful stand-in for an unknown value, and the original is
written back unless the field has changed since. A document with nothing unknown never comes here.
"""

from collections.abc import Mapping
from dataclasses import field, fields, is_dataclass, make_dataclass
from functools import cache, reduce
from operator import getitem
from typing import Any, TypeVar

from pydantic import ValidationError

from crsd.model.moves import Reason

Part = TypeVar("Part")

STAND_INS: Mapping[str, str] = {
    "result": "unknown",
    "outcome": "unknown",
    "reason": Reason.OTHER,
    "automation": "never",
    "resting": "parked",
    # Only a running guest has memory reserved for it.
    "state": "running",
}
"""For each field that takes one of a few values: what an unknown value counts as."""


def unknown_of(part: object) -> Mapping[str, Any]:
    """The fields of this dataclass that are unknown or have an unknown value, as they arrived."""
    return getattr(part, "unknown", {})


def with_unknown_of(old: object, new: Part) -> Part:
    """`new`, with whatever is unknown in the part that it replaces."""
    unknown = unknown_of(old)
    return _rebuilt(new, {}, unknown) if unknown and not unknown_of(new) else new


def put_stand_ins(data: Any, error: ValidationError) -> None:
    """Replace in `data` each unknown value that the error complains of."""
    for fault in error.errors():
        if fault["type"] == "literal_error" and isinstance(fault["input"], str):
            *path, key = fault["loc"]
            if key in STAND_INS:
                reduce(getitem, path, data)[key] = STAND_INS[str(key)]


def attach(part: Any, data: Any) -> Any:
    """A part that was parsed from `data`, with all that parsing has dropped."""
    if type(part) is tuple:
        return tuple(map(attach, part, data))
    if isinstance(part, dict):
        return {key: attach(item, data[key]) for key, item in part.items()}
    if not is_dataclass(part):
        return part
    known = {each.name: attach(getattr(part, each.name), data[each.name]) for each in fields(part) if each.name in data}
    unknown = {key: sent for key, sent in data.items() if key not in known or _stands_in(part, key, sent)}
    return _rebuilt(part, known, unknown)


def restore(part: Any, data: Any) -> None:
    """Put what is unknown in a part back into `data`, which is its dump."""
    if type(part) is tuple:
        for item, dumped in zip(part, data, strict=True):
            restore(item, dumped)
    elif isinstance(part, dict):
        for key, item in part.items():
            restore(item, data[key])
    elif is_dataclass(part):
        for key, dumped in data.items():
            restore(getattr(part, key), dumped)
        known = {each.name for each in fields(part)} - {"unknown"}
        data |= {key: sent for key, sent in unknown_of(part).items() if key not in known or _stands_in(part, key, sent)}


def _stands_in(part: object, key: str, sent: object) -> bool:
    return key in STAND_INS and getattr(part, key) == STAND_INS[key] != sent


def _rebuilt(part: Any, changes: Mapping[str, Any], unknown: Mapping[str, Any]) -> Any:
    values = {each.name: getattr(part, each.name) for each in fields(part)} | dict(changes)
    return _carrier(part.__class__)(**values, unknown=unknown) if unknown else type(part)(**values)


@cache
def _carrier(kind: type) -> type:
    unknown: tuple[str, Any, Any] = ("unknown", Mapping[str, Any], field(default_factory=dict, hash=False))
    return make_dataclass(kind.__name__, [unknown], bases=(kind,), frozen=True, slots=True)
