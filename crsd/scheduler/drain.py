"""Emptying nodes.

The first try spreads the guests, largest first. If that leaves one behind or disturbs other guests, they are packed
tightly instead, and after that every order of a few moves is searched. The try that leaves the fewest behind wins.
"""

from collections.abc import Iterable

import numpy as np

from crsd.model.cluster import Guest, Rule
from crsd.model.moves import Reason, Refusal, Skipped, Work
from crsd.scheduler.mover import Mover
from crsd.scheduler.rules.names import listed
from crsd.scheduler.search import Goal, search
from crsd.scheduler.survey import Unit, footprint
from crsd.scheduler.terms import CROWDING, PREFERENCES, Terms

_NO_ORDER = Refusal(Reason.NO_TARGET, "no safe order of moves was found")


def drain(mover: Mover) -> Mover:
    """A fork of the mover that has emptied the draining nodes as far as it can."""
    gate, layout = mover.gate, mover.layout
    hopeful = [
        guest
        for unit in layout.units(_remaining(mover))
        if not gate.mobility(layout, unit, terms := _terms(mover, unit))
        and mover.possible(unit, terms.waiving(PREFERENCES)).any()
        for guest in unit
    ]
    if not hopeful:
        return mover

    def choice(unit: Unit) -> int:
        return int(gate.targets(layout, unit, _terms(mover, unit).waiving(CROWDING)).sum())

    def score(attempt: Mover) -> tuple[int, int]:
        return len(_left(attempt, hopeful)), sum(map(len, attempt.chains))

    # Those with the fewest targets go first, so that others do not take their room.
    units = sorted(layout.units(hopeful, soft=True), key=lambda unit: (choice(unit), -footprint(unit), unit[0].sid))
    ideal = (0, len(hopeful) + sum(map(len, mover.chains)))
    best = _attempt(mover, units, tight=False)
    if score(best) > ideal:
        best = min(best, _attempt(mover, units, tight=True), key=score)
    if score(best)[0]:
        best = min(best, _attempt(mover, sorted(units, key=footprint), tight=True), key=score)
    if score(best)[0] and _search(afresh := mover.fork(), hopeful):
        return afresh
    if mover.present and any(gate.draining[mover.survey.number[mover.survey.guests[sid].node]] for sid in layout.held):
        # The drain is under way and will be planned again, so the costly search for stragglers can wait.
        return best
    for unit in sorted(best.layout.units(_left(best, hopeful)), key=footprint):
        if _left(best, unit):
            _search(best, list(unit))
    return best


def left_behind(mover: Mover) -> list[Skipped]:
    """The guests that are still on draining nodes, each with what holds it."""
    gate, layout, skipped = mover.gate, mover.layout, []
    for unit in layout.units(_remaining(mover)):
        obstacles = gate.obstacles(layout, unit, _terms(mover, unit).waiving(PREFERENCES))
        skipped += [Skipped(guest.sid, _source(mover, unit), obstacles.get(guest.sid, _NO_ORDER)) for guest in unit]
    return skipped


def _remaining(mover: Mover) -> list[Guest]:
    return [guest for node in np.flatnonzero(mover.gate.draining).tolist() for guest in mover.layout.guests_on(node)]


def _left(mover: Mover, guests: Iterable[Guest]) -> list[Guest]:
    return [guest for guest in guests if mover.gate.draining[mover.layout.node_of(guest.sid)]]


def _source(mover: Mover, unit: Unit) -> str:
    return mover.survey.names[mover.layout.node_of(unit[0].sid)]


def _terms(mover: Mover, unit: Unit) -> Terms:
    return Terms(Work.DRAIN, mover.gate.standing.draining[_source(mover, unit)])


def _attempt(start: Mover, units: list[Unit], *, tight: bool) -> Mover:
    """Place the units in this order."""
    mover = start.fork()
    mover.tight = tight
    for unit in units:
        terms, reason = _terms(mover, unit), f"drains {_source(mover, unit)}"
        if steps := mover.rehome(unit, terms):
            mover.commit(steps, reason)
        elif mover.survey.rulebook.rules:
            for part in mover.layout.units(unit):
                if steps := mover.rehome(part, terms.waiving(PREFERENCES)):
                    mover.commit(steps, reason)
    mover.tight = False
    return mover


def _search(mover: Mover, guests: list[Guest]) -> bool:
    """Search for a way to move all of these guests, and commit it if there is one."""
    gate, wanted = mover.gate, {guest.sid: _terms(mover, (guest,)) for guest in guests}
    room = gate.room(mover.layout, max(wanted.values(), key=gate.ceiling))
    if room.sum(where=gate.receiving & (room > 0)) < footprint(tuple(guests)):
        return False
    elsewhere = {name: 0 for name in mover.survey.names if name not in gate.standing.draining}
    goal = Goal(Rule("nodes", tuple(wanted), nodes=elsewhere))
    reason = f"drains {listed(sorted({_source(mover, (guest,)) for guest in guests}))}"
    steps = search(mover, [goal], wanted, min(wanted.values(), key=gate.ceiling))
    if steps:
        mover.commit(steps, reason)
    return bool(steps)
