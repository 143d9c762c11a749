"""Emptying nodes.

The first try spreads the guests, largest first. If that leaves one behind or disturbs other guests, they are packed
tightly instead, and after that every order of a few moves is searched. The try that leaves the fewest behind wins.
Only the guests that all this leaves behind may then take a risk, in a second pass. If the safe moves have used up the
room that those need, they go first instead. Last of all comes `doubling`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from crsd.model.cluster import Guest, Rule
from crsd.model.moves import Reason, Refusal, Skipped, Work
from crsd.model.words.text import listed
from crsd.scheduler.constraints.barrier import CROWDING, PREFERENCES
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.constraints.work import WORK_TABLE
from crsd.scheduler.search.draft import Draft
from crsd.scheduler.search.exhaustive import Goal, search_exhaustively
from crsd.scheduler.search.room import find_steps
from crsd.scheduler.search.target import possible_targets
from crsd.scheduler.state.assignment import Unit, arrival_size
from crsd.scheduler.strategies.base import Planning
from crsd.scheduler.strategies.doubling import doubling, is_cornered, steps_doubling_up

_NO_ORDER = Refusal(Reason.NO_TARGET, "no safe order of moves was found")
_RISK_PUT_OFF = Refusal(Reason.MOVES_PER_NODE, "it has no safe move for now, and waits for other migrations to end")
_RISKS = WORK_TABLE[Work.DRAIN].risks


def drain(planning: Planning) -> None:
    """Empty the draining nodes as far as can be."""
    leader_state = planning.draft.gate.leader_state
    if leader_state.draining:
        planning.search(_drain, task=leader_state)
        if leader_state.doubling:
            planning.search(_double_up)


def left_behind(draft: Draft) -> list[Skipped]:
    """The guests that are still on draining nodes, each with what stops it."""
    skipped = []
    under_way = _is_under_way(draft)
    for unit in draft.assignment.units(_remaining(draft)):
        safe = _overrides(draft, unit).waiving(PREFERENCES)
        risky = _overrides(draft, unit, _RISKS).waiving(PREFERENCES)
        obstacles = draft.gate.obstacles(draft.assignment, unit, risky)
        if not obstacles and under_way and _is_at_risk(draft, unit):
            obstacles = {guest.sid: _RISK_PUT_OFF for guest in unit}
        elif obstacles and risky.risks != _RISKS:
            obstacles = _with_way_out(draft, unit, obstacles, replace(risky, risks=_RISKS))
        obstacles = obstacles or draft.gate.obstacles(draft.assignment, unit, safe)
        if obstacles and is_cornered(draft, unit):
            obstacles = _of_cornered(draft, unit, obstacles, safe)
        skipped += [Skipped(guest.sid, _source(draft, unit), obstacles.get(guest.sid, _NO_ORDER)) for guest in unit]
    return skipped


def _with_way_out(draft: Draft, unit: Unit, obstacles: dict[str, Refusal], bolder: Overrides) -> dict[str, Refusal]:
    """The obstacles, and how to get past them if a risk that nobody was warned of is all that stands in the way."""
    if draft.gate.obstacles(draft.assignment, unit, bolder):
        return obstacles
    hint = f"`crsd drain {_source(draft, unit)}` again warns of the risk that is left, and takes it"
    return {sid: replace(refusal, detail=f"{refusal.detail}. {hint}") for sid, refusal in obstacles.items()}


def _of_cornered(draft: Draft, unit: Unit, obstacles: dict[str, Refusal], safe: Overrides) -> dict[str, Refusal]:
    """What stops a unit that may double up, or else the obstacles and whether doubling up would get past them."""
    remaining = draft.gate.obstacles(draft.assignment, unit, doubling(safe))
    if _source(draft, unit) in draft.gate.leader_state.doubling:
        return remaining or obstacles
    if remaining:
        return obstacles
    hint = "With --double-up it joins one of them for the time being"
    return {sid: replace(refusal, detail=f"{refusal.detail}. {hint}") for sid, refusal in obstacles.items()}


def _double_up(start: Draft) -> Draft:
    draft = start.fork()
    for unit in sorted(draft.assignment.units(_remaining(draft)), key=arrival_size, reverse=True):
        source = _source(draft, unit)
        if source not in draft.gate.leader_state.doubling or not is_cornered(draft, unit):
            continue
        if steps := steps_doubling_up(draft, unit, _overrides(draft, unit)):
            draft.commit(steps, f"drains {source}")
    return draft


def _drain(start: Draft) -> Draft:
    safe = _Pass(frozenset())
    risky = _Pass(_RISKS)
    draft = safe.run(start, _remaining(start))
    units = [unit for unit in draft.assignment.units(_remaining(draft)) if _is_at_risk(draft, unit)]
    if _is_under_way(draft):
        # The search for stragglers was left out, so those that may yet find a safe move wait for it.
        units = [unit for unit in units if not safe.is_hopeful(draft, unit)]
    at_risk = [guest for unit in units for guest in unit]
    draft = risky.run(draft, at_risk)
    if not any(risky.is_hopeful(draft, unit) for unit in draft.assignment.units(_left(draft, at_risk))):
        return draft
    risks_first = risky.run(start, at_risk)
    if len(risks_first.chains) == len(start.chains):
        return draft
    risks_first = safe.run(risks_first, _remaining(risks_first))
    return min(draft, risks_first, key=lambda attempt: len(_remaining(attempt)))


def _is_at_risk(draft: Draft, unit: Unit) -> bool:
    """Whether some node is closed to the unit by a risk that its drain may take."""
    risks = _overrides(draft, unit, _RISKS).risks
    return any(tie.risk in risks for tie in draft.gate.ties(draft.assignment, unit))


@dataclass(frozen=True, slots=True)
class _Pass:
    """One try at moving guests off their draining nodes, which may take these risks."""

    risks: frozenset[str]

    def run(self, draft: Draft, guests: list[Guest]) -> Draft:
        assignment = draft.assignment
        hopeful = [guest for unit in assignment.units(guests) if self.is_hopeful(draft, unit) for guest in unit]
        if not hopeful:
            return draft

        def choice(unit: Unit) -> int:
            return int(draft.gate.targets(assignment, unit, self._overrides(draft, unit).waiving(CROWDING)).sum())

        def score(attempt: Draft) -> tuple[int, int]:
            return len(_left(attempt, hopeful)), sum(map(len, attempt.chains))

        # Those with the fewest targets go first, so that others do not take their room.
        units = assignment.units(hopeful, soft=True)
        units.sort(key=lambda unit: (choice(unit), -arrival_size(unit), unit[0].sid))
        ideal = (0, len(hopeful) + sum(map(len, draft.chains)))
        best = self._attempt(draft, units, tight=False)
        if score(best) > ideal:
            best = min(best, self._attempt(draft, units, tight=True), key=score)
        if _left(best, hopeful):
            best = min(best, self._attempt(draft, sorted(units, key=arrival_size), tight=True), key=score)
        if _left(best, hopeful) and self._search(afresh := draft.fork(), hopeful):
            return afresh
        # A drain that is under way will be planned again, so the costly search for stragglers can wait.
        if not _is_under_way(draft):
            for unit in sorted(best.assignment.units(_left(best, hopeful)), key=arrival_size):
                if _left(best, unit):
                    self._search(best, list(unit))
        return best

    def is_hopeful(self, draft: Draft, unit: Unit) -> bool:
        """Whether the unit may leave, and some node could take it once that has room."""
        overrides = self._overrides(draft, unit)
        if not draft.gate.may_leave(draft.assignment, unit, overrides):
            return False
        return bool(possible_targets(draft, unit, overrides.waiving(PREFERENCES)).any())

    def _overrides(self, draft: Draft, unit: Unit) -> Overrides:
        return _overrides(draft, unit, self.risks)

    def _attempt(self, start: Draft, units: list[Unit], *, tight: bool) -> Draft:
        """Place the units in this order."""
        draft = start.fork()
        draft.tight = tight
        for unit in units:
            overrides = self._overrides(draft, unit)
            reason = f"drains {_source(draft, unit)}"
            if steps := find_steps(draft, unit, overrides):
                draft.commit(steps, reason)
            elif draft.index.rulebook.rules:
                for part in draft.assignment.units(unit):
                    if steps := find_steps(draft, part, overrides.waiving(PREFERENCES)):
                        draft.commit(steps, reason)
        draft.tight = False
        return draft

    def _search(self, draft: Draft, guests: list[Guest]) -> bool:
        """Search for a way to move all of these guests, and commit it if there is one."""
        gate = draft.gate
        wanted = {guest.sid: self._overrides(draft, (guest,)) for guest in guests}
        room = gate.room(draft.assignment, max(wanted.values(), key=gate.ceiling))
        if room.sum(where=gate.receiving & (room > 0)) < arrival_size(tuple(guests)):
            return False
        elsewhere = {name: 0 for name in draft.index.names if name not in gate.leader_state.draining}
        goal = Goal(Rule("nodes", tuple(wanted), nodes=elsewhere))
        reason = f"drains {listed(sorted({_source(draft, (guest,)) for guest in guests}))}"
        steps = search_exhaustively(draft, [goal], wanted, min(wanted.values(), key=gate.ceiling))
        if steps:
            draft.commit(steps, reason)
        return bool(steps)


def _is_under_way(draft: Draft) -> bool:
    """Whether this is a leader's round in which guests are on their way off a draining node."""
    index = draft.index
    sources = (index.number[index.guests[sid].node] for sid in draft.assignment.in_transit)
    return draft.present is not None and any(draft.gate.draining[node] for node in sources)


def _remaining(draft: Draft) -> list[Guest]:
    draining = np.flatnonzero(draft.gate.draining).tolist()
    return [guest for node in draining for guest in draft.assignment.guests_on(node)]


def _left(draft: Draft, guests: Iterable[Guest]) -> list[Guest]:
    return [guest for guest in guests if draft.gate.draining[draft.assignment.node_of(guest.sid)]]


def _source(draft: Draft, unit: Unit) -> str:
    return draft.index.names[draft.assignment.node_of(unit[0].sid)]


def _overrides(draft: Draft, unit: Unit, risks: frozenset[str] = frozenset()) -> Overrides:
    return Overrides.of_drain(draft.gate.leader_state, _source(draft, unit), risks)
