"""Options that are read together."""

import time

from crsd.model.errors import InputError
from crsd.model.words.options import DEFAULT_WAIT_S, option_value
from crsd.model.words.times import parse_length, parse_until
from crsd.model.words.units import parse_duration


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
