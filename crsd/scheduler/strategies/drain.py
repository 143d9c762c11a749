"""Emptying nodes.

The first try spreads the guests, largest first. If that leaves one behind or disturbs other guests, they are packed
tightly instead, and after that every order of a few moves is searched. The try that leaves the fewest behind wins.
"""

from collections.abc import Iterable

import numpy as np

from crsd.model.cluster import Guest, Rule
from crsd.model.moves import Reason, Refusal, Skipped, Work
from crsd.model.text import listed
from crsd.scheduler.constraints.overrides import CROWDING, PREFERENCES, Overrides
from crsd.scheduler.search.draft import Draft
from crsd.scheduler.search.exhaustive import Goal, search_exhaustively
from crsd.scheduler.search.room import find_steps
from crsd.scheduler.search.target import possible_targets
from crsd.scheduler.state.assignment import Unit, footprint
from crsd.scheduler.strategies.base import Planning

_NO_ORDER = Refusal(Reason.NO_TARGET, "no safe order of moves was found")


def drain(planning: Planning) -> None:
    """Empty the draining nodes as far as can be."""
    leader_state = planning.draft.gate.leader_state
    if leader_state.draining:
        planning.search(_drain, task=leader_state)


def _drain(draft: Draft) -> Draft:
    gate, assignment = draft.gate, draft.assignment
    hopeful = [
        guest
        for unit in assignment.units(_remaining(draft))
        if gate.may_leave(assignment, unit, overrides := _overrides(draft, unit))
        and possible_targets(draft, unit, overrides.waiving(PREFERENCES)).any()
        for guest in unit
    ]
    if not hopeful:
        return draft

    def choice(unit: Unit) -> int:
        return int(gate.targets(assignment, unit, _overrides(draft, unit).waiving(CROWDING)).sum())

    def score(attempt: Draft) -> tuple[int, int]:
        return len(_left(attempt, hopeful)), sum(map(len, attempt.chains))

    # Those with the fewest targets go first, so that others do not take their room.
    units = sorted(assignment.units(hopeful, soft=True), key=lambda unit: (choice(unit), -footprint(unit), unit[0].sid))
    ideal = (0, len(hopeful) + sum(map(len, draft.chains)))
    best = _attempt(draft, units, tight=False)
    if score(best) > ideal:
        best = min(best, _attempt(draft, units, tight=True), key=score)
    if score(best)[0]:
        best = min(best, _attempt(draft, sorted(units, key=footprint), tight=True), key=score)
    if score(best)[0] and _search(afresh := draft.fork(), hopeful):
        return afresh
    if draft.present and any(
        gate.draining[draft.index.number[draft.index.guests[sid].node]] for sid in assignment.in_transit
    ):
        # The drain is under way and will be planned again, so the costly search for stragglers can wait.
        return best
    for unit in sorted(best.assignment.units(_left(best, hopeful)), key=footprint):
        if _left(best, unit):
            _search(best, list(unit))
    return best


def left_behind(draft: Draft) -> list[Skipped]:
    """The guests that are still on draining nodes, each with what stops it."""
    gate = draft.gate
    assignment = draft.assignment
    skipped = []
    for unit in assignment.units(_remaining(draft)):
        obstacles = gate.obstacles(assignment, unit, _overrides(draft, unit).waiving(PREFERENCES))
        skipped += [Skipped(guest.sid, _source(draft, unit), obstacles.get(guest.sid, _NO_ORDER)) for guest in unit]
    return skipped


def _remaining(draft: Draft) -> list[Guest]:
    return [
        guest for node in np.flatnonzero(draft.gate.draining).tolist() for guest in draft.assignment.guests_on(node)
    ]


def _left(draft: Draft, guests: Iterable[Guest]) -> list[Guest]:
    return [guest for guest in guests if draft.gate.draining[draft.assignment.node_of(guest.sid)]]


def _source(draft: Draft, unit: Unit) -> str:
    return draft.index.names[draft.assignment.node_of(unit[0].sid)]


def _overrides(draft: Draft, unit: Unit) -> Overrides:
    return Overrides(Work.DRAIN, draft.gate.leader_state.draining[_source(draft, unit)])


def _attempt(start: Draft, units: list[Unit], *, tight: bool) -> Draft:
    """Place the units in this order."""
    draft = start.fork()
    draft.tight = tight
    for unit in units:
        overrides = _overrides(draft, unit)
        reason = f"drains {_source(draft, unit)}"
        if steps := find_steps(draft, unit, overrides):
            draft.commit(steps, reason)
        elif draft.index.rulebook.rules:
            for part in draft.assignment.units(unit):
                if steps := find_steps(draft, part, overrides.waiving(PREFERENCES)):
                    draft.commit(steps, reason)
    draft.tight = False
    return draft


def _search(draft: Draft, guests: list[Guest]) -> bool:
    """Search for a way to move all of these guests, and commit it if there is one."""
    gate = draft.gate
    wanted = {guest.sid: _overrides(draft, (guest,)) for guest in guests}
    room = gate.room(draft.assignment, max(wanted.values(), key=gate.ceiling))
    if room.sum(where=gate.receiving & (room > 0)) < footprint(tuple(guests)):
        return False
    elsewhere = {name: 0 for name in draft.index.names if name not in gate.leader_state.draining}
    goal = Goal(Rule("nodes", tuple(wanted), nodes=elsewhere))
    reason = f"drains {listed(sorted({_source(draft, (guest,)) for guest in guests}))}"
    steps = search_exhaustively(draft, [goal], wanted, min(wanted.values(), key=gate.ceiling))
    if steps:
        draft.commit(steps, reason)
    return bool(steps)
