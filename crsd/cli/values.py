"""Numbers given as options. A wrong one is an InputError that names its option."""

import contextlib
import time
from collections.abc import Callable
from typing import TypeVar

from crsd.model.doubts import warn
from crsd.model.errors import InputError
from crsd.model.times import parse_length, parse_until
from crsd.model.units import SURELY_BYTES, parse_duration, parse_share, parse_size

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
    """A factor, as a percentage. A bare 120 or 1.2 could mean either."""
    with contextlib.suppress(ValueError):
        if text.strip().endswith("%"):
            return float(text.strip().removesuffix("%")) / 100
    raise ValueError(f"{text[:40]!r} is not a percentage: write it like 120%")


def parse_ceiling(text: str) -> float:
    """A drain's own memory ceiling. The planner knows how high it may be."""
    if not (share := parse_share(text)):
        raise ValueError("must be above 0%")
    if share < 0.01:
        warn(f"--ceiling: is less than one percent: for a share of {100 * share:g}, write {10_000 * share:g}%")
    return share


def wait_of(wait: bool, timeout: str | None, *, dry_run: bool = False) -> float | None:
    """How long `--wait` and `--timeout` ask to wait, if at all."""
    wait_s = DEFAULT_WAIT_S if timeout is None else option_value("--timeout", parse_duration, timeout)
    if not wait and timeout is None:
        return None
    if dry_run:
        raise InputError("moves nothing, so there is nothing to wait for: leave out one of them", place="--dry-run")
    return wait_s


def length_of(length: str | None, until: str | None = None) -> float | None:
    """How long an order lasts by `--for` or `--until`, if either is given."""
    if length is not None and until is not None:
        raise InputError("says the same as --for: leave out one of them", place="--until")
    if until is not None:
        return option_value("--until", lambda text: parse_until(text, time.time()), until)
    return None if length is None else option_value("--for", parse_length, length)
