"""The two ways in which a command fails without a traceback."""

import difflib
import re
from bisect import bisect
from collections.abc import Collection, Iterable
from itertools import islice

_COMPARED = 100


class InputError(ValueError):
    """The user's input is wrong. Commands print it and exit with status 2."""

    def __init__(self, cause: str, *, file: object = "", place: str = "") -> None:
        self.cause = cause
        self.file = str(file)
        self.place = place
        super().__init__(": ".join(part for part in (self.file, place, cause) if part))


class UnavailableError(Exception):
    """Something that the work needs is absent or refuses. Commands print it and exit with status 1."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A clause naming the known word nearest to a wrong one, or nothing if none is known."""
    folded = {name.casefold(): name for name in sorted(known)}
    nearest = difflib.get_close_matches(word.casefold()[:200], folded, n=1, cutoff=0)
    return f"; did you mean {folded[nearest[0]]!r}?" if nearest else ""


def nearest(word: str, known: Collection[str]) -> str:
    """As `suggest`, but quick among tens of thousands: only names that sort near the word or hold it are compared."""
    if len(known) <= 2 * _COMPARED:
        return suggest(word, known)
    names = sorted(known)
    bare = re.sub(r"^(vm|ct)\W?", "", word.casefold())
    place = bisect(names, word.casefold())
    holding = islice((name for name in names if name.casefold().endswith(bare)), _COMPARED)
    return suggest(word, [*names[max(place - _COMPARED, 0) : place + _COMPARED], *holding])
