import re

import pytest

from crsd.model.words.units import GIB, MIB, TIB, parse_duration, parse_share, parse_size, show_duration, show_size


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        (parse_duration, "90s", 90),
        (parse_duration, "1h30m", 5400),
        (parse_duration, " 1H 30M ", 5400),
        (parse_duration, "1.5 hours", 5400),
        (parse_duration, "250ms", 0.25),
        (parse_duration, "1w1d", 8 * 86400),
        (parse_duration, "0s", 0),
        (parse_size, "8GiB", 8 * GIB),
        (parse_size, "8 gib", 8 * GIB),
        (parse_size, "8\N{NO-BREAK SPACE}GIB", 8 * GIB),
        (parse_size, "8G", 8 * GIB),
        (parse_size, "8GB", 8 * 10**9),
        (parse_size, ".5TiB", TIB // 2),
        (parse_size, "512B", 512),
        (parse_share, "85%", 0.85),
        (parse_share, "0.5 %", 0.005),
        (parse_share, "100%", 1),
    ],
)
def test_reads(parse, text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize(
    ("parse", "value", "message"),
    [
        (parse_duration, 90, 'write "90s"'),
        (parse_duration, "90", 'write "90s"'),
        (parse_duration, "1h30", "is not a duration"),
        (parse_duration, "-5m", "cannot be negative"),
        (parse_duration, "5 fortnights", "unknown unit"),
        (parse_duration, "99999d", "longer than ten years"),
        (parse_duration, True, "is not a duration"),
        (parse_duration, "", "is not a duration"),
        (parse_size, 8, 'write "8GiB"'),
        (parse_size, 8 * GIB, 'write "8GiB"'),
        (parse_size, "1,5GiB", "is not a size"),
        (parse_size, "1GiB1MiB", "unknown unit"),
        (parse_size, "9999999PiB", "too large"),
        (parse_size, float("inf"), "is not a size"),
        (parse_share, 85, 'write "85%"'),
        (parse_share, 0.85, 'write "85%"'),
        (parse_share, "0.85", 'write "85%"'),
        (parse_share, "101%", "is not a share"),
        (parse_share, "5s", "is not a share"),
    ],
)
def test_refuses_with_the_fix(parse, value, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        parse(value)


def test_shows_sizes():
    sizes = [0, 1023, 1536 * MIB, 8.15 * GIB, 100.26 * GIB]
    assert list(map(show_size, sizes)) == ["0 B", "1023 B", "1.5 GiB", "8.15 GiB", "100.3 GiB"]


@pytest.mark.parametrize("text", ["0s", "2.5s", "45s", "1m30s", "1h", "1h30m", "2d3h"])
def test_shows_durations_as_they_are_written(text):
    assert show_duration(parse_duration(text)) == text
