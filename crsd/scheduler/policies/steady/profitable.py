"""The moves that pay in one view, and which of them can be made side by side."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from crsd.model.moves import Work
from crsd.scheduler.policies.base import PolicyView, Proposal
from crsd.scheduler.policies.steady.chains import SwapSearch, with_room_made
from crsd.scheduler.policies.steady.cost import CostModel
from crsd.scheduler.policies.steady.moments import MEMORY
from crsd.scheduler.policies.steady.search import MoveSearch, PricedMove
from crsd.scheduler.state.arrays import Flags, Indices

SECOND_BEST = 0.75
"""While its best target is busy, a node takes another only for this share of the profit. Otherwise it waits."""
SWAP_SOURCES, ROOM_SOURCES = 8, 2
"""Chains cost more to find, so only the most pressed of the overloaded nodes look for one."""
MOST_WAITING = 16
MOST_PRESSED = 8
MOST_IN_TURN = 16
MOST_SOURCES = MOST_WAITING + MOST_PRESSED + MOST_IN_TURN
"""With no more nodes than this, every round looks at all of them."""


class Focus(Protocol):
    """Bounds a search in a large cluster."""

    def narrow(self, sources: Indices, cost_model: CostModel) -> Indices:
        """Some of these nodes, which are given the most pressed first. It is asked for each kind of work."""

    def sample(self, units: Indices, sources: int) -> Indices:
        """Some of the units on so many nodes."""


@dataclass(frozen=True, slots=True)
class RoundFocus:
    """Bounds one of the leader's rounds in a large cluster, for each kind of work.

    It looks at nodes whose hold time is running, at the most pressed, and at the others in turn.
    """

    waiting: Container[str]
    turn: int

    def narrow(self, sources: Indices, cost_model: CostModel) -> Indices:
        if len(sources) <= MOST_SOURCES:
            return sources
        waiting = [node for node in sources.tolist() if cost_model.nodes[node] in self.waiting]
        in_turn = np.roll(np.sort(sources), -self.turn * MOST_IN_TURN)[:MOST_IN_TURN]
        return sources[np.isin(sources, [*waiting[:MOST_WAITING], *sources[:MOST_PRESSED], *in_turn])]

    def sample(self, units: Indices, sources: int) -> Indices:
        """All, since a hold time runs only while a move pays in every round."""
        return units


class ProfitableMoves:
    """For each node that no migration disturbs, the best move off it."""

    def __init__(self, view: PolicyView, cost_model: CostModel, eagerness: int, focus: Focus | None = None) -> None:
        self._cost_model = cost_model
        self._disturbed: Flags = np.array([name in view.leader_state.disturbed for name in cost_model.nodes], bool)
        self._searches: dict[Work, MoveSearch] = {}
        overloaded = cost_model.over.any(axis=1)
        moves = dict[int, PricedMove | None]()
        for work, wanted in ((Work.OVERLOAD, overloaded), (Work.EVENNESS, ~overloaded & (eagerness > 1))):
            if len(cost_model.nodes) > 1 and len(sources := np.flatnonzero(wanted & ~self._disturbed)):
                sources = sources[np.argsort(-cost_model.pressure(sources), kind="stable")]
                sources = focus.narrow(sources, cost_model) if focus else sources
                if not len(sources):
                    continue
                sample = focus.sample if focus else None
                search = self._searches[work] = MoveSearch(view, cost_model, work, sources, eagerness, sample)
                moves |= {node: search.move(node) for node in search.sources()}
                if work is Work.OVERLOAD and len(search.units):
                    self._add_chains(view, search, sources[:SWAP_SOURCES].tolist(), moves)
        ranked = sorted(filter(None, moves.values()), key=lambda f: (f.work is not Work.OVERLOAD, -f.profit, f.sid))
        self.best = {cost_model.nodes[priced.source]: priced for priced in ranked}
        """By source, in the order in which they are to be made."""
        self.urgent = {name for name, priced in self.best.items() if cost_model.out_of_memory[priced.source]}
        """The sources that cannot wait for a hold time."""

    def _add_chains(
        self, view: PolicyView, search: MoveSearch, sources: list[int], moves: dict[int, PricedMove | None]
    ) -> None:
        cost_model = self._cost_model
        swaps = SwapSearch(search, cost_model, self._disturbed)
        for node in sources:
            move = moves.get(node)
            moves[node] = swaps.best(node, move.profit if move else 0.0) or move
        for node in [node for node in sources if cost_model.over[node, MEMORY] and not moves[node]][:ROOM_SOURCES]:
            moves[node] = with_room_made(view, search, cost_model, node)

    def side_by_side(self, sources: Iterable[str]) -> tuple[Proposal, ...]:
        """Moves off these nodes of which no two share a node, so that each pays whatever becomes of the others."""
        busy, proposals = self._disturbed.copy(), []
        for priced in map(self.best.__getitem__, sources):
            if busy[priced.source]:
                continue
            if chosen := self._detour(priced, busy) if busy[priced.nodes].any() else priced:
                busy[chosen.nodes] = True
                proposals.append(self._proposal(chosen))
        return tuple(proposals)

    def _detour(self, priced: PricedMove, busy: Flags) -> PricedMove | None:
        other = self._searches[priced.work].move(priced.source, busy)
        # The migration that holds the better target may take an hour, and an overloaded node cannot wait for that.
        urgent = (
            priced.work is Work.OVERLOAD and self._disturbed[priced.target] and other and other.gain > 2 * other.price
        )
        return other if other and (urgent or other.profit >= SECOND_BEST * priced.profit) else None

    def _proposal(self, priced: PricedMove) -> Proposal:
        names = self._cost_model.nodes
        aside = tuple((sid, names[node]) for sid, node in priced.aside)
        return Proposal(priced.sid, names[priced.target], priced.work, back=priced.back, aside=aside)
