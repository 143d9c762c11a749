"""Reads how far back someone wants to look."""

import re
import time
from datetime import datetime

from crsd.model.units import parse_duration

_LONG_UNITS = re.compile(r"([0-9]{1,4})\s*(?:(y|yrs?|years?)|mo|months?)\b", re.IGNORECASE)


def parse_since(text: str) -> float:
    """The Unix time so long ago, or that of a date, which is local unless it names a zone."""
    text = text.strip()
    now = time.time()
    if text.isascii() and text.isdigit() and len(text) < 8:
        raise ValueError(f'a span needs its unit: write "{text}d" for days')
    try:
        if re.match(r"[0-9]{4}-?[0-9]{2}", text):
            start = datetime.fromisoformat(text).timestamp()
        else:
            in_days = _LONG_UNITS.sub(lambda found: f"{int(found[1]) * (365 if found[2] else 30)}d", text)
            start = now - parse_duration(in_days.removesuffix("ago"))
    except (ValueError, OverflowError):
        raise ValueError(
            f'{text[:40]!r} is neither a span of up to ten years, like "30d", nor a date, like "2026-03-01"'
        ) from None
    if start > now:
        raise ValueError(f"{text} is in the future")
    return max(start, 0.0)
