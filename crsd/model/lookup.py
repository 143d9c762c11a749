"""Checks a node or a guest that an operator has named, and points to the one that was probably meant."""

from collections.abc import Collection, Mapping

from crsd.model.cluster import Guest
from crsd.model.errors import InputError, nearest, suggest_or_list
from crsd.model.text import split_list


def require_node(name: str, known: Collection[str]) -> None:
    """Raise InputError unless this node is known."""
    if name not in known:
        parts = split_list(name)
        is_list = len(parts) > 1 and all(part in known for part in parts)
        hint = "; give each node as an argument of its own" if is_list else suggest_or_list(name, known)
        raise InputError(f"there is no node {name!r}{hint}")


def require_guest(sid: str, guests: Mapping[str, Guest]) -> Guest:
    """The guest with this sid, or an InputError. People often type a guest's name or its bare number instead."""
    if sid in guests:
        return guests[sid]
    word = sid.strip().casefold()
    named = [own for own, guest in guests.items() if word in (guest.name.casefold(), own.partition(":")[2])]
    hint = f"; did you mean {named[0]!r}?" if named and word else nearest(sid, guests)
    raise InputError(f"there is no guest {sid!r}{hint}")
