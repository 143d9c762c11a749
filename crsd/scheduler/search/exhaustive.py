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
from crsd.scheduler.constraints.affinity import keeps_apart
from crsd.scheduler.constraints.barrier import CROWDING, PREFERENCES, BarrierKind, BarrierKinds
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.rules.domains import Domains
from crsd.scheduler.search.draft import Draft, Step, moves_in
from crsd.scheduler.search.target import possible_targets
from crsd.scheduler.state.assignment import Unit, arrival_size, footprint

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
    """A rule to satisfy, but for so many violations. A drain is a nodes rule without the draining nodes."""

    rule: Rule
    tolerated: int = 0


class _Scoped(NamedTuple):
    """A rule by rack or room, as one of its pieces sees it."""

    is_apart: bool
    domains: Domains
    places: list[int]
    """The pieces of its guests."""
    fixed: list[int]
    """The nodes of its guests that stay in place."""

    def narrow(self, targets: set[int], state: _State, party: list[int]) -> set[int]:
        """Those targets that the rule leaves to pieces that move together."""
        of = self.domains.of
        own = of[state[party[0]]]
        others = {of[state[place]] for place in self.places if place not in party}
        others.update(of[node] for node in self.fixed)
        if self.is_apart:
            return {node for node in targets if of[node] == own or of[node] not in others}
        return {node for node in targets if of[node] == own} if others == {own} else targets


@dataclass(slots=True)
class _Piece:
    """A unit as the search sees it. Pieces of one bundle that meet go on together."""

    unit: Unit
    overrides: Overrides
    start: int
    size: int
    frees: int
    room: dict[int, float]
    """For each node that it could ever go to: the bytes free there at the start."""
    confined: list[set[int]]
    """Its strict nodes rules: once inside one, it stays inside."""
    rivals: list[int]
    mates: list[int]
    scoped: list[_Scoped]


def search_exhaustively(
    draft: Draft, goals: Sequence[Goal], wanted: Mapping[str, Overrides], aside: Overrides
) -> list[Step] | None:
    """The shortest sequence found that meets all goals, keeping preferences if any does.

    `wanted` are the guests that the goals are about; all others move with the overrides `aside`.
    """
    if not 0 < len(wanted) <= MOST_WANTED or draft.budget.states <= 0:
        return None
    nodes = _neighbourhood(draft, wanted, aside)
    yielding = _Puzzle(draft, nodes, wanted, aside, PREFERENCES)
    steps = yielding.solve(goals, _MOST_MOVES)
    if steps and any(guest.sid in draft.index.rulebook.of for step in steps for guest in step.unit):
        kept = _Puzzle(draft, nodes, wanted, aside, frozenset({BarrierKind.BROKEN}))
        return kept.solve(goals, moves_in(steps) + _DETOUR) or steps
    return steps


def _neighbourhood(draft: Draft, wanted: Mapping[str, Overrides], aside: Overrides) -> list[int]:
    """The nodes that the wanted guests are on, the roomiest that each could go to, and the roomiest of all."""
    gate, assignment = draft.gate, draft.assignment
    by_room = np.argsort(-gate.room(assignment, aside), kind="stable")
    choices = [
        by_room[possible_targets(draft, assignment.unit(sid), overrides.waiving(PREFERENCES))[by_room]][:2].tolist()
        for sid, overrides in wanted.items()
    ]
    ranked = [own[rank] for rank in range(2) for own in choices if rank < len(own)]
    ranked += by_room[gate.receiving[by_room]][:_MOST_TARGETS].tolist()
    return sorted({*list(dict.fromkeys(ranked))[:_MOST_TARGETS], *map(assignment.node_of, wanted)})


