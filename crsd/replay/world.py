"""The simulated cluster: guests that follow a trace, and migrations that take time and cost resources."""

from bisect import insort
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from crsd.files.scenario import Scenario, trace_ids
from crsd.model.hypervisor import Sample
from crsd.protocol.agent import with_stats
from crsd.scheduler.state.arrays import Floats, Indices

SETUP_S = 5.0
MIGRATION_CORES = 1.0
CPU, MEM, FOOTPRINT = range(3)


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
        """[id] Cores, the guest's own view of its memory, and its footprint."""
        self._online = np.array([node.state != "offline" for node in self._nodes])
        self._size = np.array([(node.maxcpu, node.maxmem) for node in self._nodes], float)[self._online].clip(1e-9)
        self.names = tuple(node.name for node in self._nodes if node.state != "offline")
        """The nodes that `shares` tells of."""
        self._by_name = [self._place[name] for name in sorted(self.names)]
        self._rows = {id: row for row, id in enumerate(trace_ids(scenario.cluster))}
        self._asked: tuple[Sequence[str], Indices] = (), np.zeros(0, np.intp)
        self._migrating: dict[int, int] = {}
        self._row = 0
        self.next_change_s = 0.0
        self._facts = [replace(guest, migrating_to=None) for guest in self._guests]
        """[guest] What is reported of it besides its stats."""
        self._reported = self._facts.copy()
        self._residents = [np.flatnonzero(self._where == node)[:-1].tolist() for node in self._place.values()]
        self._stale = np.ones(len(self._where), bool)
        self._samples: dict[int, Sample] = {}
        self._is_reported = False
        self.advance()

    def advance(self) -> None:
        """Take the trace's rows for `next_change_s`."""
        times = self._trace.times
        end = int(times.searchsorted(self.next_change_s, "right"))
        ids = self._trace.ids[self._row : end]
        stats = self._trace.stats[self._row : end] * self._counts[ids, None]
        np.copyto(stats[:, FOOTPRINT], stats[:, MEM], where=stats[:, FOOTPRINT] == 0)
        self._stats[ids] = stats
        self._stale[ids] = True
        self._is_reported = False
        self._row = end
        self.next_change_s = float(times[end]) if end < len(times) else np.inf

    def start(self, sid: str, target: str, reason: str, now_s: float) -> Transfer:
        """Begin a migration."""
        guest = self._index[sid]
        size = float(self._stats[guest, FOOTPRINT])
        source = self._nodes[self._where[guest]].name
        self._migrating[guest] = self._place[target]
        self._facts[guest] = replace(self._facts[guest], lock="migrate")
        self._touch(guest)
        duration_s = SETUP_S + size / self._scenario.bandwidth
        return Transfer(now_s, sid, source, target, reason, duration_s, round(size), sid in self._scenario.failing)

    def finish(self, transfer: Transfer) -> None:
        """End a migration. A guest that fails stays where it was."""
        guest = self._index[transfer.sid]
        self._touch(guest)
        target = self._migrating.pop(guest)
        if not transfer.fails:
            self._residents[self._where[guest]].remove(guest)
            insort(self._residents[target], guest)
            self._where[guest] = target
        node = self._nodes[self._where[guest]].name
        self._facts[guest] = replace(self._facts[guest], node=node, lock=self._guests[guest].lock)

    def shares(self) -> Floats:
        """[node, resource] The shares of CPU and memory in use, with what migrations cost."""
        shares: Floats = self._use()[self._online] / self._size
        return shares

    def use_by_name(self) -> Floats:
        """[node, resource] The cores and bytes in use, for `names` in their sorted order."""
        return self._use()[self._by_name]

    def use_of(self, ids: Sequence[str]) -> Floats:
        """[resource, id] The cores and bytes that these guests, and nodes without their guests, use."""
        if ids is not self._asked[0]:
            self._asked = ids, np.array([self._rows[id] for id in ids], np.intp)
        return self._stats.take(self._asked[1], 0)[:, [CPU, FOOTPRINT]].T

    def samples(self) -> list[Sample]:
        """What the nodes' agents would report. A node on which nothing changed gives the same object again."""
        if not self._is_reported:
            self._report()
        return list(self._samples.values())

    def _use(self) -> Floats:
        used = np.array([np.bincount(self._where, self._stats[:, column]) for column in (CPU, FOOTPRINT)], float).T
        for guest, target in self._migrating.items():
            used[[self._where[guest], target], 0] += MIGRATION_CORES
            used[target, 1] += self._stats[guest, FOOTPRINT]
        return used

    def _touch(self, guest: int) -> None:
        self._stale[[guest, len(self._guests) + self._where[guest], len(self._guests) + self._migrating[guest]]] = True
        self._is_reported = False

    def _report(self) -> None:
        stale = np.flatnonzero(self._stale[: len(self._guests)])
        stats = self._stats[stale]
        sizes = stats[:, MEM:].round().astype(np.int64).T.tolist()
        for index, cpu, mem, footprint in zip(stale.tolist(), stats[:, CPU].tolist(), *sizes, strict=True):
            self._reported[index] = with_stats(self._facts[index], cpu, mem, footprint)
        used = self._use().tolist()
        for node in sorted({*self._where[self._stale].tolist(), *self._migrating.values()}):
            if self._online[node]:
                self._samples[node] = self._sample(node, *used[node])
        self._stale[:] = False
        self._is_reported = True

    def _sample(self, node: int, cpu: float, mem: float) -> Sample:
        guests = tuple(map(self._reported.__getitem__, self._residents[node]))
        arriving = {
            self._guests[guest].sid: round(self._stats[guest, FOOTPRINT])
            for guest, target in self._migrating.items()
            if target == node
        }
        host = replace(self._nodes[node], cpu=cpu, mem=round(mem), arcsize=0)
        return Sample(host, guests, self._scenario.cluster.rules, arriving=arriving)
