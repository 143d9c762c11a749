"""Points in time, as sentences and options give them."""

import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from crsd.model.words.units import parse_duration

LONGEST_ORDER_S = 3650 * 86400.0
_HALF_YEAR_S = 180 * 86400
_LAST_S = 2e11
_LONG_UNITS = re.compile(r"(?<![0-9.])([0-9]{1,4})\s*(?:(y|yrs?|years?)|mo|months?)\b", re.IGNORECASE)


def show_time(at: float, now: float, timezone: str | None = None) -> str:
    """A Unix time as '14:32 CET', or on another day as 'Sat 26 Dec 02:00 CET', in this zone or else the machine's."""
    zone = ZoneInfo(timezone) if timezone else None
    local, today = (_date(one).astimezone(zone) for one in (at, now))
    if local.date() == today.date():
        return f"{local:%H:%M %Z}"
    year = "" if abs(at - now) < _HALF_YEAR_S else f" {local.year}"
    return f"{local:%a} {local.day} {local:%b}{year} {local:%H:%M %Z}"


def iso_time(at: float, timespec: str = "seconds") -> str:
    """A Unix time as JSON gives it."""
    return _date(at).isoformat(timespec=timespec)


def in_days(text: str) -> str:
    """A span with its years and months as days. Raises ValueError for a capital M, which could be either unit."""
    if found := re.fullmatch(r"\s*([0-9]{1,4})\s*M\s*", text):
        raise ValueError(f'write "{found[1]}mo" for months or "{found[1]}m" for minutes')
    return _LONG_UNITS.sub(lambda found: f"{int(found[1]) * (365 if found[2] else 30)}d", text)


def parse_length(text: str) -> float:
    """How long an order is to last."""
    if not (length_s := parse_duration(in_days(text))):
        raise ValueError("must be longer than 0s")
    return length_s


def parse_until(text: str, now: float) -> float:
    """The seconds until a date, which is local unless it names a zone. A day begins at midnight."""
    try:
        length_s = datetime.fromisoformat(text.strip()).timestamp() - now
    except (ValueError, OverflowError):
        raise ValueError(f'{text[:40]!r} is not a date: write it like "2027-03-01" or "2027-03-01 18:00"') from None
    if length_s <= 0:
        raise ValueError(f"{text} is in the past")
    if length_s > LONGEST_ORDER_S:
        raise ValueError(f"{text} is more than ten years away")
    return length_s


def _date(at: float) -> datetime:
    # No calendar goes as far as a duration may.
    return datetime.fromtimestamp(min(max(at, 0), _LAST_S), UTC)
