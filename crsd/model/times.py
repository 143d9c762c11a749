"""Points in time, as sentences give them."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

_HALF_YEAR_S = 180 * 86400
_LAST_S = 2e11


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


def _date(at: float) -> datetime:
    # No calendar goes as far as a duration may.
    return datetime.fromtimestamp(min(max(at, 0), _LAST_S), UTC)
