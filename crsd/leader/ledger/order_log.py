"""Which orders a ledger holds, and how those of another line of ledgers are joined to it.

A ledger with a higher version need not descend from a lower one: its leader may have started from an old copy. So the
pause and each drain, pin and dismissal carry the version in which they were last ordered, and the later order on each
wins.
"""

from collections.abc import Container, Iterable
from dataclasses import replace
from typing import TypeVar

from crsd.leader.ledger.given import PAUSE
from crsd.model.words.text import listed
from crsd.protocol.ledger import Ledger, OrderLog, Version, with_newest
from crsd.protocol.roll import ROLL

Value = TypeVar("Value")

MAX_TERMS = 64
MAX_ENDED = 1000
"""How many subjects that are no longer in force keep the version of their last order."""


def log_of(ledger: Ledger) -> OrderLog:
    """The first release keeps no log, so its ledger is taken to hold every order up to its version."""
    return ledger.orders or OrderLog(since=ledger.version, settled=ledger.version)


def covers(log: OrderLog, version: Version) -> bool:
    """Whether all that was ordered in this version's term, up to it, is in the ledger or has been waived."""
    return version <= log.settled or any(own.includes(version) for own in log.terms)


def noted(log: OrderLog, versions: Iterable[Version]) -> OrderLog:
    """The log of a ledger that also holds what was ordered up to these versions."""
    terms = with_newest(log.terms, versions)
    return replace(log, terms=terms[-MAX_TERMS:], settled=max([log.settled, *terms[:-MAX_TERMS]]))


def ordered(log: OrderLog, subjects: Iterable[str], version: Version) -> OrderLog:
    return noted(replace(log, given=log.given | dict.fromkeys(subjects, version)), [version])


def pruned(ledger: Ledger) -> OrderLog | None:
    """The log without the oldest of the subjects that have ended."""
    log = ledger.orders
    if log is None or len(log.given) <= MAX_ENDED:
        return log
    ended = [
        key for key in log.given if key not in (PAUSE, ROLL) and key not in ledger.given and key not in ledger.draining
    ]
    dropped = set(sorted(ended, key=log.given.__getitem__)[:-MAX_ENDED])
    return replace(log, given={key: version for key, version in log.given.items() if key not in dropped})


def joined(ledger: Ledger, other: Ledger) -> Ledger:
    """The ledger with the other's later orders; the same object if there are none."""
    ours = log_of(ledger)
    theirs = log_of(other)
    later = _later_orders(ledger, other)
    unknown = [version for version in theirs.terms if not covers(ours, version)]
    if not (later or unknown):
        return ledger
    log = noted(replace(ours, given=ours.given | later), unknown)
    changed = sorted(subject for subject in later if _state(ledger, subject) != _state(other, subject))
    # Guests may have been moved against these orders, or an operator may have given up on them.
    last_word = ours.given.get(PAUSE, ours.since)
    if not log.missed and any(later[key] > last_word and not covers(ours, later[key]) for key in changed):
        about = listed([_described(subject) for subject in changed])
        log = replace(log, missed=f"an earlier leader's ledger has turned up, and its orders on {about} count again")
    draining = _by_later_order(ledger.draining, other.draining, later)
    risks = _by_later_order(ledger.drain_risks, other.drain_risks, later)
    paused = (other if PAUSE in later else ledger).paused or bool(log.missed)
    given = _by_later_order(ledger.given, other.given, later)
    update = {"orders": log, "paused": paused, "draining": draining, "drain_risks": risks, "given": given}
    if ROLL in later and other.roll:
        update["roll"] = other.roll.with_doubt("it comes from an earlier leader's ledger, which has turned up")
    return ledger.model_copy(update=update)


def _described(subject: str) -> str:
    if subject == PAUSE:
        return "the pause"
    return f"`{subject}`" if " " in subject else f"the drain of {subject}"


def _by_later_order(ours: dict[str, Value], theirs: dict[str, Value], later: Container[str]) -> dict[str, Value]:
    kept = {node: value for node, value in ours.items() if node not in later}
    return kept | {node: value for node, value in theirs.items() if node in later}


def _later_orders(ledger: Ledger, other: Ledger) -> dict[str, Version]:
    """The other's orders that are later than ours. Where it has no entry, only a pause or a drain counts."""
    ours = log_of(ledger)
    theirs = log_of(other)
    in_force = [*other.draining, PAUSE] if other.paused else list(other.draining)
    given = {key: theirs.since for key in in_force if _state(ledger, key) != _state(other, key)} | theirs.given
    return {key: version for key, version in given.items() if version > ours.given.get(key, ours.since)}


def _state(ledger: Ledger, subject: str) -> object:
    if (given := ledger.given.get(subject)) and given.value:
        return given.value
    if subject == ROLL:
        return ledger.roll
    return ledger.paused if subject == PAUSE else ledger.draining.get(subject, subject in ledger.given)
