"""What a move must gain to be made, in the unit of the cost model."""

from collections.abc import Sequence

import numpy as np

from crsd.model.cluster import Guest
from crsd.model.moves import Work
from crsd.scheduler.policies.steady.cost import CostModel
from crsd.scheduler.policies.steady.moments import MEMORY
from crsd.scheduler.state.arrays import Reals
from crsd.scheduler.state.leader_state import LeaderState

PER_GUEST, PER_LARGE_GUEST = 0.0875, 0.04
"""A fixed part, and one that grows with the memory to be copied."""
OVERLOAD_DISCOUNT = 0.5
SWAP_SURCHARGE = 1.5
"""Between its two moves, a swap burdens the target with both guests."""
NOISE_SURCHARGE, MOST_NOISE = 5.0, 0.1
"""Among many moves that do not quite pay, noisy stats always flatter one."""
FULL_SURCHARGE = 10.0
"""In a cluster that is too small for its load, moves would chase every peak and remove little."""

EAGERNESS = {1: (4.0, 0.05), 2: (2.0, 1.0), 3: (1.0, 1.0), 4: (0.5, 1.0), 5: (0.25, 1.0)}
"""A factor on the price, and one on evenness. At 1, evenness serves only to choose among targets."""


def prices(
    units: Sequence[Sequence[Guest]],
    demand: Reals,
    work: Work,
    cost_model: CostModel,
    leader_state: LeaderState,
    eagerness: int,
) -> Reals:
    """The price of moving each unit. It rises with each node that the unit has failed to reach."""
    factor = EAGERNESS[eagerness][0] * (1 + FULL_SURCHARGE * cost_model.full)
    factor *= 1 + NOISE_SURCHARGE * min(cost_model.noise, MOST_NOISE)
    factor *= OVERLOAD_DISCOUNT if work is Work.OVERLOAD else 1
    guests = np.fromiter(map(len, units), np.float32, len(units))
    price: Reals = factor * (PER_GUEST * guests + PER_LARGE_GUEST * demand[:, MEMORY, 0] / cost_model.large_gib)
    if failed := leader_state.failed_targets:
        price *= [1 + sum(len(failed.get(guest.sid, ())) for guest in unit) for unit in units]
    return price
