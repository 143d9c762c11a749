import time
from datetime import UTC, datetime

import pytest
from pydantic import ValidationError

from crsd.settings.blackout import active_blackout
from tests.support import settings


def inside(window, moment, zone="UTC"):
    return active_blackout([window], zone, datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp()) == window


# 2026-03-02 is a Monday.
@pytest.mark.parametrize(
    ("window", "moment", "expected"),
    [
        ("Mon-Fri 01:00-04:00", "2026-03-02 00:59:59", False),
        ("Mon-Fri 01:00-04:00", "2026-03-02 01:00", True),
        ("Mon-Fri 01:00-04:00", "2026-03-06 03:59:59", True),
        ("Mon-Fri 01:00-04:00", "2026-03-06 04:00", False),
        ("Mon-Fri 01:00-04:00", "2026-03-07 02:00", False),
        ("Fri 22:00-02:00", "2026-03-06 01:00", False),
        ("Fri 22:00-02:00", "2026-03-06 23:00", True),
        ("Fri 22:00-02:00", "2026-03-07 01:59", True),
        ("Fri 22:00-02:00", "2026-03-07 23:00", False),
        ("Sun 23:00-01:00", "2026-03-02 00:30", True),
        ("Sat-Mon", "2026-03-02 23:59", True),
        ("Sat-Mon", "2026-03-03 00:00", False),
        ("mon, WEDNESDAY 9:00 – 24:00", "2026-03-04 23:59", True),
        ("22:00-00:00", "2026-03-03 23:59", True),
        ("22:00-00:00", "2026-03-04 00:00", False),
    ],
)
def test_windows(window, moment, expected):
    assert inside(window, moment) is expected


@pytest.mark.parametrize(
    ("window", "day", "utc_hours"),
    [
        ("Sun 01:00-04:00", "2026-03-22", [0, 1, 2]),
        ("Sun 01:00-04:00", "2026-03-29", [0, 1]),
        ("Sun 02:00-03:00", "2026-03-29", []),
        ("Sun 02:00-03:00", "2026-10-25", [0, 1]),
        ("Sat 23:00-05:00", "2026-10-25", [0, 1, 2, 3]),
    ],
)
def test_windows_follow_the_wall_clock_when_summer_time_begins_and_ends(window, day, utc_hours):
    assert [hour for hour in range(8) if inside(window, f"{day} 0{hour}:30", "Europe/Vienna")] == utc_hours


def test_without_a_zone_the_machines_own_counts(monkeypatch):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "Asia/Tokyo")
            time.tzset()
            assert inside("Tue 01:00-02:00", "2026-03-02 16:30", None)
    finally:
        time.tzset()


@pytest.mark.parametrize(
    "window",
    ["", "Mo 01:00-02:00", "Mon 01:00", "Mon 1-4", "25:00-26:00", "01:00-01:00", "01:60-02:00", "Mon,", "Mon-", "-"],
)
def test_a_bad_window_is_refused(window):
    with pytest.raises(ValidationError, match="blackout"):
        settings(limits={"blackout": [window]})


@pytest.mark.parametrize("zone", ["Vienna", "Europe", "../etc/passwd", ""])
def test_a_bad_zone_is_refused(zone):
    with pytest.raises(ValidationError, match="not a time zone"):
        settings(limits={"timezone": zone})
