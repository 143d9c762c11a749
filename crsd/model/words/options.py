"""Numbers given as options, on the command line or in a request. A wrong one is an InputError that names its option."""

import contextlib
from collections.abc import Callable
from typing import TypeVar

from crsd.model.errors import InputError
from crsd.model.words.doubts import warn
from crsd.model.words.units import SURELY_BYTES, parse_share, parse_size

DEFAULT_WAIT_S = 3600.0

OptionValue = TypeVar("OptionValue")


def option_value(option: str, parse: Callable[[str], OptionValue], text: str) -> OptionValue:
    """What `parse` makes of an option's text."""
    try:
        return parse(text)
    except ValueError as error:
        raise InputError(str(error), place=option) from None


def parse_cores(text: str) -> float:
    """The cores of a guest."""
    try:
        if 0 <= (cores := float(text)) <= 1e6:
            return cores
    except ValueError:
        pass
    raise ValueError(f"{text[:40]!r} is not a number of cores: write it like 4 or 0.5")


def parse_memory(text: str) -> int:
    """A size with its unit, or a number of bytes as in a cluster file."""
    is_bytes = text.isascii() and text.isdigit() and len(text) <= 20 and int(text) >= SURELY_BYTES
    return parse_size(f"{text}B" if is_bytes else text)


def parse_scale(text: str) -> float:
    """A factor, as a percentage. A bare 120 or 1.2 could mean either, and +20% is not a fifth."""
    with contextlib.suppress(ValueError):
        if text.strip().endswith("%") and not text.strip().startswith("+"):
            return float(text.strip().removesuffix("%")) / 100
    raise ValueError(f"{text[:40]!r} is not a percentage: write it like 120%")


def parse_ceiling(text: str) -> float:
    """A drain's own memory ceiling. The planner knows how high it may be."""
    if not (share := parse_share(text)):
        raise ValueError("must be above 0%")
    if share < 0.01:
        warn(f"--ceiling: is less than one percent: for a share of {100 * share:g}, write {10_000 * share:g}%")
    return share
