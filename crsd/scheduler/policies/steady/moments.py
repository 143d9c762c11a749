"""The moments over which the policy takes its expectation: now, the last hour, and the past week."""

import numpy as np

from crsd.scheduler.state.arrays import Reals
from crsd.scheduler.state.history import Moments

WEEK_MOMENTS = 48
NOW_WEIGHT = 0.04
HOUR_WEIGHT = 0.18
WEEK_WEIGHT = 0.69
URGENCY = 2.0
"""While an overload lasts, the present and the last hour count up to so much more: the week did not foresee it."""
FEWEST = 4
"""A part with fewer moments than this counts for less, so that the first stats after a start decide little."""
CPU, MEMORY = 0, 1
MORE_MEMORY = 0.3
"""The part of what a guest once used beyond today's memory that is expected again. Less is never expected, since a
guest seldom gives memory back to its host."""


def moments_of(now: Reals, earlier: Moments) -> tuple[Reals, Reals]:
    """Each id's demand as [id, resource, moment], the present first, and the chance of each moment.

    All stats of one moment are from the same time, so their sums show which guests peak together.
    """
    hour, week, noise = earlier
    now[:, CPU] -= noise
    weights = [NOW_WEIGHT]
    for part, weight in ((hour, HOUR_WEIGHT), (week, WEEK_WEIGHT)):
        weights += [weight / max(len(part), FEWEST)] * len(part)
    demand = np.ascontiguousarray(np.concatenate([now.T[None], hour, week]).transpose())
    memory = now[:, MEMORY, None]
    np.copyto(demand, now[:, :, None], where=np.isnan(demand))
    # In a trace, a guest that uses no memory has ended, and its past with it.
    ended = np.flatnonzero(memory == 0)
    demand[ended] = now[ended, :, None]
    demand[:, MEMORY] = memory + MORE_MEMORY * np.maximum(demand[:, MEMORY] - memory, 0)
    return demand, np.array(weights, np.float32) / sum(weights)


def urgent_chances(chances: Reals, recent: int, lasting: float) -> Reals:
    """The chances once an overload has lasted for this share of the last hour, whose moments come first."""
    weights = chances.copy()
    weights[:recent] *= 1 + URGENCY * lasting
    weights /= weights.sum()
    return weights
