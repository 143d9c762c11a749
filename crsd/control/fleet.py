"""The nodes' latest samples, and the one cluster that they make up."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from crsd.control.timing import SILENT_INTERVALS
from crsd.model.cluster import Cluster, Guest, Node
from crsd.model.hypervisor import Sample
from crsd.protocol.ledger import Flight


@dataclass(slots=True)
class NodeView:
    """What is known of one node. `trouble` makes it unknown at once, without waiting for silence."""

    sample: Sample
    guests: dict[str, Guest]
    sampled_s: float
    fresh_until_s: float
    trouble: str = ""


@dataclass(frozen=True, slots=True)
class Picture:
    """The cluster now, and what its figures alone do not show."""

    cluster: Cluster
    guests: Mapping[str, Guest]
    fresh: frozenset[str]
    frozen: Mapping[str, tuple[str, str]]
    """Guests that two nodes go on reporting as running."""
    disturbed: frozenset[str]
    other_balancer: str


class Fleet:
    """Only fresh figures count: a silent node is offline, and its guests' state is unknown."""

    def __init__(self) -> None:
        self.views: dict[str, NodeView] = {}
        self._own_use: dict[str, tuple[float, int]] = {}
        """For each disturbed node, its use without its guests from before the migration."""
        self._travelled_cpu: dict[str, float] = {}
        self._doubled: dict[tuple[str, str, str], float] = {}
        """For a guest and two nodes that list it as running: when the later of the first two such samples was begun."""
        self._picture: Picture | None = None
        self._inputs: object = None

    def observe(self, sample: Sample, sampled_s: float, interval_s: float) -> None:
        """Take a node's newest sample, which was begun at this time on our own clock."""
        view = self.views.get(sample.node.name)
        until_s = sampled_s + SILENT_INTERVALS * interval_s
        if view and view.sample is sample:
            view.sampled_s, view.fresh_until_s, view.trouble = sampled_s, until_s, sample.obstacle
            return
        guests = {guest.sid: self._with_cpu(guest, view) for guest in sample.guests}
        self.views[sample.node.name] = NodeView(sample, guests, sampled_s, until_s, sample.obstacle)
        self._picture = None

    def _with_cpu(self, guest: Guest, view: NodeView | None) -> Guest:
        if guest.cpu is not None:
            return guest
        before = view.guests.get(guest.sid) if view else None
        return replace(guest, cpu=before.cpu if before else self._travelled_cpu.get(guest.sid, 0.0))

    def doubt(self, node: str, trouble: str) -> None:
        """A node's agent lives, but cannot see its hypervisor."""
        if node in self.views:
            self.views[node].trouble = trouble

    def forget(self, node: str) -> None:
        self.views.pop(node, None)
        self._picture = None

    def is_fresh(self, node: str, now_s: float) -> bool:
        view = self.views.get(node)
        return view is not None and now_s < view.fresh_until_s and not view.trouble

    def sightings(self, sid: str, now_s: float) -> list[Guest]:
        """A guest, as each fresh node that lists it reports it."""
        listing = (name for name, view in self.views.items() if sid in view.guests)
        return [self.views[name].guests[sid] for name in listing if self.is_fresh(name, now_s)]

    def run_of(self, node: str, sid: str) -> str:
        """The mark that changes when a guest is restarted; empty if the driver cannot tell."""
        view = self.views.get(node)
        guest = view.guests.get(sid) if view else None
        if view is None or guest is None:
            return ""
        return "stopped" if guest.state == "stopped" else view.sample.runs.get(sid, "")

    def expect(self, flights: Iterable[Flight]) -> None:
        """Keep the figures of these migrations' nodes as they are now, unless they are kept already."""
        for flight in flights:
            for name in (flight.move.source, flight.move.target):
                if name in self.views and name not in self._own_use:
                    self._own_use[name] = _own_use(self.views[name])

    def picture(self, now_s: float, flights: Mapping[str, Flight], stalled: frozenset[str]) -> Picture:
        """The cluster, with each guest in flight on its source and on its way. The same object while nothing changes.

        The nodes of a `stalled` flight go back to their live figures, so that they are still served.
        """
        fresh = frozenset(name for name, view in self.views.items() if now_s < view.fresh_until_s and not view.trouble)
        inputs = (fresh, tuple(flights), stalled, self._frozen() if self._doubled else None)
        if self._picture is None or inputs != self._inputs:
            self._inputs, self._picture = inputs, self._compose(fresh, flights, stalled)
        return self._picture

    def _compose(self, fresh: frozenset[str], flights: Mapping[str, Flight], stalled: frozenset[str]) -> Picture:
        moves = [flight.move for flight in flights.values() if flight.id not in stalled]
        disturbed = frozenset(name for move in moves for name in (move.source, move.target))
        self._own_use = {name: use for name, use in self._own_use.items() if name in disturbed}
        flying = {flight.move.sid: self._on_its_way(flight, fresh) for flight in flights.values()}
        self._travelled_cpu = {sid: guest.cpu_used for sid, guest in flying.items()}
        guests, frozen = self._locate(fresh, flying), self._frozen()
        for sid in {sid for sid, _, _ in self._doubled} - frozen.keys():
            guests[sid] = replace(guests[sid], lock="migrate")
        involved = {name for flight in flights.values() for name in (flight.move.source, flight.move.target)}
        nodes = tuple(
            self._node(name, name in fresh, flying if name in involved else {})
            for name in sorted(self.views.keys() | involved)
        )
        samples = [self.views[name].sample for name in sorted(self.views)]
        # A silent node's rules still bind its guests' partners, unless a fresh node has newer word of the same rule.
        current = {rule.name for sample in samples if sample.node.name in fresh for rule in sample.rules}
        rules = dict.fromkeys(
            rule
            for sample in samples
            for rule in sample.rules
            if sample.node.name in fresh or not rule.name or rule.name not in current
        )
        rivals = (sample.other_balancer for sample in samples if sample.node.name in fresh)
        cluster = Cluster(nodes, tuple(guests.values()), tuple(rules))
        return Picture(cluster, guests, fresh, frozen, disturbed, next(filter(None, rivals), ""))

    def _on_its_way(self, flight: Flight, fresh: frozenset[str]) -> Guest:
        move = flight.move
        listed = (
            view.guests[move.sid] for name, view in self.views.items() if move.sid in view.guests and name in fresh
        )
        running = {guest.node: guest for guest in listed if guest.state == "running"}
        # If its source has died, a failover manager may have started it on a third node, where its rules now bind.
        if running and running.keys().isdisjoint((move.source, move.target)):
            return replace(running[min(running)], migrating_to=move.target)
        # It stays `running` even if its source falls silent: the target must go on counting it.
        return replace(flight.guest, node=move.source, migrating_to=move.target)

    def _frozen(self) -> dict[str, tuple[str, str]]:
        """Two samples taken either side of someone's migration also list a guest twice, but the next two do not."""
        return {
            sid: (first, second)
            for (sid, first, second), since_s in self._doubled.items()
            if all(name in self.views and self.views[name].sampled_s > since_s for name in (first, second))
        }

    def _locate(self, fresh: frozenset[str], flying: Mapping[str, Guest]) -> dict[str, Guest]:
        """Each guest once. A fresh node's word beats a silent one's, and a running copy beats a stopped one."""
        guests, earlier, self._doubled = dict(flying), self._doubled, {}
        for name in sorted(fresh):
            listed = self.views[name].guests
            rivals = {sid: guests[sid] for sid in listed.keys() & guests.keys()}
            guests.update(listed)
            for sid, first in sorted(rivals.items()):
                if sid not in flying and first.state == listed[sid].state == "running":
                    key, since_s = (sid, first.node, name), max(self.views[n].sampled_s for n in (first.node, name))
                    self._doubled[key] = earlier.get(key, since_s)
                if sid in flying or first.state == "running" or listed[sid].state != "running":
                    guests[sid] = first
        for name in sorted(self.views.keys() - fresh):
            for sid, guest in self.views[name].guests.items():
                if sid not in guests:
                    guests[sid] = replace(guest, state="unknown")
        return guests

    def _node(self, name: str, fresh: bool, flying: Mapping[str, Guest]) -> Node:
        view = self.views.get(name)
        if view is None:
            return Node(name, state="offline")
        node = view.sample.node
        if not fresh:
            return replace(node, state="offline", cpu=None, mem=None, arcsize=0)
        if not flying:
            return node
        own_cpu, own_mem = self._own_use.get(name) or _own_use(view)
        guests = [guest for sid, guest in view.guests.items() if sid not in flying]
        guests += [guest for guest in flying.values() if guest.node == name]
        cpu = own_cpu + math.fsum(guest.cpu_used for guest in guests)
        mem = own_mem + sum(guest.footprint for guest in guests)
        return replace(node, cpu=max(cpu, 0.0), mem=max(mem, 0) + node.arcsize)


def _own_use(view: NodeView) -> tuple[float, int]:
    """A node's use without its guests, its ZFS cache and what is arriving. Shared pages can make it negative."""
    node, guests = view.sample.node, view.guests.values()
    cpu = 0.0 if node.cpu is None else node.cpu - math.fsum(guest.cpu_used for guest in guests)
    if node.mem is None:
        return cpu, -node.arcsize
    return cpu, node.mem - node.arcsize - sum(guest.footprint for guest in guests) - sum(view.sample.arriving.values())
