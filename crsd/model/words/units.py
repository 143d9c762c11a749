"""Durations, sizes and shares: how they are written, read and shown."""

import math
import re
from collections.abc import Callable
from typing import Annotated

from pydantic import BeforeValidator

KIB = 2**10
MIB = 2**20
GIB = 2**30
TIB = 2**40
MAX_BYTES = 2**62
SURELY_BYTES = 16 * MIB
"""A smaller bare number for a size is more likely meant as MiB or GiB."""
MAX_SECONDS = 3650 * 86400

_NUMBER = r"(?:[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_SECONDS = {
    name: seconds
    for seconds, names in (
        (0.001, "ms"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (604800, "w week weeks"),
    )
    for name in names.split()
}
_BYTES = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgtp", 1)
    for suffix, base in (("ib", 1024), ("i", 1024), ("", 1024), ("b", 1000))
}
_QUANTITY = re.compile(rf"({_NUMBER})\s*([a-z%]+)\s*")


def _quantities(value: object, kind: str, example: str, with_unit: Callable[[float], str]) -> list[tuple[float, str]]:
    """Split text such as '1h30m' into numbers and their units. `with_unit` guesses what a bare number meant."""
    text = str(value).strip().lower()
    if re.fullmatch(_NUMBER, text):
        raise ValueError(f'{kind} needs its unit: write "{with_unit(float(text))}", for example')
    if text.startswith("-"):
        raise ValueError(f"{kind} cannot be negative, but is {text[:40]}")
    if not text or len(text) > 100 or _QUANTITY.sub("", text):
        raise ValueError(f'{str(value)[:40]!r} is not {kind}: write it like "{example}"')
    return [(float(number), name) for number, name in _QUANTITY.findall(text)]


def parse_duration(value: object) -> float:
    """Seconds in text such as '90s' or '1h30m'."""
    parts = _quantities(value, "a duration", "1h30m", lambda bare: f"{bare:.12g}s")
    if any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f"{value!r} has an unknown unit: use ms, s, m, h, d or w")
    seconds = math.fsum(number * _SECONDS[unit] for number, unit in parts)
    if seconds > MAX_SECONDS:
        raise ValueError(f"{value!r} is longer than ten years")
    return seconds


def parse_size(value: object) -> int:
    """Bytes in text such as '8GiB'. 'GB' is decimal; a lone 'G' is binary, as in QEMU and Proxmox."""
    (number, unit), *more = _quantities(
        value, "a size", "8GiB", lambda bare: f"{bare / GIB if bare >= MIB else bare:g}GiB"
    )
    if more or unit not in _BYTES:
        raise ValueError(f"{value!r} has an unknown unit: use B, KiB, MiB, GiB, TiB, or kB, MB, GB, TB")
    size = round(number * _BYTES[unit])
    if size > MAX_BYTES:
        raise ValueError(f"{value!r} is too large")
    return size


def parse_share(value: object) -> float:
    """The fraction in text such as '85%'."""
    (number, unit), *more = _quantities(value, "a share", "85%", lambda bare: f"{100 * bare if bare <= 1 else bare:g}%")
    if more or unit != "%" or number > 100:
        raise ValueError(f'{value!r} is not a share from "0%" to "100%"')
    return number / 100


def show_size(size: float) -> str:
    """'8.15 GiB'."""
    for unit, name in ((TIB, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if abs(size) >= unit:
            return f"{round(size / unit, 2 if abs(size) < 10 * unit else 1):g} {name}"
    return f"{size:.0f} B"


def show_duration(seconds: float) -> str:
    """The two largest units, as the configuration would write them: '1h30m'."""
    if seconds < 10:
        return f"{round(max(seconds, 0), 1):g}s"
    left, parts = round(seconds), list[str]()
    for unit in "dhms":
        whole, left = divmod(left, int(_SECONDS[unit]))
        if whole or parts:
            parts.append(f"{whole}{unit}" if whole else "")
    return "".join(parts[:2])


Duration = Annotated[float, BeforeValidator(parse_duration)]
Size = Annotated[int, BeforeValidator(parse_size)]
Share = Annotated[float, BeforeValidator(parse_share)]
