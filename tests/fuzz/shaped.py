"""Turns bytes into an altered copy of a document, for parsers that random bytes would hardly ever get past."""

import copy

from tests.fuzz.conversation import VALUES, places

_TYPED = ("8GiB", "1Gb", "1h", "50%", "1,5", "a;b", " a", "1e400", "²", "\ud800", "0001-01-01T00:00:00+14:00", 45717)


def altered(document, script):
    """Each step takes three bytes: a place, and its new value."""
    document = copy.deepcopy(document)
    values = (*VALUES, *_TYPED)
    for start in range(0, min(len(script) - 2, 3 * 8), 3):
        high, low, value = script[start : start + 3]
        everywhere = list(places(document))
        holder, key = everywhere[(256 * low + high) % len(everywhere)]
        holder[key] = copy.deepcopy(values[value % len(values)])
    return document
