"""The last resort of drains and repairs: trying every order of moves among a few guests and nodes.

It finds what no rule of thumb does: a swap by way of a third node, room that must itself be made room for, the one
packing that fits. A small cluster is searched whole. In a large one the search covers the nodes that come closest.
The search keeps its own small model for speed, so each result is walked through the gate before it is returned.
"""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from crsd.model.cluster import Rule
from crsd.scheduler.mover import Mover, Step, moves_in
from crsd.scheduler.rules.book import faults
from crsd.scheduler.survey import Unit, footprint
from crsd.scheduler.terms import CROWDING, PREFERENCES, Kind, Kinds, Terms

MOST_WANTED = 12
"""The search is not tried for more guests than these."""
_MOST_PIECES = 16
_MOST_TARGETS = 5
_MOST_MOVES = 99
_DETOUR = 2
"""The further moves that keeping all preferences is worth."""
_MOST_STATES = 10_000
"""8 guests on 4 nodes have 7,459 arrangements within 4 moves, so that search is complete."""
_FEWER_STATES = 2_500
"""For larger puzzles, which no affordable number would exhaust."""
_SETUP_STATES = 200
"""What it costs to set a puzzle up, in the time that arrangements take."""

_State = tuple[int, ...]


class Goal(NamedTuple):
    """A rule to satisfy, but for so many faults. A drain is a nodes rule that leaves out the nodes being drained."""

    rule: Rule
    tolerated: int = 0


@dataclass(slots=True)
class _Piece:
    """A unit as the search sees it. Pieces of one bundle that meet go on together."""

    unit: Unit
    terms: Terms
    start: int
    size: int
    room: dict[int, float]
    """For each node that it could ever go to: the bytes free there at the start."""
    confined: list[set[int]]
    """Its strict nodes rules: once inside one, it stays inside."""
    rivals: list[int]
    mates: list[int]


def search(mover: Mover, goals: Sequence[Goal], wanted: Mapping[str, Terms], aside: Terms) -> list[Step] | None:
    """The shortest sequence found that meets all goals, keeping preferences if any does.

    `wanted` are the guests that the goals are about; all others move on the terms `aside`.
    """
    if not 0 < len(wanted) <= MOST_WANTED or mover.effort.states <= 0:
        return None
    nodes = _neighbourhood(mover, wanted, aside)
    yielding = _Puzzle(mover, nodes, wanted, aside, PREFERENCES)
    steps = yielding.solve(goals, _MOST_MOVES)
    if steps and any(guest.sid in mover.survey.rulebook.of for step in steps for guest in step.unit):
        kept = _Puzzle(mover, nodes, wanted, aside, frozenset({Kind.BROKEN}))
        return kept.solve(goals, moves_in(steps) + _DETOUR) or steps
    return steps


def _neighbourhood(mover: Mover, wanted: Mapping[str, Terms], aside: Terms) -> list[int]:
    """The nodes that the wanted guests are on, the roomiest that each could go to, and the roomiest of all."""
    gate, layout = mover.gate, mover.layout
    by_room = np.argsort(-gate.room(layout, aside), kind="stable")
    choices = [
        by_room[mover.possible(layout.unit(sid), terms.waiving(PREFERENCES))[by_room]][:2].tolist()
        for sid, terms in wanted.items()
    ]
    ranked = [own[rank] for rank in range(2) for own in choices if rank < len(own)]
    ranked += by_room[gate.receiving[by_room]][:_MOST_TARGETS].tolist()
    return sorted({*list(dict.fromkeys(ranked))[:_MOST_TARGETS], *map(layout.node_of, wanted)})


