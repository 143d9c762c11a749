"""Winning headroom back: a few moves that gather scattered room where a failed node's guests would need it."""

from collections.abc import Iterator

import numpy as np

from crsd.model.moves import Work
from crsd.scheduler.capacity.headroom import Headroom, Leg
from crsd.scheduler.capacity.packing import NOWHERE, Effort, open_beside, pack, taken
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.search.draft import Draft, Step, moves_in
from crsd.scheduler.search.target import direct_step
from crsd.scheduler.state.assignment import Unit, footprint
from crsd.scheduler.strategies.base import Planning

MOST_MOVES = 6
"""In one plan or round."""
MOST_TRIALS = 120
"""Moves that are tried, for all losses together."""
_HOLES, _UNITS = 3, 3
"""The nodes on which room is sought for a guest, and the units of each that are asked to leave."""
_MARGIN = 1.05
"""With less room than this in all, the guests' growth would soon undo the moves."""
_OVERRIDES = Overrides(Work.HEADROOM)


def win_back_headroom(planning: Planning) -> None:
    """Make losses survivable that are not, once overloads are relieved. Room is short on purpose during maintenance."""
    gate = planning.draft.gate
    is_at_ease = not (gate.leader_state.draining or gate.leader_state.restoring)
    if is_at_ease and all(node.state != "maintenance" for node in gate.index.nodes) and planning.exposed():
        planning.follow_policy(only=Work.OVERLOAD)
        planning.search(lambda draft: _win_back(planning.exposed(), draft))


def _win_back(nodes: list[int], draft: Draft) -> Draft:
    search = _Search(Headroom(draft.gate, draft.assignment))
    left = MOST_MOVES
    for node in nodes:
        if steps := search.fewest(draft, node, left):
            draft.commit(steps, f"wins back the room that the guests of {draft.index.names[node]} need if it fails")
            search.start = search.start.after(_legs(steps))
            left -= moves_in(steps)
    return draft


def _legs(steps: list[Step]) -> list[Leg]:
    return [(guest, step.target) for step in steps for guest in step.unit]


class _Search:
    """Each move makes room for the largest guest that has no place. Short chains are tried before longer ones."""

    def __init__(self, start: Headroom) -> None:
        self.start = start
        self._trials = MOST_TRIALS

    def fewest(self, draft: Draft, node: int, most: int) -> list[Step] | None:
        """Moves after which this node's loss is survived, and every other that was."""
        if self.start.survives(node) or self._is_hopeless(node):
            return None
        level: list[tuple[Draft, Headroom, list[Step]]] = [(draft, self.start, [])]
        while level:
            reached = []
            for before, headroom, steps in level:
                for step in self._steps(before, headroom, node, most - moves_in(steps)):
                    after, chain = headroom.after(_legs([step])), [*steps, step]
                    if after.survives(node) and not self.start.objection(_legs(chain), after):
                        return chain
                    trial = before.fork()
                    trial.apply([step])
                    reached.append((_lack(after, node), (trial, after, chain)))
            level = [state for _, state in sorted(reached, key=lambda entry: entry[0])[:2]]
        return None

    def _is_hopeless(self, node: int) -> bool:
        """Moves only shift room about. A guest that leaves the node takes as much of it as it needed."""
        start = self.start
        orphans = start.restarts.orphans(start.assignment, [node])
        return bool(_MARGIN * orphans.size > orphans.rooms(start.rooms).clip(0).sum())

    def _steps(self, draft: Draft, headroom: Headroom, lost: int, most: int) -> Iterator[Step]:
        for hole, lack in _holes(headroom, lost) if most else ():
            for unit in _leaving(draft, hole, lack, most):
                # The overload that such a move could cause later is worse than what it mends, so CPU keeps a margin.
                high = draft.index.node_thresholds
                calm = ~high._replace(cpu=high.near().cpu).overloaded(*draft.shares_with(unit))
                targets = set()
                for is_tight in (True, False) if self._trials > 0 else ():
                    trial = draft.fork()
                    trial.tight = is_tight
                    if (step := direct_step(trial, unit, _OVERRIDES, calm)) and step.target not in targets:
                        targets.add(step.target)
                        self._trials -= 1
                        yield step


def _holes(headroom: Headroom, lost: int) -> list[tuple[int, float]]:
    """The nodes that come closest to taking the largest guest without a place, and the bytes that each lacks."""
    orphans = headroom.restarts.orphans(headroom.assignment, [lost])
    items, rooms = orphans.items(), orphans.rooms(headroom.rooms)
    places = pack(items, rooms, Effort(0)).places
    homeless = [item for item, node in zip(items, places, strict=True) if node == NOWHERE]
    if not homeless:
        return []
    item = max(homeless, key=lambda own: own.size)
    ahead = [
        NOWHERE if own.is_plain and own.size < item.size else node for own, node in zip(items, places, strict=True)
    ]
    lacks = item.size - rooms + taken(items, ahead, len(rooms))
    nodes = np.flatnonzero(open_beside(item, items, places, len(rooms)) & (rooms >= 0))
    return [(node, float(lacks[node])) for node in nodes[lacks[nodes].argsort(kind="stable")][:_HOLES].tolist()]


def _lack(headroom: Headroom, lost: int) -> float:
    """How far the loss is from being survived."""
    return min((lack for _, lack in _holes(headroom, lost)), default=0.0)


def _leaving(draft: Draft, node: int, lack: float, most: int) -> list[Unit]:
    """The node's smallest units that free enough, and the largest that do not."""
    assignment = draft.assignment
    units = [
        unit
        for unit in assignment.units(assignment.guests_on(node), soft=True)
        if footprint(unit) and len(unit) <= most and not any(guest.sid in assignment.moved for guest in unit)
    ]
    movable = sorted((unit for unit in units if draft.gate.may_leave(assignment, unit, _OVERRIDES)), key=footprint)
    roomiest = np.delete(draft.gate.room(assignment, _OVERRIDES), node).max(initial=0)
    movable = [unit for unit in movable if footprint(unit) <= roomiest]
    short = sum(footprint(unit) < lack for unit in movable)
    return movable[short : short + _UNITS - 1] + movable[:short][::-1][: _UNITS - 1]
