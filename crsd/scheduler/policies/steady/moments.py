"""The moments over which the policy takes its expectation: now, the last hour, and the past week."""

import numpy as np

from crsd.scheduler.state.arrays import Reals
from crsd.scheduler.state.history import Moments

WEEK_MOMENTS = 48
NOW_WEIGHT = 0.08
HOUR_WEIGHT = 0.16
WEEK_WEIGHT = 0.76
FEWEST = 4
"""A part with fewer moments than this counts for less, so that the first stats after a start decide little."""
CPU, MEMORY = 0, 1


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
    np.copyto(demand, now[:, :, None], where=np.isnan(demand))
    # A guest seldom gives memory back to its host, so less than today's is not expected, and more only in part.
    memory = now[:, MEMORY, None]
    demand[:, MEMORY] = (np.maximum(demand[:, MEMORY], memory) + memory) / 2
    return demand, np.array(weights, np.float32) / sum(weights)
