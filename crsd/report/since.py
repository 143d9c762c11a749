"""Reads how far back someone wants to look."""

import re
import time
from datetime import datetime

from crsd.model.words.times import in_days
from crsd.model.words.units import parse_duration


def parse_since(text: str) -> float:
    """The Unix time so long ago, or that of a date, which is local unless it names a zone."""
    text = text.strip()
    now = time.time()
    if text.isascii() and text.isdigit() and len(text) < 8:
        raise ValueError(f'a span needs its unit: write "{text}d" for days')
    span = in_days(text.removesuffix("ago"))
    try:
        if re.match(r"[0-9]{4}-?[0-9]{2}", text):
            start = datetime.fromisoformat(text).timestamp()
        else:
            start = now - parse_duration(span)
    except (ValueError, OverflowError):
        raise ValueError(
            f'{text[:40]!r} is neither a span of up to ten years, like "30d", nor a date, like "2026-03-01"'
        ) from None
    if start > now:
        raise ValueError(f"{text} is in the future")
    return max(start, 0.0)