class _Puzzle:
    """Some pieces on some nodes, with all other guests left in place."""

    def __init__(
        self, draft: Draft, nodes: list[int], wanted: Mapping[str, Overrides], aside: Overrides, waived: BarrierKinds
    ):
        self._draft = draft
        self._nodes = nodes
        self._soft = BarrierKind.SOFT not in waived
        assignment, rulebook = draft.assignment, draft.index.rulebook
        partners = {sid for own in wanted for rule in rulebook.of.get(own, ()) for sid in rule.guests}
        movable = []
        for unit in assignment.units(
            (guest for node in nodes for guest in assignment.guests_on(node)), soft=self._soft
        ):
            sids = [guest.sid for guest in unit]
            own = next((wanted[sid] for sid in sids if sid in wanted), None)
            overrides = (own or replace(aside, makes_room=True)).waiving(waived)
            matters = own or arrival_size(unit) or any(sid in rulebook.of for sid in sids)
            if matters and draft.gate.may_leave(assignment, unit, overrides):
                movable.append(((not own, partners.isdisjoint(sids), arrival_size(unit)), unit, overrides))
        chosen = _sample(sorted(movable, key=lambda entry: entry[0]))
        self._place = {guest.sid: place for place, (unit, _) in enumerate(chosen) for guest in unit}
        self._pieces = [self._piece(unit, overrides) for unit, overrides in chosen]

    def _piece(self, unit: Unit, overrides: Overrides) -> _Piece:
        gate = self._draft.gate
        assignment = self._draft.assignment
        index = self._draft.index
        nodes = set(self._nodes)
        for barrier in gate.barriers(assignment, unit, overrides.waiving(CROWDING)):
            nodes = {node for node in nodes if not barrier.closed[node]}
        confined, scoped, rivals = [], [], set()
        for rule in (rule for guest in unit for rule in index.rulebook.of.get(guest.sid, ())):
            apart = keeps_apart(gate, rule, soft=self._soft)
            domains = index.rulebook.domains(rule)
            if not domains.is_by_node and (apart or (rule.type == "together" and (rule.strict or self._soft))):
                scoped.append(_Scoped(apart, domains, *self._whereabouts(rule)))
            if rule.type == "nodes" and rule.strict:
                confined.append({node for node in self._nodes if index.names[node] in rule.nodes})
            elif apart:
                for sid in rule.guests:
                    if sid in self._place:
                        rivals.add(self._place[sid])
                    else:
                        nodes.difference_update(assignment.nodes_of(sid))
        group = index.rulebook.mates(unit[0].sid, soft=self._soft)
        mates = {self._place[unit[0].sid], *(self._place[sid] for sid in group if sid in self._place)}
        # To join a member that stays in place is to stay with it, which the walk through the gate sees to.
        room = gate.room(assignment, overrides)
        start = assignment.node_of(unit[0].sid)
        free = {node: float(room[node]) for node in sorted(nodes)}
        sizes = arrival_size(unit), footprint(unit)
        return _Piece(unit, overrides, start, *sizes, free, confined, sorted(rivals), sorted(mates), scoped)

    def _whereabouts(self, rule: Rule) -> tuple[list[int], list[int]]:
        """The pieces of a rule's guests, and the nodes of those that stay in place."""
        places = [self._place[sid] for sid in rule.guests if sid in self._place]
        return places, [self._draft.assignment.node_of(sid) for sid in rule.guests if sid not in self._place]

    def solve(self, goals: Sequence[Goal], most_moves: int) -> list[Step] | None:
        """A* over arrangements. What a goal still lacks is a lower bound on the moves to come."""
        index = self._draft.index
        budget = self._draft.budget
        measures = [
            (
                rule,
                tolerated,
                index.rulebook.domains(rule),
                *self._whereabouts(rule),
                {index.number[name] for name in rule.nodes},
            )
            for rule, tolerated in goals
        ]

        def lack(state: _State) -> int:
            return max(
                domains.violations(rule, [state[place] for place in places] + fixed, permitted) - tolerated
                for rule, tolerated, domains, places, fixed, permitted in measures
            )

        start = tuple(piece.start for piece in self._pieces)
        reached: dict[_State, tuple[int, _State]] = {start: (0, start)}
        small = len(self._pieces) <= 8 and len(self._nodes) <= 4
        queue = [(lack(start), 0, start)]
        limit = min(budget.states, _MOST_STATES if small else _FEWER_STATES)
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
        budget.states -= _SETUP_STATES + len(reached) * (1 if small else _MOST_STATES // _FEWER_STATES)
        return steps

    def _successors(self, state: _State) -> Iterator[tuple[_State, int]]:
        pieces = self._pieces
        added = dict.fromkeys(self._nodes, 0)
        for piece, node in zip(pieces, state, strict=True):
            if node != piece.start:
                added[node] += piece.size
                added[piece.start] -= piece.frees
        for place, piece in enumerate(pieces):
            source = state[place]
            places = [mate for mate in piece.mates if state[mate] == source]
            if places[0] != place:
                continue
            party = [pieces[mate] for mate in places]
            size = sum(own.size for own in party)
            moves = sum(len(own.unit) for own in party)
            targets = piece.room.keys() - {source}
            for own in party:
                targets &= own.room.keys()
                targets.difference_update([state[rival] for rival in own.rivals])
                for inside in own.confined:
                    if source in inside:
                        targets &= inside
                for rule in own.scoped:
                    targets = rule.narrow(targets, state, places)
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
        trial, steps = self._draft.fork(), []
        for before, after in zip(path[:0:-1], path[-2::-1], strict=True):
            places = [place for place in range(len(end)) if before[place] != after[place]]
            unit = tuple(sorted((guest for place in places for guest in self._pieces[place].unit), key=lambda g: g.sid))
            step = Step(unit, before[places[0]], after[places[0]], self._pieces[places[0]].overrides)
            if trial.gate.refusal(trial.assignment, unit, step.target, step.overrides.waiving(PREFERENCES)):
                return None
            trial.apply([step])
            steps.append(step)
        return steps


def _sample(ranked: list[tuple[tuple[bool, bool, int], Unit, Overrides]]) -> list[tuple[Unit, Overrides]]:
    """The wanted units and their partners, and of the bystanders an even choice from small to large."""
    involved = [(unit, overrides) for key, unit, overrides in ranked if not all(key[:2])][:_MOST_PIECES]
    others = [(unit, overrides) for key, unit, overrides in ranked if all(key[:2])]
    places = min(_MOST_PIECES - len(involved), len(others))
    return involved + [others[place * len(others) // places] for place in range(places)]