class _Puzzle:
    """Some pieces on some nodes, with all other guests held in place."""

    def __init__(self, mover: Mover, nodes: list[int], wanted: Mapping[str, Terms], aside: Terms, waived: Kinds):
        self._mover, self._nodes, self._soft = mover, nodes, Kind.SOFT not in waived
        layout, rulebook = mover.layout, mover.survey.rulebook
        partners = {sid for own in wanted for rule in rulebook.of.get(own, ()) for sid in rule.guests}
        movable = []
        for unit in layout.units((guest for node in nodes for guest in layout.guests_on(node)), soft=self._soft):
            sids = [guest.sid for guest in unit]
            own = next((wanted[sid] for sid in sids if sid in wanted), None)
            terms = (own or replace(aside, makes_room=True)).waiving(waived)
            matters = own or footprint(unit) or any(sid in rulebook.of for sid in sids)
            if matters and not mover.gate.mobility(layout, unit, terms):
                movable.append(((not own, partners.isdisjoint(sids), footprint(unit)), unit, terms))
        chosen = _sample(sorted(movable, key=lambda entry: entry[0]))
        self._place = {guest.sid: place for place, (unit, _) in enumerate(chosen) for guest in unit}
        self._pieces = [self._piece(unit, terms) for unit, terms in chosen]

    def _piece(self, unit: Unit, terms: Terms) -> _Piece:
        gate, layout, survey = self._mover.gate, self._mover.layout, self._mover.survey
        nodes = set(self._nodes)
        for barrier in gate.barriers(layout, unit, terms.waiving(CROWDING)):
            nodes = {node for node in nodes if not barrier.closed[node]}
        confined, rivals = [], set()
        for rule in (rule for guest in unit for rule in survey.rulebook.of.get(guest.sid, ())):
            if rule.type == "nodes" and rule.strict:
                confined.append({node for node in self._nodes if survey.names[node] in rule.nodes})
            elif rule.type == "apart" and (rule.strict or self._soft):
                for sid in rule.guests:
                    if sid in self._place:
                        rivals.add(self._place[sid])
                    else:
                        nodes.difference_update(layout.nodes_of(sid))
        group = (survey.rulebook.companions if self._soft else survey.rulebook.bundles).get(unit[0].sid, ())
        mates = {self._place[unit[0].sid], *(self._place[sid] for sid in group if sid in self._place)}
        # To join a member that is held in place is to be held with it, which the walk through the gate sees to.
        room = gate.room(layout, terms)
        start, free = layout.node_of(unit[0].sid), {node: float(room[node]) for node in sorted(nodes)}
        return _Piece(unit, terms, start, footprint(unit), free, confined, sorted(rivals), sorted(mates))

    def solve(self, goals: Sequence[Goal], most_moves: int) -> list[Step] | None:
        """A* over arrangements. What a goal still lacks is a lower bound on the moves to come."""
        layout, number, effort = self._mover.layout, self._mover.survey.number, self._mover.effort
        measures = [
            (
                rule,
                tolerated,
                [self._place[sid] for sid in rule.guests if sid in self._place],
                [layout.node_of(sid) for sid in rule.guests if sid not in self._place],
                {number[name] for name in rule.nodes},
            )
            for rule, tolerated in goals
        ]

        def lack(state: _State) -> int:
            return max(
                faults(rule, [state[place] for place in places] + fixed, permitted) - tolerated
                for rule, tolerated, places, fixed, permitted in measures
            )

        start = tuple(piece.start for piece in self._pieces)
        reached: dict[_State, tuple[int, _State]] = {start: (0, start)}
        small = len(self._pieces) <= 8 and len(self._nodes) <= 4
        queue, limit = [(lack(start), 0, start)], min(effort.states, _MOST_STATES if small else _FEWER_STATES)
        steps = None
        while queue and not steps:
            bound, negated, state = heapq.heappop(queue)
            if bound <= -negated:
                steps = self._walk(state, reached)
            elif reached[state][0] == -negated and len(reached) < limit:
                for following, moves in self._successors(state):
                    cost = moves - negated
                    if following not in reached or cost < reached[following][0]:
                        reached[following] = cost, state
                        if (total := cost + max(lack(following), 0)) <= most_moves:
                            heapq.heappush(queue, (total, -cost, following))
        effort.states -= _SETUP_STATES + len(reached) * (1 if small else _MOST_STATES // _FEWER_STATES)
        return steps

    def _successors(self, state: _State) -> Iterator[tuple[_State, int]]:
        pieces, added = self._pieces, dict.fromkeys(self._nodes, 0)
        for piece, node in zip(pieces, state, strict=True):
            added[node] += piece.size
            added[piece.start] -= piece.size
        for place, piece in enumerate(pieces):
            source = state[place]
            places = [mate for mate in piece.mates if state[mate] == source]
            if places[0] != place:
                continue
            party = [pieces[mate] for mate in places]
            size, moves = sum(own.size for own in party), sum(len(own.unit) for own in party)
            targets = piece.room.keys() - {source}
            for own in party:
                targets &= own.room.keys()
                targets.difference_update([state[rival] for rival in own.rivals])
                for inside in own.confined:
                    if source in inside:
                        targets &= inside
            for target in targets:
                if not size or size + added[target] <= piece.room[target]:
                    following = list(state)
                    for mate in places:
                        following[mate] = target
                    yield tuple(following), moves

    def _walk(self, end: _State, reached: Mapping[_State, tuple[int, _State]]) -> list[Step] | None:
        """The steps that lead to an arrangement, if the gate admits each in turn."""
        path = [end]
        while reached[path[-1]][0]:
            path.append(reached[path[-1]][1])
        trial, steps = self._mover.fork(), []
        for before, after in zip(path[:0:-1], path[-2::-1], strict=True):
            places = [place for place in range(len(end)) if before[place] != after[place]]
            unit = tuple(sorted((guest for place in places for guest in self._pieces[place].unit), key=lambda g: g.sid))
            step = Step(unit, before[places[0]], after[places[0]], self._pieces[places[0]].terms)
            if trial.gate.refusal(trial.layout, unit, step.target, step.terms.waiving(PREFERENCES)):
                return None
            trial.apply([step])
            steps.append(step)
        return steps


def _sample(ranked: list[tuple[tuple[bool, bool, int], Unit, Terms]]) -> list[tuple[Unit, Terms]]:
    """The wanted units and their partners, and of the bystanders an even choice from small to large."""
    involved = [(unit, terms) for key, unit, terms in ranked if not all(key[:2])][:_MOST_PIECES]
    others = [(unit, terms) for key, unit, terms in ranked if all(key[:2])]
    places = min(_MOST_PIECES - len(involved), len(others))
    return involved + [others[place * len(others) // places] for place in range(places)]
