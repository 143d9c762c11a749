"""The two ways in which a command fails without a traceback."""

import difflib
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import islice

_COMPARED = 100
_NEAR = 0.55
_MOST_LISTED = 8
_PREFIX = re.compile(r"^(?:(?:vm|ct|qemu|lxc)(?:[\W_]|(?=\d))|node:|crsd[\W_]|plb_)")


class InputError(ValueError):
    """The user's input is wrong. Commands print it and exit with status 2."""

    def __init__(self, cause: str, *, file: object = "", place: str = "") -> None:
        self.cause = cause
        self.file = str(file)
        self.place = place
        super().__init__(": ".join(part for part in (self.file, place, cause) if part))


class UnavailableError(Exception):
    """Something that the work needs is absent or refuses. Commands print it and exit with status 1."""


def _stem(name: str) -> str:
    """A name without what many share, and which would make any two of them look alike."""
    return _PREFIX.sub("", name[:200].strip().casefold())


def suggest(word: str, known: Iterable[str]) -> str:
    """A clause naming the known word nearest to a wrong one, or nothing if none is near."""
    stem = _stem(word)
    stems = defaultdict(list)
    for name in sorted(known):
        stems[_stem(name)].append(name)
    near = difflib.get_close_matches(stem, stems, n=1, cutoff=_NEAR)
    # A name that was cut short, or given with its domain.
    near = near or [
        other for other in stems if (len(stem) > 2 and other.startswith(stem)) or other == stem.split(".")[0]
    ]
    if not near:
        return ""
    best = max(stems[near[0]], key=lambda name: difflib.SequenceMatcher(None, word[:200].casefold(), name).ratio())
    return f"; did you mean {best!r}?"


def suggest_or_list(word: str, known: Collection[str]) -> str:
    """As `nearest`, but if none is near and there are few, a clause that lists them."""
    if hint := nearest(word, known):
        return hint
    return f"; choose from {', '.join(sorted(known))}" if 0 < len(known) <= _MOST_LISTED else ""


def nearest(word: str, known: Collection[str]) -> str:
    """As `suggest`, but quick among tens of thousands: only names that sort near the word or hold it are compared."""
    if len(known) <= 2 * _COMPARED:
        return suggest(word, known)
    names = sorted(known)
    bare = re.sub(r"^(vm|ct)\W?", "", word.casefold())
    place = bisect(names, word.casefold())
    holding = islice((name for name in names if name.casefold().endswith(bare)), _COMPARED)
    return suggest(word, [*names[max(place - _COMPARED, 0) : place + _COMPARED], *holding])
