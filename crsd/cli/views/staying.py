"""Guests that stay where they are, with a reason that many share given once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from crsd.client.results import SkippedGuest
from crsd.model.moves import Reason
from crsd.model.words.text import count, listed, show_guest

FEWEST_GROUPED = 3


@dataclass(frozen=True, slots=True)
class Staying:
    """One line: 'vm:1 (db)' or '25 guests', 'on a', and why."""

    who: str
    where: str
    why: str
    code: Reason


def staying(skipped: Iterable[SkippedGuest], most: int | None = None) -> Iterator[Staying]:
    """A line for each guest or group, in the order of their first guests. A group names all its guests, or `most`."""
    groups: dict[str, list[SkippedGuest]] = {}
    for guest in skipped:
        groups.setdefault(_impersonal(guest), []).append(guest)
    for reason, guests in groups.items():
        if len(guests) < FEWEST_GROUPED:
            yield from (Staying(_shown(guest), f"on {guest.node}", guest.reason, guest.code) for guest in guests)
        else:
            where = f"on {listed(sorted({guest.node for guest in guests}))}"
            why = f"{reason}. They are {_members(guests, most or len(guests))}"
            yield Staying(f"each of {count(len(guests), 'guest')}", where, why, guests[0].code)


def _shown(guest: SkippedGuest) -> str:
    return show_guest(guest.sid, guest.name)


def _impersonal(guest: SkippedGuest) -> str:
    """The reason with 'it' for a guest that it begins by naming."""
    for verb in ("", "moving "):
        if guest.reason.startswith(start := f"{verb}{_shown(guest)} "):
            return f"{verb}it {guest.reason.removeprefix(start)}"
    return guest.reason


def _members(guests: list[SkippedGuest], most: int) -> str:
    node_of = attrgetter("node")
    shown = sorted(guests, key=node_of)[:most]
    by_node = {node: ", ".join(map(_shown, own)) for node, own in groupby(shown, node_of)}
    text = "; ".join(f"{names} on {node}" for node, names in by_node.items())
    return f"{text}; and {len(guests) - most} more" if len(guests) > most else text
