"""Words for messages: counts, lists, and other people's text made harmless for a terminal or a log."""

import re
from collections.abc import Collection
from itertools import islice

_SHOWN = 4


def printable(text: object) -> str:
    """The text with control and formatting characters spelt out, so that none acts on a terminal."""
    plain = str(text)
    if plain.isprintable():
        return plain
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in plain)


def count(number: int, noun: str) -> str:
    """'1 guest', '2 guests'."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def show_guest(sid: str, name: str) -> str:
    """'vm:101 (db01)'. A name that the sid already holds, as on libvirt, is not repeated."""
    return printable(f"{sid} ({name})" if name and name != sid.partition(":")[2] else sid)


def listed(names: Collection[str], most: int = _SHOWN) -> str:
    """'a, b, c, d and 7 more'."""
    shown = ", ".join(islice(names, most))
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def split_list(text: str) -> list[str]:
    """The members of 'a;b', 'a, b' or 'a b'."""
    return re.findall(r"[^;,\s]+", text)
