"""Taking a whole plan further, at a cost that goes with its moves and not with the size of the cluster."""

import numpy as np

from crsd.scheduler.policies.base import PolicyView
from crsd.scheduler.policies.steady.cost import CostModel
from crsd.scheduler.policies.steady.profitable import ProfitableMoves
from crsd.scheduler.state.arrays import Flags, Indices

FEW_GUESTS = 1000
"""Up to here, every step weighs all moves."""
MOST_SOURCES, MOST_UNITS = 32, 96


class Sweep:
    """Follows one view, on which the proposed moves are made.

    A step looks at the most pressed nodes, and at some of their units. A node off which no move pays is then passed
    over, until that is so of all. Only a step that has weighed all moves ends the plan.
    """

    def __init__(self, view: PolicyView, cost_model: CostModel, eagerness: int) -> None:
        self.view = view
        self._cost_model = cost_model
        self._eagerness = eagerness
        self._known = len(view.made)
        self._spent: Flags = np.zeros(len(cost_model.nodes), bool)
        self._seen: list[int] = []
        self._turn = 0

    def step(self) -> ProfitableMoves:
        """Moves that pay after those made so far. There are none only if none pays anywhere."""
        cost_model = self._cost_model
        cost_model.shift(self.view.made[self._known :])
        self._known = len(self.view.made)
        while len(cost_model.row) > FEW_GUESTS:
            self._seen = []
            self._turn += 1
            profitable = ProfitableMoves(self.view, cost_model, self._eagerness, self)
            self._spent[self._seen] = [cost_model.nodes[node] not in profitable.best for node in self._seen]
            if profitable.best:
                return profitable
            if not self._seen:
                break
        profitable = ProfitableMoves(self.view, cost_model, self._eagerness)
        self._spent[:] = [name not in profitable.best for name in cost_model.nodes]
        return profitable

    def narrow(self, sources: Indices, cost_model: CostModel) -> Indices:
        """Some of these nodes. The overloaded are given first, and the others wait while one of those is looked at."""
        if self._seen:
            return sources[:0]
        sources = sources[~self._spent[sources]][:MOST_SOURCES]
        self._seen = sources.tolist()
        return sources

    def sample(self, units: Indices, sources: int) -> Indices:
        """Some of the units on so many nodes; others at each step."""
        stride = len(units) // (sources * MOST_UNITS) + 1
        return units[self._turn % stride :: stride]
