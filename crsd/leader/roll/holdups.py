"""Which guests keep a roll waiting, on their way out and back. A stopped one that cannot leave does not."""

from collections.abc import Container, Mapping

from crsd.leader.roll.verdicts import Wait
from crsd.model.cluster import Guest
from crsd.model.locks import PASSING_LOCKS
from crsd.model.moves import Reason, Refusal, Skipped
from crsd.model.words.names import Names
from crsd.model.words.text import count, show_guest
from crsd.protocol.operator import Drain
from crsd.protocol.orders import OrderedMoves

_ABOUT_TO_MOVE = frozenset({Reason.MOVES_PER_NODE, Reason.MIGRATING, Reason.HOLD, Reason.PAUSED})
_MAY_PASS = frozenset({Reason.LOCKED, Reason.NODE_UNAVAILABLE, Reason.UNKNOWN_STATE})


def is_stopped(guest: Guest) -> bool:
    return guest.state in ("stopped", "template")


def drain_holdup(drain: Drain, guests: Mapping[str, Guest], left_to_ha: Container[str]) -> Wait | None:
    """What the node's drain has yet to do, or cannot do."""
    settled = [left for left in drain.left if left.refusal.reason not in _ABOUT_TO_MOVE]
    tied = [left for left in settled if left.sid in guests and guests[left.sid].node == drain.node]
    staying = [guests[left.sid] for left in tied if is_stopped(guests[left.sid]) or left.sid in left_to_ha]
    if len(settled) < drain.remaining:
        return Wait(f"{count(drain.remaining - len(staying), 'guest')} to go")
    sids = {guest.sid for guest in staying}
    if held := [left for left in settled if left.sid not in sids]:
        return _held_up(held, Names(guests), is_stuck=drain.state == "stuck")
    if busy := next((guest for guest in staying if guest.lock in PASSING_LOCKS), None):
        return Wait(f"{show_guest(busy.sid, busy.name)} is locked ({busy.lock})")
    return Wait("it has yet to report") if drain.state == "running" and not drain.remaining else None


def return_holdup(homeward: Mapping[str, OrderedMoves], refusals: Mapping[str, Refusal]) -> Wait | None:
    """What the ordered returns wait for. `refusals` are the last round's, under the same keys."""
    coming = {key: entry.moves[0] for key, entry in homeward.items() if entry.state == "ordered"}
    if not coming:
        return None
    text = f"{count(len(coming), 'guest')} to come back"
    for key, move in coming.items():
        if key in refusals and refusals[key].reason not in _ABOUT_TO_MOVE:
            return Wait(f"{text}, and {show_guest(move.sid, move.name)} has to wait: {refusals[key]}")
    return Wait(text)


def _held_up(held: list[Skipped], names: Names, *, is_stuck: bool) -> Wait:
    worst = min(held, key=lambda left: left.refusal.reason in _MAY_PASS)
    others = f", like {len(held) - 1} more" if len(held) > 1 else ""
    is_hopeless = is_stuck and worst.refusal.reason not in _MAY_PASS
    return Wait(f"{names.show(worst.sid)} has not left{others}: {worst.refusal}", is_hopeless)
