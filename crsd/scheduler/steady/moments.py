"""The moments over which the policy takes its expectation: now, the last half hour, and the past week."""

import numpy as np

from crsd.scheduler.history import Figures, History

RECENT_S, WEEK_MOMENTS = 1800, 48
NOW_WEIGHT, RECENT_WEIGHT, WEEK_WEIGHT = 0.08, 0.10, 0.82
CPU, MEMORY = 0, 1


def moments_of(ids: list[str], now: Figures, history: History) -> tuple[Figures, Figures]:
    """Each id's demand as [id, resource, moment], the present first, and the chance of each moment.

    All figures of one moment are from the same time, so their sums show which guests peak together.
    """
    recent, week = history.past(ids, RECENT_S, WEEK_MOMENTS)
    parts = ((now.T[None], NOW_WEIGHT), (recent, RECENT_WEIGHT), (week, WEEK_WEIGHT))
    chances = np.concatenate([np.full(len(part), weight / max(len(part), 1), np.float32) for part, weight in parts])
    demand = np.ascontiguousarray(np.concatenate([part for part, _ in parts]).transpose())
    np.copyto(demand, now[:, :, None], where=np.isnan(demand))
    # A guest seldom gives memory back to its host, so less than today's is not expected, and more only in part.
    memory = now[:, MEMORY, None]
    demand[:, MEMORY] = (np.maximum(demand[:, MEMORY], memory) + memory) / 2
    return demand, chances / chances.sum()
