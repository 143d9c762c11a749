"""How rules, lists of names and unknown names are put into words."""

from bisect import bisect
from collections.abc import Collection
from itertools import islice

from crsd.model.cluster import Rule
from crsd.model.errors import suggest

_SHOWN = 4
_COMPARED = 100


def listed(names: Collection[str]) -> str:
    """'a, b, c, d and 7 more'."""
    shown = ", ".join(islice(names, _SHOWN))
    return f"{shown} and {len(names) - _SHOWN} more" if len(names) > _SHOWN else shown


def describe(rule: Rule) -> str:
    """'the apart rule for vm:100, vm:101 (tag crsd-apart-dns)'."""
    text = f"the {'' if rule.strict else 'soft '}{rule.type} rule for {listed(rule.guests)}"
    if rule.type == "nodes":
        text += f" on {listed(sorted(rule.nodes, key=lambda node: (-rule.nodes[node], node)))}"
    return f"{text} ({rule.name})" if rule.name else text


def nearest(word: str, known: Collection[str]) -> str:
    """As `suggest`, but quick among tens of thousands: only names that sort near the word or hold it are compared."""
    if len(known) <= 2 * _COMPARED:
        return suggest(word, known)
    names, bare = sorted(known), word.rpartition(":")[2].casefold()
    place = bisect(names, word.casefold())
    holding = islice((name for name in names if name.casefold().endswith(bare)), _COMPARED)
    return suggest(word, [*names[max(place - _COMPARED, 0) : place + _COMPARED], *holding])
