"""What a move must gain to be made, in the unit of the cost model."""

from collections.abc import Sequence

import numpy as np

from crsd.model.cluster import Guest
from crsd.model.durations import Habit
from crsd.model.moves import Work
from crsd.model.words.units import GIB
from crsd.scheduler.policies.steady.cost import CostModel
from crsd.scheduler.policies.steady.moments import MEMORY
from crsd.scheduler.state.arrays import Indices, Reals
from crsd.scheduler.state.leader_state import LeaderState

PER_GUEST = 0.1
PER_LARGE_GUEST = np.array([0.008, 0.012], np.float32)
"""A fixed part, and one that grows with the cores that are kept busy and with the memory to be copied."""
OVERLOAD_DISCOUNT = 0.14
BRIEF_OVERLOAD = 3.0
"""Off an overloaded node. An overload that has only just begun may well pass, and costs up to so much more."""
CHAIN_SURCHARGE = 1.5
"""Between its moves a chain burdens some node more than before, and it may be cut short there."""
NOISE_SURCHARGE, MOST_NOISE = 5.0, 0.1
"""Among many moves that do not quite pay, noisy stats always flatter one."""
DOUBT = 0.09
"""Nodes' loads wander, and what evening out makes of that grows with the guest. So the rest of the two nodes must
differ by a part of the guest's own load, or one that dominates its node would follow every ripple."""
FULL_SURCHARGE, MOST_FULL = 30.0, 0.3
"""In a cluster that is too small for its load, moves would chase every peak and remove little."""

FAST_BYTES_PER_S = 0.8e9
SLOW_S = 120.0
"""A migration costs as much again for so many seconds that it takes longer than on a fast link."""
BRIEF_PAUSE_S, LONG_PAUSE_S = 0.5, 1.0
"""Likewise for each long pause by which the guest last stood still for more than a brief one."""
MOST_SURCHARGE = 3.0
"""For the guest's habits, and again for the link. Without it, a guest could never show that it has changed."""

EAGERNESS = {1: (4.0, 0.05), 2: (2.0, 1.0), 3: (1.0, 1.0), 4: (0.5, 1.0), 5: (0.25, 1.0)}
"""A factor on the price, and one on evenness. At 1, evenness serves only to choose among targets."""


class Prices:
    """For one kind of work. A price is a unit's own, times a factor for its route."""

    def __init__(self, cost_model: CostModel, leader_state: LeaderState, work: Work, eagerness: int) -> None:
        self._cost_model = cost_model
        self._factor = EAGERNESS[eagerness][0] * (1 + FULL_SURCHARGE * min(cost_model.full, MOST_FULL))
        self._factor *= 1 + NOISE_SURCHARGE * min(cost_model.noise, MOST_NOISE)
        self.off: Reals = np.ones(len(cost_model.nodes), np.float32)
        """[node] The factor on all that is done for its sake."""
        self._doubt = 0.0 if work is Work.OVERLOAD else DOUBT
        if work is Work.OVERLOAD:
            self.off *= OVERLOAD_DISCOUNT * (1 + BRIEF_OVERLOAD) / (1 + BRIEF_OVERLOAD * cost_model.lasting)

        durations = leader_state.durations
        self._surcharges = {sid: own for sid, habit in durations.habits.items() if (own := _surcharge(habit))}
        for sid, targets in leader_state.failed_targets.items():
            self._surcharges[sid] = self._surcharges.get(sid, 0) + len(targets)
        self._lag_s: Reals | None = None
        """[node] How much longer a GiB takes than on a fast link. None while all are fast."""
        if min([durations.bytes_per_s or np.inf, *durations.speeds.values()]) < FAST_BYTES_PER_S:
            speeds = np.array([durations.speed_of(name) for name in cost_model.nodes], np.float32)
            self._lag_s = (GIB / speeds - GIB / FAST_BYTES_PER_S).clip(0)

    def of(self, units: Sequence[Sequence[Guest]], demand: Reals) -> Reals:
        """Each unit's own price. It rises with a slow last migration, and with each node not reached."""
        guests = np.fromiter(map(len, units), np.float32, len(units))
        sizes = demand[:, :, 0].clip(0) @ (PER_LARGE_GUEST / self._cost_model.large)
        price: Reals = self._factor * (PER_GUEST * guests + sizes)
        if self._doubt:
            price += self._doubt * self._cost_model.leverage(demand)
        if surcharges := self._surcharges:
            price *= [1 + sum([surcharges.get(guest.sid, 0) for guest in unit]) for unit in units]
        return price

    def on_route(self, price: Reals, demand: Reals, sources: Indices | int, targets: Indices | int) -> Reals:
        """These prices for migrations between these nodes. They are never lower."""
        if self._lag_s is None:
            return price
        late_s = demand[..., MEMORY, 0] * np.maximum(self._lag_s[sources], self._lag_s[targets])
        dearer: Reals = price * (1 + np.minimum(late_s / SLOW_S, MOST_SURCHARGE))
        return dearer


def _surcharge(habit: Habit) -> float:
    """In tenths, so that the many guests whose migrations were ordinary have none."""
    surcharge = max(habit.extra_s, 0) / SLOW_S + max(habit.downtime_s - BRIEF_PAUSE_S, 0) / LONG_PAUSE_S
    return round(min(surcharge, MOST_SURCHARGE), 1)
