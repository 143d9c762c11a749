"""A node's past load, put together from that of the guests that were on it at each moment."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from crsd.model.series import NODE_PREFIX, Passage, Series
from crsd.scheduler.state.history import History


def node_week(history: History, node: str, present: Iterable[str], passages: Sequence[Passage]) -> Series:
    """`present` are its guests now. A guest that has been deleted counts only if a migration tells where it was."""
    own = history.series(NODE_PREFIX + node)
    times = np.array(own.times)
    load = np.array([own.cpu, own.mem])
    for sid, since, until in _stays(node, present, passages):
        series = history.series(sid)
        _, slots, points = np.intersect1d(times, series.times, assume_unique=True, return_indices=True)
        during = (since <= times[slots]) & (times[slots] < until)
        load[:, slots[during]] += np.array([series.cpu, series.mem])[:, points[during]]
    return Series(own.id, own.times, tuple(load[0].round(3).tolist()), tuple(load[1].round().tolist()))


def _stays(node: str, present: Iterable[str], passages: Sequence[Passage]) -> Iterator[tuple[str, float, float]]:
    """Who was on the node, from when and until when."""
    until = dict.fromkeys(present, np.inf)
    for at, sid, source, target in sorted(passages, reverse=True):
        if target == node and sid in until:
            yield sid, at, until.pop(sid)
        elif source == node:
            until.setdefault(sid, at)
    yield from ((sid, -np.inf, end) for sid, end in until.items())
