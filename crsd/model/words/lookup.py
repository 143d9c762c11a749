"""Finds the node or the guest that an operator has named, or points to the one that was probably meant."""

from collections.abc import Collection, Mapping

from crsd.model.cluster import Guest
from crsd.model.errors import InputError, nearest, suggest_or_list
from crsd.model.words.text import listed, show_guest, split_list

_MOST_MATCHES = 20


def require_node(name: str, known: Collection[str]) -> None:
    """Raise InputError unless this node is known."""
    if name not in known:
        parts = split_list(name)
        is_list = len(parts) > 1 and all(part in known for part in parts)
        hint = "; give each node as an argument of its own" if is_list else suggest_or_list(name, known)
        raise InputError(f"there is no node {name!r}{hint}")


def require_guest(word: str, guests: Mapping[str, Guest]) -> Guest:
    """The one guest with this sid, VMID or name. Raises InputError if there is none, or if there are several."""
    if word in guests:
        return guests[word]
    sid = require_sid(word, {sid: guest.name for sid, guest in guests.items()})
    return guests[sid]


def require_sid(word: str, names: Mapping[str, str]) -> str:
    """As `require_guest`, among guests that are known only by sid and name, such as those that have been deleted."""
    sids = _matches(word, names)
    if not sids:
        known = {*names, *filter(None, names.values())}
        parts = split_list(word)
        is_list = len(parts) > 1 and all(_matches(part, names) for part in parts)
        hint = "; give each guest as an argument of its own" if is_list else nearest(word, known)
        raise InputError(f"there is no guest {word!r}{hint}")
    if len(sids) > 1:
        shown = listed([show_guest(sid, names[sid]) for sid in sids], _MOST_MATCHES)
        raise InputError(f"{word!r} could mean {shown}; give the sid, such as {sids[0]}")
    return sids[0]


def _matches(word: str, names: Mapping[str, str]) -> list[str]:
    """A sid means itself. Case counts only where it tells guests apart."""
    if word in names:
        return [word]
    word = word.strip()
    folded = word.casefold()
    exact, alike = [], []
    for sid, name in names.items():
        # The last is a guest as it is shown, which people copy whole.
        spellings = (sid, sid.partition(":")[2], name, show_guest(sid, name))
        if word in spellings:
            exact.append(sid)
        elif folded in map(str.casefold, spellings):
            alike.append(sid)
    return sorted(exact or alike) if word else []
