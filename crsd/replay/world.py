"""The simulated cluster: guests that follow a trace, and migrations that take time and cost resources."""

from dataclasses import dataclass, replace

import numpy as np

from crsd.files.scenario import Scenario
from crsd.model.cluster import Guest
from crsd.model.hypervisor import Sample
from crsd.protocol.agent import with_stats
from crsd.scheduler.state.arrays import Floats

SETUP_S = 5.0
MIGRATION_CORES = 1.0


@dataclass(frozen=True, slots=True)
class Transfer:
    """A migration that has started. `time` is in seconds from the start of the scenario."""

    time: float
    sid: str
    source: str
    target: str
    reason: str
    duration: float
    size: int
    fails: bool


class ReplayWorld:
    """Knows the trace up to its own time only, and so cannot tell the balancer what is to come."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario, self._trace = scenario, scenario.trace
        self._nodes = scenario.cluster.nodes
        self._guests = scenario.cluster.guests
        self._place = {node.name: index for index, node in enumerate(self._nodes)}
        self._index = {guest.sid: index for index, guest in enumerate(self._guests)}
        # By trace id: a node's own load is one more guest, which never leaves it.
        self._where = np.array([*(self._place[guest.node] for guest in self._guests), *self._place.values()], np.intp)
        self._counts = np.array([guest.state == "running" for guest in self._guests] + [True] * len(self._nodes))
        self._stats = np.zeros((len(self._where), 3))
        """[id] Cores, footprint, and the guest's own view of its memory."""
        self._used = np.zeros((len(self._nodes), 2))
        self._online = np.array([node.state != "offline" for node in self._nodes])
        self._size = np.array([(node.maxcpu, node.maxmem) for node in self._nodes], float)[self._online].clip(1e-9)
        self.names = tuple(node.name for node in self._nodes if node.state != "offline")
        """The nodes that `shares` tells of."""
        self._migrating: dict[int, int] = {}
        self._row = 0
        self.next_change_s = 0.0
        self._reported = list(self._guests)
        self._stale = np.ones(len(self._where), bool)
        self._samples: dict[int, Sample] = {}
        self._is_reported = False
        self.advance()

    def advance(self) -> None:
        """Take the trace's rows for `next_change_s`."""
        times = self._trace.times
        end = int(times.searchsorted(self.next_change_s, "right"))
        ids = self._trace.ids[self._row : end]
        cpu, mem, memhost = self._trace.stats[self._row : end].T
        ids, first = np.unique(ids, return_index=True)
        stats = np.column_stack([cpu, np.where(memhost > 0, memhost, mem), mem])[first] * self._counts[ids, None]
        np.add.at(self._used, self._where[ids], (stats - self._stats[ids])[:, :2])
        self._stats[ids] = stats
        self._stale[ids] = True
        self._is_reported = False
        self._row = end
        self.next_change_s = float(times[end]) if end < len(times) else np.inf

    def start(self, sid: str, target: str, reason: str, now_s: float) -> Transfer:
        """Begin a migration."""
        guest = self._index[sid]
        size = float(self._stats[guest, 1])
        source = self._nodes[self._where[guest]].name
        self._migrating[guest] = self._place[target]
        self._touch(guest)
        duration_s = SETUP_S + size / self._scenario.bandwidth
        return Transfer(now_s, sid, source, target, reason, duration_s, round(size), sid in self._scenario.failing)

    def finish(self, transfer: Transfer) -> None:
        """End a migration. A guest that fails stays where it was."""
        guest = self._index[transfer.sid]
        self._touch(guest)
        target = self._migrating.pop(guest)
        if not transfer.fails:
            self._used[self._where[guest]] -= self._stats[guest, :2]
            self._used[target] += self._stats[guest, :2]
            self._where[guest] = target

    def shares(self) -> Floats:
        """[node, resource] The shares of CPU and memory in use, with what migrations cost."""
        shares: Floats = self._use()[self._online] / self._size
        return shares

    def samples(self) -> list[Sample]:
        """What the nodes' agents would report. A node on which nothing changed gives the same object again."""
        if not self._is_reported:
            self._report()
        return list(self._samples.values())

    def _use(self) -> Floats:
        used = self._used.clip(0)
        for guest, target in self._migrating.items():
            used[[self._where[guest], target], 0] += MIGRATION_CORES
            used[target, 1] += self._stats[guest, 1]
        return used

    def _touch(self, guest: int) -> None:
        self._stale[[guest, len(self._guests) + self._where[guest], len(self._guests) + self._migrating[guest]]] = True
        self._is_reported = False

    def _report(self) -> None:
        stale = np.flatnonzero(self._stale[: len(self._guests)])
        for index, stats, node in zip(
            stale.tolist(), self._stats[stale].tolist(), self._where[stale].tolist(), strict=True
        ):
            self._reported[index] = _measured(
                self._guests[index], self._nodes[node].name, stats, index in self._migrating
            )
        used = self._use().tolist()
        guests_where = self._where[: len(self._guests)]
        for node in sorted({*self._where[self._stale].tolist(), *self._migrating.values()}):
            if self._online[node]:
                guests = tuple(self._reported[index] for index in np.flatnonzero(guests_where == node).tolist())
                arriving = {
                    self._guests[guest].sid: round(self._stats[guest, 1])
                    for guest, target in self._migrating.items()
                    if target == node
                }
                host = replace(self._nodes[node], cpu=used[node][0], mem=round(used[node][1]), arcsize=0)
                self._samples[node] = Sample(host, guests, self._scenario.cluster.rules, arriving=arriving)
        self._stale[:], self._is_reported = False, True


def _measured(guest: Guest, node: str, stats: list[float], migrating: bool) -> Guest:
    cpu, footprint, mem = stats
    lock = "migrate" if migrating else guest.lock
    if (node, lock, None) != (guest.node, guest.lock, guest.migrating_to):
        guest = replace(guest, node=node, lock=lock, migrating_to=None)
    return with_stats(guest, cpu, round(mem), round(footprint))
