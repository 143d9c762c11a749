"""Bringing the guests of a `together` rule onto one node, or into one rack."""

from itertools import chain

import numpy as np

from crsd.model.cluster import Rule
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.search.draft import Draft, Step, moves_in
from crsd.scheduler.search.room import find_steps
from crsd.scheduler.search.target import possible_targets, strain
from crsd.scheduler.state.arrays import Flags
from crsd.scheduler.state.assignment import Unit
from crsd.scheduler.strategies.violations import violations, violators

_MEETING_PLACES = 4


def gathering_steps(draft: Draft, rule: Rule, overrides: Overrides, *, soft: bool) -> list[Step] | None:
    """The fewest steps found that gather all guests in one of their domains, or in a third."""
    assignment = draft.assignment
    domains = draft.index.rulebook.domains(rule)
    pieces = violators(assignment, rule, soft=soft)
    best: list[Step] | None = None
    for place in _meeting_places(draft, rule, pieces, overrides) if pieces else ():
        within = domains.around(place)
        coming = [piece for piece in pieces if not within[assignment.node_of(piece[0].sid)]]
        if best is None or sum(map(len, coming)) < moves_in(best):
            steps = _gather(draft.fork(), rule, coming, within, overrides)
            if steps and (best is None or moves_in(steps) < moves_in(best)):
                best = steps
    return best


def _meeting_places(draft: Draft, rule: Rule, pieces: list[Unit], overrides: Overrides) -> list[int]:
    """A few domains that all pieces could reach: those of the costliest to move, and the least strained."""
    assignment = draft.assignment
    domains = draft.index.rulebook.domains(rule)
    possible = np.ones(len(draft.index.names), dtype=bool)
    for piece in pieces:
        own = possible_targets(draft, piece, overrides) & draft.gate.may_leave(assignment, piece, overrides)
        own[assignment.node_of(piece[0].sid)] = True
        possible &= domains.total(own.astype(float)) > 0
        if not possible.any():
            return []
    homes = (domains.of[assignment.node_of(piece[0].sid)] for piece in reversed(pieces))
    hosts = [home for home in dict.fromkeys(homes) if possible[home]]
    by_strain = np.argsort(strain(draft, tuple(chain.from_iterable(pieces))), kind="stable")
    calmest = dict.fromkeys(domains.of[node] for node in by_strain[possible[by_strain]].tolist())
    others = [place for place in calmest if place not in hosts]
    return hosts[:_MEETING_PLACES] + others[:_MEETING_PLACES]


def _gather(draft: Draft, rule: Rule, pieces: list[Unit], within: Flags, overrides: Overrides) -> list[Step] | None:
    steps = []
    for piece in pieces:
        if not (more := find_steps(draft, piece, overrides, within)):
            return None
        draft.apply(more)
        steps += more
    # Making room in a rack may have sent another of the rule's guests out of it.
    return None if violations(draft.assignment, rule) else steps
