"""The nodes' latest samples, and the one cluster that they make up."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from crsd.model.cluster import Cluster, Guest, Node
from crsd.model.hypervisor import Sample
from crsd.model.resources import Use, guests_use, host_use
from crsd.protocol.agent import with_stats
from crsd.protocol.ledger import Migration
from crsd.protocol.timing import SILENT_INTERVALS


@dataclass(slots=True)
class NodeReport:
    """What is known of one node. `error` makes it unknown at once, without waiting for silence."""

    sample: Sample
    guests: dict[str, Guest]
    sampled_s: float
    fresh_until_s: float
    error: str = ""
    driver: str = ""
    stranded: tuple[Guest, ...] = ()


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The cluster now, and what its stats alone do not show."""

    cluster: Cluster
    guests: Mapping[str, Guest]
    fresh: frozenset[str]
    frozen: Mapping[str, tuple[str, str]]
    """Guests that two nodes go on reporting as running."""
    disturbed: frozenset[str]
    other_balancer: str
    stranded: Mapping[str, Guest]
    """The copies of guests that a fresh node reports as stranded."""


class NodeReports:
    """Only fresh stats count: a silent node is offline, and its guests' state is unknown."""

    def __init__(self) -> None:
        self.latest: dict[str, NodeReport] = {}
        self.of_twins: dict[str, set[str]] = {}
        """For each name that two machines may use: the guests that either has reported."""
        self._host_use: dict[str, Use] = {}
        """For each disturbed node, its use without its guests from before the migration."""
        self._migrating_cpu: dict[str, float] = {}
        self._doubled: dict[tuple[str, str, str], float] = {}
        """For a guest and two nodes that list it as running: when the later of the first two such samples was begun."""
        self._snapshot: Snapshot | None = None
        self._inputs: object = None

    def observe(self, sample: Sample, sampled_s: float, interval_s: float, driver: str = "") -> None:
        """Take a node's newest sample, which was begun at this time on our own clock."""
        report = self.latest.get(sample.node.name)
        until_s = sampled_s + SILENT_INTERVALS * interval_s
        if report and report.sample is sample:
            report.sampled_s = sampled_s
            report.fresh_until_s = until_s
            report.error = sample.obstacle
            return
        guests = {guest.sid: self._with_cpu(guest, report) for guest in sample.guests}
        stranded = tuple(guest for guest in sample.guests if guest.stranded)
        self.latest[sample.node.name] = NodeReport(
            sample, guests, sampled_s, until_s, sample.obstacle, driver, stranded
        )
        self._snapshot = None

    def _with_cpu(self, guest: Guest, report: NodeReport | None) -> Guest:
        if guest.cpu is not None:
            return guest
        before = report.guests.get(guest.sid) if report else None
        cpu = before.cpu if before else self._migrating_cpu.get(guest.sid, 0.0)
        return with_stats(guest, cpu, guest.mem, guest.memhost)

    def doubt(self, node: str, error: str) -> None:
        """A node's agent lives, but cannot see its hypervisor."""
        if node in self.latest:
            self.latest[node].error = error

    def forget(self, node: str) -> None:
        self.latest.pop(node, None)
        self.of_twins.pop(node, None)
        self._snapshot = None

    def is_fresh(self, node: str, now_s: float) -> bool:
        report = self.latest.get(node)
        return report is not None and now_s < report.fresh_until_s and not report.error

    def sightings(self, sid: str, now_s: float) -> list[Guest]:
        """A guest, as each fresh node that lists it reports it."""
        listing = (name for name, report in self.latest.items() if sid in report.guests)
        return [self.latest[name].guests[sid] for name in listing if self.is_fresh(name, now_s)]

    def may_run_twice(self, sid: str, now_s: float) -> bool:
        running = {guest.node for guest in self.sightings(sid, now_s) if guest.state == "running"}
        return len(running | {node for node, sids in self.of_twins.items() if sid in sids}) > 1

    def run_of(self, node: str, sid: str) -> str:
        """The mark that changes when a guest is restarted; empty if the driver cannot tell."""
        report = self.latest.get(node)
        guest = report.guests.get(sid) if report else None
        if report is None or guest is None:
            return ""
        return "stopped" if guest.state == "stopped" else report.sample.runs.get(sid, "")

    def expect(self, migrations: Iterable[Migration]) -> None:
        """Keep the stats of these migrations' nodes as they are now, unless they are kept already."""
        for migration in migrations:
            for name in (migration.move.source, migration.move.target):
                if name in self.latest and name not in self._host_use:
                    self._host_use[name] = _host_use(self.latest[name])

    def snapshot(self, now_s: float, migrations: Mapping[str, Migration], stalled: frozenset[str]) -> Snapshot:
        """The cluster, with each migrating guest on its source and on its way. The same object while nothing changes.

        The nodes of a `stalled` migration go back to their live stats, so that they are still served.
        """
        fresh = frozenset(
            name for name, report in self.latest.items() if now_s < report.fresh_until_s and not report.error
        )
        inputs = (fresh, tuple(migrations), stalled, self._frozen() if self._doubled else None)
        if self._snapshot is None or inputs != self._inputs:
            self._inputs = inputs
            self._snapshot = self._compose(fresh, migrations, stalled)
        return self._snapshot

    def _compose(self, fresh: frozenset[str], migrations: Mapping[str, Migration], stalled: frozenset[str]) -> Snapshot:
        moves = [migration.move for migration in migrations.values() if migration.id not in stalled]
        disturbed = frozenset(name for move in moves for name in (move.source, move.target))
        self._host_use = {name: use for name, use in self._host_use.items() if name in disturbed}
        migrating = {migration.move.sid: self._on_its_way(migration, fresh) for migration in migrations.values()}
        self._migrating_cpu = {sid: guest.cpu_used for sid, guest in migrating.items()}
        guests = self._locate(fresh, migrating)
        frozen = self._frozen()
        for sid in {sid for sid, _, _ in self._doubled} - frozen.keys():
            guests[sid] = replace(guests[sid], lock="migrate")
        stranded = {guest.sid: guest for name in sorted(fresh) for guest in self.latest[name].stranded}
        for sid in stranded.keys() - migrating.keys():
            guests[sid] = replace(guests[sid], stranded=stranded[sid].stranded)
        by_others = self._moved_by_others(fresh, guests)
        guests |= by_others
        involved = {
            name for migration in migrations.values() for name in (migration.move.source, migration.move.target)
        }
        nodes = tuple(
            self._node(name, name in fresh, migrating if name in involved else {}, by_others)
            for name in sorted(self.latest.keys() | involved)
        )
        samples = [self.latest[name].sample for name in sorted(self.latest)]
        # A silent node's rules still bind its guests' partners, unless a fresh node has newer word of the same rule.
        told = {(sample.node.name in fresh, id(sample.rules)): sample.rules for sample in samples}
        current = {rule.name for (is_fresh, _), own in told.items() if is_fresh for rule in own}
        rules = dict.fromkeys(
            rule
            for (is_fresh, _), own in told.items()
            for rule in own
            if is_fresh or not rule.name or rule.name not in current
        )
        rivals = (sample.other_balancer for sample in samples if sample.node.name in fresh)
        cluster = Cluster(nodes, tuple(guests.values()), tuple(rules))
        return Snapshot(cluster, guests, fresh, frozen, disturbed, next(filter(None, rivals), ""), stranded)

    def _moved_by_others(self, fresh: frozenset[str], guests: Mapping[str, Guest]) -> dict[str, Guest]:
        """The guests that someone else is moving, each on its way to a target that does not run it yet."""
        moving = {}
        for name in sorted(fresh):
            for sid, target in self.latest[name].sample.leaving.items():
                guest = guests.get(sid)
                if guest and guest.node == name != target and target in fresh and not guest.migrating_to:
                    there = self.latest[target].guests.get(sid)
                    if there is None or there.state != "running":
                        moving[sid] = replace(guest, migrating_to=target)
        return moving

    def _on_its_way(self, migration: Migration, fresh: frozenset[str]) -> Guest:
        move = migration.move
        listed = (
            report.guests[move.sid]
            for name, report in self.latest.items()
            if move.sid in report.guests and name in fresh
        )
        running = {guest.node: guest for guest in listed if guest.state == "running"}
        # If its source has died, a failover manager may have started it on a third node, where its rules now bind.
        if running and running.keys().isdisjoint((move.source, move.target)):
            return replace(running[min(running)], migrating_to=move.target)
        # It stays `running` even if its source falls silent: the target must go on counting it.
        return replace(migration.guest, node=move.source, migrating_to=move.target)

    def _frozen(self) -> dict[str, tuple[str, str]]:
        """Two samples taken either side of someone's migration also list a guest twice, but the next two do not."""
        return {
            sid: (first, second)
            for (sid, first, second), since_s in self._doubled.items()
            if all(name in self.latest and self.latest[name].sampled_s > since_s for name in (first, second))
        }

    def _locate(self, fresh: frozenset[str], migrating: Mapping[str, Guest]) -> dict[str, Guest]:
        """Each guest once. A running copy beats a stopped one, and else a fresh node's word beats a silent one's."""
        guests = dict(migrating)
        earlier = self._doubled
        self._doubled = {}
        for name in sorted(fresh):
            listed = self.latest[name].guests
            rivals = {sid: guests[sid] for sid in listed.keys() & guests.keys()}
            guests.update(listed)
            for sid, first in sorted(rivals.items()):
                if sid not in migrating and first.state == listed[sid].state == "running":
                    key = (sid, first.node, name)
                    since_s = max(self.latest[n].sampled_s for n in (first.node, name))
                    self._doubled[key] = earlier.get(key, since_s)
                if sid in migrating or first.state == "running" or listed[sid].state != "running":
                    guests[sid] = first
        for name in sorted(self.latest.keys() - fresh):
            for sid, guest in self.latest[name].guests.items():
                if sid not in guests or self._hides(guests[sid], guest):
                    guests[sid] = replace(guest, state="unknown")
        return guests

    def _hides(self, found: Guest, silent: Guest) -> bool:
        """Whether a stopped definition would hide a copy that may still run. Proxmox defines a guest in one place."""
        if silent.state != "running" or found.migrating_to:
            return False
        report = self.latest[found.node]
        return report.guests[found.sid].state == "stopped" and report.driver != "proxmox"

    def _node(self, name: str, fresh: bool, migrating: Mapping[str, Guest], by_others: Mapping[str, Guest]) -> Node:
        report = self.latest.get(name)
        if report is None:
            return Node(name, state="offline")
        node = report.sample.node
        if not fresh:
            return replace(node, state="offline", cpu=None, mem=None, arcsize=0, pressure=None)
        if not migrating:
            # A guest on its way is counted whole, so the part of it that has arrived must not count as well.
            arrived = sum(size for sid, size in report.sample.arriving.items() if sid in by_others)
            return replace(node, mem=max(node.mem - arrived, 0)) if arrived and node.mem else node
        host = self._host_use.get(name) or _host_use(report)
        guests = [guest for sid, guest in report.guests.items() if sid not in migrating]
        guests += [guest for guest in migrating.values() if guest.node == name]
        summed = guests_use(guests)
        return replace(node, cpu=max(host.cpu + summed.cpu, 0.0), mem=max(int(host.mem + summed.mem), 0) + node.arcsize)


def _host_use(report: NodeReport) -> Use:
    """A node's use without its guests, and without what has arrived of those on their way to it."""
    node = report.sample.node
    host = host_use(node, report.guests.values())
    return host if node.mem is None else Use(host.cpu, host.mem - sum(report.sample.arriving.values()))
