"""The advice that the leader gave last. Only its moves can be approved, and only while it is fresh."""

import math
from itertools import islice

from crsd.model.moves import AdvisedChain, Move, move_id

FRESH_S = 300.0
MOST_REMEMBERED = 20_000


class LatestAdvice:
    """It lasts for one term. A client asks for advice just before it approves, so a failover loses nothing."""

    def __init__(self) -> None:
        self.chains: tuple[AdvisedChain, ...] = ()
        self.ever: dict[str, Move] = {}
        """By id: the moves of this advice, and of earlier ones."""
        self._given_s = -math.inf

    def remember(self, chains: tuple[AdvisedChain, ...], now_s: float) -> None:
        self.chains = chains
        self._given_s = now_s
        moves = {move_id(move): move for chain in chains for move in chain.moves}
        earlier = ((key, move) for key, move in self.ever.items() if key not in moves)
        self.ever = moves | dict(islice(earlier, MOST_REMEMBERED))

    def fresh(self, now_s: float) -> tuple[AdvisedChain, ...]:
        return self.chains if now_s < self._given_s + FRESH_S else ()
