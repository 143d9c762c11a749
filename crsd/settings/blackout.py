"""Weekly windows in which balancing pauses, such as 'Mon-Fri 01:00-04:00'."""

import re
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import Annotated, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_MINUTES = 24 * 60
_WINDOW = re.compile(r"([a-z, -]*?) ?(?:([0-9]{1,2}):([0-5][0-9]) ?- ?([0-9]{1,2}):([0-5][0-9]))?")


class _Window(NamedTuple):
    days: frozenset[int]
    start_minute: int
    minutes: int


def _day(word: str) -> int:
    for number, name in enumerate(_DAYS):
        if len(word.strip()) >= 3 and name.startswith(word.strip()):
            return number
    raise ValueError(f"{word.strip()!r} is not a day: use Mon, Tue, Wed, Thu, Fri, Sat or Sun")


def _days(text: str) -> frozenset[int]:
    days = set[int]()
    for span in (text or "mon-sun").split(","):
        first, dash, last = span.partition("-")
        start = _day(first)
        end = _day(last if dash else first)
        days.update((start + step) % 7 for step in range((end - start) % 7 + 1))
    return frozenset(days)


@lru_cache(maxsize=256)
def _parse(text: str) -> _Window:
    plain = " ".join(text.lower().replace("\N{EN DASH}", "-").split())
    match = _WINDOW.fullmatch(plain) if 0 < len(plain) < 200 else None
    if not match:
        raise ValueError(f'{text!r} is not a window: write it like "Mon-Fri 01:00-04:00"')
    if match[2] is None:
        return _Window(_days(match[1]), 0, _DAY_MINUTES)
    start = int(match[2]) * 60 + int(match[3])
    end = int(match[4]) * 60 + int(match[5])
    if start >= _DAY_MINUTES or end > _DAY_MINUTES or start == end:
        raise ValueError(f'{text!r} needs two different times from 00:00 to 24:00; a whole day is "00:00-24:00"')
    return _Window(_days(match[1]), start, end - start if end > start else end + _DAY_MINUTES - start)


def active_blackout(windows: Iterable[str], timezone: str | None, wall_s: float) -> str | None:
    """The first window that holds this Unix time, in the given zone or else the machine's.

    Windows follow the clock on the wall: an hour that occurs twice is inside both times, and one that is skipped
    never is. A window that passes midnight belongs to the day on which it starts.
    """
    for text in windows:
        window = _parse(text)
        local = datetime.fromtimestamp(wall_s, ZoneInfo(timezone) if timezone else None)
        days_ago, minutes_in = divmod(local.hour * 60 + local.minute - window.start_minute, _DAY_MINUTES)
        if minutes_in < window.minutes and (local.weekday() + days_ago) % 7 in window.days:
            return text
    return None


def _window(text: str) -> str:
    _parse(text)
    return text


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f'{name!r} is not a time zone: write it like "Europe/Vienna"') from None
    return name


BlackoutWindow = Annotated[str, AfterValidator(_window)]
TimeZone = Annotated[str, AfterValidator(_zone)]
