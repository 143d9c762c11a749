"""Which losses a cluster survives, and how much room it has left."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import numpy as np

from crsd.model.capacity import CapacityResult, Loss, Unplaced, Usable
from crsd.model.cluster import NODE_SCOPE, Cluster, Guest
from crsd.model.errors import InputError
from crsd.model.words.names import Names
from crsd.model.words.text import count, listed
from crsd.model.words.units import show_size
from crsd.scheduler.capacity.more import more
from crsd.scheduler.capacity.orphans import Orphans, Restarts
from crsd.scheduler.capacity.packing import NOWHERE, Effort, Item, open_beside, pack, taken
from crsd.scheduler.capacity.peak import CpuDemand, Recorded
from crsd.scheduler.constraints.barrier import BarrierKind
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.rules.describe import describe
from crsd.scheduler.rules.domains import Domains
from crsd.scheduler.state.arrays import Flags, Floats
from crsd.scheduler.state.assignment import Assignment
from crsd.scheduler.state.index import ClusterIndex
from crsd.scheduler.state.leader_state import LeaderState
from crsd.settings.schema import Settings

_EFFORT = 2_000_000
"""For all losses together."""


def capacity(
    cluster: Cluster, settings: Settings, maxcpu: float = 1, maxmem: int | None = None, recorded: Recorded | None = None
) -> CapacityResult:
    """With `maxmem`, also how many more guests of this size fit. Running migrations count as done."""
    index = ClusterIndex(cluster, settings)
    if index.rulebook.error:
        raise InputError(index.rulebook.error)
    gate = Gate(index, LeaderState())
    restarts = Restarts(gate)
    assignment = Assignment.at_present(index).settled()
    failures = [(*label, restarts.orphans(assignment, nodes)) for label, nodes in _failures(restarts)]
    demand = CpuDemand(assignment, recorded, {guest.sid for *_, orphans in failures for guest in orphans.tied})
    judge = _Judge(restarts, assignment, demand, _EFFORT // max(len(failures), 1))
    losses = tuple(judge.loss(*failure) for failure in failures)

    of_nodes = [orphans for scope, _, orphans in failures if scope == NODE_SCOPE]
    room = more(restarts, assignment, of_nodes, maxcpu, maxmem) if maxmem else None
    peak_s = demand.peak().at_s
    return CapacityResult(
        survives={loss.name: loss.verdict == "yes" for loss in losses if loss.scope == NODE_SCOPE},
        losses=losses,
        fits=room.fits if room else None,
        fits_without_overload=room.without_overload if room else None,
        fits_with_failover=room.with_failover if room else None,
        fits_with_failover_at_most=room.with_failover_at_most if room else None,
        limited_by=room.limited_by if room else None,
        worst_loss=room.worst_loss if room else None,
        history_s=demand.span_s,
        peak_time=None if peak_s is None else datetime.fromtimestamp(peak_s, UTC).isoformat(timespec="seconds"),
        usable=_usable(gate),
        warnings=Names(index.guests).sentences([*index.rulebook.warnings, *_warnings(index, losses)]),
    )


def _usable(gate: Gate) -> tuple[Usable, ...]:
    """Nodes that are out of service for now count, as they will be back."""
    index = gate.index
    memory = (gate.limits.memory_ceiling * index.maxmem - index.reserve).clip(0)
    cpu = min(index.thresholds.cpu, 1) * index.maxcpu
    return (
        Usable("memory", float(memory.sum()), float(memory.sum() - memory.max(initial=0))),
        Usable("cpu", float(cpu.sum()), float(cpu.sum() - cpu.max(initial=0))),
    )


def _failures(restarts: Restarts) -> Iterator[tuple[tuple[str, str], list[int]]]:
    """The scope, the name and the nodes of all that could fail: each node, and then each rack or room."""
    nodes = restarts.gate.index.nodes
    yield from (((NODE_SCOPE, nodes[node].name), [node]) for node in restarts.mortal)
    for scope in _scopes(restarts.gate.index):
        domains = Domains(scope, nodes)
        members: dict[int, list[int]] = {}
        for node in restarts.mortal:
            if domains.known[node]:
                members.setdefault(domains.of[node], []).append(node)
        yield from (((scope, (nodes[first].domains or {})[scope]), own) for first, own in members.items())


def _scopes(index: ClusterIndex) -> list[str]:
    return sorted({scope for node in index.nodes for scope in node.domains or ()} - {NODE_SCOPE})


def _warnings(index: ClusterIndex, losses: Sequence[Loss]) -> Iterator[str]:
    if unknown := [loss.name for loss in losses if loss.verdict == "unknown"]:
        yield f"it is unknown whether the loss of {listed(unknown)} is survived: the search for a packing gave up"
    for state, effect in (("maintenance", "takes no guest"), ("offline", "counts for nothing, and nor do its guests")):
        if names := [node.name for node in index.nodes if node.state == state]:
            yield f"a node that is {'in maintenance' if state == 'maintenance' else state} {effect}: {listed(names)}"
    for scope in _scopes(index):
        if names := Domains(scope, index.nodes).unknown:
            yield f"a node that names no {scope} is taken to outlast the loss of each: {listed(names)}"
    if local := [sid for sid, guest in index.guests.items() if guest.takes and guest.state == "running"]:
        yield f"room is counted for {count(len(local), 'guest')} whose local disks fail with the node: {listed(local)}"


class _Judge:
    """Packs each loss, and puts into words what is left over."""

    def __init__(self, restarts: Restarts, assignment: Assignment, demand: CpuDemand, effort: int) -> None:
        self._gate = restarts.gate
        self._index = restarts.gate.index
        self._assignment = assignment
        self._rooms = restarts.rooms(assignment)
        self._demand = demand
        self._effort = effort
        self._names = Names(self._index.guests)

    def loss(self, scope: str, name: str, orphans: Orphans) -> Loss:
        index = self._index
        items = orphans.items()
        rooms = orphans.rooms(self._rooms)
        packing = pack(items, rooms, Effort(self._effort))
        left = rooms - taken(items, packing.places, len(rooms))
        homeless = [
            entry
            for item, node in zip(items, packing.places, strict=True)
            if node == NOWHERE
            for entry in self._homeless(item, open_beside(item, items, packing.places, len(left)), left)
        ]
        cores = float(index.maxcpu.sum(where=rooms >= 0))
        wanted = self._demand.peak(orphans).cores
        return Loss(
            scope=scope,
            name=name,
            nodes=tuple(index.names[node] for node in orphans.lost),
            verdict="yes" if packing.fits else "no" if packing.certain else "unknown",
            guests=len(orphans.tied) + sum(guest.state == "running" for item in items for guest in item.guests),
            memory=orphans.size,
            room=int(np.floor(rooms.clip(0)).sum()),
            cpu=wanted / cores if cores else None,
            cores_left=cores - wanted,
            cpu_short=bool(cores and index.thresholds.exceeded(wanted / cores, 0)[0]),
            homeless=tuple(sorted(homeless, key=lambda entry: (-entry.short, entry.sid))),
            tied=tuple(self._entry(guest, self._tie(guest)) for guest in orphans.tied),
        )

    def _homeless(self, item: Item, allowed: Flags, left: Floats) -> list[Unplaced]:
        serving = left >= 0
        cores = max(guest.maxcpu for guest in item.guests)
        short = 0
        if (allowed & serving).any():
            node = int(np.where(allowed, left, -np.inf).argmax())
            short = item.size - int(left[node])
            needs = "it needs" if len(item.guests) == 1 else "its bundle needs"
            best = self._index.names[node]
            reason = f"{needs} {show_size(item.size)}, {show_size(short)} more than is left on {best}"
        elif not serving.any():
            reason = "no other node is in service"
        elif not (serving & (self._index.maxcpu >= cores)).any():
            reason = f"no other node in service has {cores:g} cores"
        else:
            reason = "its needs and rules leave it no node in service"
        return [self._entry(guest, reason, short) for guest in item.guests if guest.state == "running"]

    def _tie(self, guest: Guest) -> str:
        """What leaves a guest no other node."""
        unit = self._assignment.unit(guest.sid)
        if guest.blockers:
            return f"it is tied to its node by {listed(guest.blockers)}"
        if blocked := [mate.sid for mate in unit if mate.blockers]:
            return f"it stays together with {listed(blocked)}"
        elsewhere = np.arange(len(self._rooms)) != self._assignment.node_of(guest.sid)
        causes = [
            barrier.why(int((barrier.closed & elsewhere).argmax())).detail
            for mate in unit
            for barrier in self._gate.compatibility.barriers(mate)
            if barrier.kind is not BarrierKind.LIVE and (barrier.closed & elsewhere).any()
        ]
        rules = dict.fromkeys(
            describe(rule) for mate in unit for rule in self._index.rulebook.of.get(mate.sid, ()) if rule.strict
        )
        return "; ".join([*causes[:1], *([f"it is bound by {listed(rules)}"] if rules else [])])

    def _entry(self, guest: Guest, reason: str, short: int = 0) -> Unplaced:
        node = self._index.names[self._assignment.node_of(guest.sid)]
        return Unplaced(guest.sid, guest.name, node, self._names.sentence(reason), short)
