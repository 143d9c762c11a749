"""A guest's needs, blockers and objections. The reports, the check before a migration and snapshots all ask here.

Proxmox checks little of this: it would send a guest to a node without its bridge or its CPU's features, and HA
copies local disks whatever it is asked.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace

from crsd.drivers.proxmox.ha.manager import Ha
from crsd.drivers.proxmox.inventory.backups import UNREAD_JOBS, backup_objections, reach
from crsd.drivers.proxmox.inventory.guests import Needs
from crsd.drivers.proxmox.inventory.hardware import hardware_needs, hardware_objections
from crsd.drivers.proxmox.inventory.networks import network_objections
from crsd.drivers.proxmox.inventory.nodes import Inventory
from crsd.drivers.proxmox.inventory.volumes import TO_SHARED, Volume, copies_snapshots, why_not_copied
from crsd.drivers.proxmox.values import blocker, shared, text, vmid_of
from crsd.model.cluster import Guest, Node, Objection
from crsd.model.needs import demands, objections
from crsd.model.words.text import listed
from crsd.model.words.units import MAX_BYTES
from crsd.settings.schema import AgentSettings

_SILENT = Objection("the target has not answered about its CPU and bridges", "check pveproxy there")


class Mobility:
    """For the guests of one node, at one moment. `neighbours` are their needs, which show the linked clones."""

    def __init__(
        self, inventory: Inventory, ha: Ha, settings: AgentSettings, source: str, neighbours: Iterable[Needs] = ()
    ) -> None:
        self.inventory = inventory
        self._ha = ha
        self._settings = settings
        self._source = source
        self._host = inventory.hosts.get(source)
        self._peers = frozenset(inventory.hosts) - {source}
        self._with_machine = inventory.machines_differ
        self._bases = {volume.base for needs in neighbours for volume in needs.volumes if volume.is_clone}
        self._jobs = {
            job: reach(job, source, inventory.hosts, storage.free if storage else ())
            for job in inventory.backups or ()
            for storage in [inventory.storages.get(job.storage)]
        }
        self._backups_bind = any(source in nodes and not self._peers <= nodes for nodes in self._jobs.values())
        # Most guests are alike, so each of these is worked out once for all of a kind.
        self._nodes: dict[str, Node] = {}
        self._by_hardware: dict[Hashable, tuple[tuple[str, ...], tuple[Objection, ...]]] = {}
        self._closed: dict[Hashable, dict[str, Objection]] = {}

    def node(self, name: str) -> Node:
        """A node with what it offers, but without its size and use."""
        if name not in self._nodes:
            self._nodes[name] = self.inventory.describe(Node(name))
        return self._nodes[name]

    def describe(self, guest: Guest, needs: Needs, online: Collection[str]) -> Guest:
        """The guest with its static facts."""
        needs = replace(needs, cpu=needs.cpu.resolved(self.inventory.cpu_models))
        guest = replace(
            guest,
            maxcpu=0 if needs.unlimited else guest.maxcpu,
            tags=needs.tags,
            lock=needs.lock or ("migrate" if self._ha.is_moving(guest.sid) else ""),
            blockers=guest.blockers + self._blockers(guest, needs),
            cpu_model=needs.cpu.model,
            automation="auto" if self._ha.allows_balancing(guest.sid) else "drain-only",
            pool=self.inventory.pool_of(vmid_of(guest.sid)) or "",
            preallocated=guest.maxmem if needs.hugepages or needs.pins_memory else 0,
        )
        if guest.blockers:
            return guest
        labels, found = self._hardware(guest, needs)
        targets = [node for node in online if node != self._source]
        return replace(
            guest,
            needs=shared((*labels, *sorted(set(map(text, self._storage_needs(needs)))))),
            takes=self._takes(guest, needs) or None,
            objections=shared((*self._cluster_objections(guest, needs, targets), *found)),
        )

    def confine(self, guest: Guest, online: Collection[str]) -> Guest:
        """A described guest with the impossible moves spelt out, for a leader that reads neither needs nor offers."""
        if guest.blockers:
            return guest
        targets = sorted(node for node in online if node != self._source)
        key = (demands(guest), guest.objections, tuple((guest.takes or {}).items()))
        if (closed := self._closed.get(key)) is None:
            closed = self._closed[key] = dict(self._impossible(guest, targets))
        if not closed:
            return guest
        guest = replace(guest, allowed_nodes=shared(tuple(sorted({self._source, *targets} - closed.keys()))))
        if len(closed) < len(targets):
            return guest
        causes = "; ".join(_said_of(node, closed[node]) for node in targets[:3])
        return replace(guest, blockers=(blocker(f"the lack of a suitable node: {causes}", closed[targets[0]].fix),))

    def copies_disks(self, needs: Needs) -> bool:
        """For a guest with no blocker: whether moving it takes disks along."""
        return any(volume.kind == "disk" and not self._is_shared(volume) for volume in needs.volumes)

    def _impossible(self, guest: Guest, targets: list[str]) -> Iterator[tuple[str, Objection]]:
        for target in targets:
            against = objections(guest, self.node(self._source), self.node(target))
            if objection := next((own for own in against if not own.risk), None):
                yield target, objection

    def _blockers(self, guest: Guest, needs: Needs) -> tuple[str, ...]:
        found = [(device, "take it from the guest") for device in needs.devices]
        found += [(device, "take it from the guest, or move the guest stopped") for device in needs.live_devices]
        found += filter(None, (self._volume_blocker(guest, needs, volume) for volume in needs.volumes))
        if self._host is None:
            found.append((f"a CPU and bridges that {self._source} has not answered about", "check pveproxy there"))
        elif not self._host.bridges and any(nic.bridge for nic in needs.nics):
            found.append(("bridges that the token cannot see", "grant it SDN.Audit on /"))
        return (*(blocker(cause, fix) for cause, fix in found), *self._ha.blockers(guest.sid))

    def _volume_blocker(self, guest: Guest, needs: Needs, volume: Volume) -> tuple[str, str] | None:
        storage = self.inventory.storages.get(volume.storage)
        if storage is None:
            cause = f"{volume.drive} on {volume.storage}, a storage that is disabled or hidden"
            return cause, "enable it, or grant the token Datastore.Audit on /"
        if storage.shared or volume.kind == "cloud-init drive":
            return None
        if volume.is_snippet:
            # If the target has no copy, a VM stays where it is, but a container is left stopped.
            return (f"the hook script on the local storage {volume.storage}", TO_SHARED) if guest.is_container else None
        if volume.kind == "ISO image":
            return str(volume), "delete that snapshot" if volume.snapshot else f"eject it, or {TO_SHARED}"
        has_clones = volume.base in self._bases
        return why_not_copied(volume, storage, vmid_of(guest.sid), has_clones=has_clones) or self._copy_blocker(
            guest, needs, volume
        )

    def _copy_blocker(self, guest: Guest, needs: Needs, volume: Volume) -> tuple[str, str] | None:
        local_disks = self._settings.migration.local_disks
        if self._is_replicated(guest, volume):
            allowed = self._settings.proxmox.replicated_disks or local_disks
            return None if allowed else (str(volume), "agent.proxmox.replicated_disks is off: turn it on")
        if not local_disks:
            return str(volume), f"agent.migration.local_disks is off: turn it on, or {TO_SHARED}"
        storage = self.inventory.storages[volume.storage]
        with_snapshots = not guest.migrates_live and copies_snapshots(volume, storage, is_container=guest.is_container)
        return (f"snapshots of {volume}", "delete them") if needs.has_snapshots and not with_snapshots else None

    def _is_shared(self, volume: Volume) -> bool:
        return self.inventory.storages[volume.storage].shared

    def _is_replicated(self, guest: Guest, volume: Volume) -> bool:
        is_zfs = self.inventory.storages[volume.storage].type == "zfspool"
        return is_zfs and volume.replicate and vmid_of(guest.sid) in self.inventory.replicas

    def _storage_needs(self, needs: Needs) -> Iterator[str]:
        for volume in needs.volumes:
            yield f"storage:{volume.storage}"
            if volume.is_snippet and not self._is_shared(volume):
                yield f"file:{volume.storage}:{volume.name}"

    def _takes(self, guest: Guest, needs: Needs) -> dict[str, int]:
        takes: dict[str, int] = {}
        for volume in needs.volumes:
            if volume.size > 0 and not (self._is_shared(volume) or self._is_replicated(guest, volume)):
                label = text(f"storage:{volume.storage}")
                takes[label] = min(takes.get(label, 0) + volume.size, MAX_BYTES)
        return takes

    def _hardware(self, guest: Guest, needs: Needs) -> tuple[tuple[str, ...], tuple[Objection, ...]]:
        """The needs and objections that follow from a guest's virtual hardware, its disks aside."""
        needs = replace(needs, tags=(), volumes=())
        key = (needs, guest.state, guest.is_container)
        if key not in self._by_hardware:
            hosts = self.inventory.hosts
            labels = [*hardware_needs(needs, hosts[self._source], hosts.values(), with_machine=self._with_machine)]
            labels += sorted({f"network:{nic.bridge}" for nic in needs.nics if nic.bridge})
            by_target = {target: self._at_target(guest, needs, target) for target in self._peers}
            self._by_hardware[key] = tuple(map(text, labels)), (*_grouped(by_target), *_anywhere(guest, needs))
        return self._by_hardware[key]

    def _at_target(self, guest: Guest, needs: Needs, name: str) -> Iterator[Objection]:
        source = self.inventory.hosts[self._source]
        target = self.inventory.hosts[name]
        yield from (
            Objection(f"the target {lack}", "set it up there") for node, lack in needs.unfit_nodes if node == name
        )
        yield from hardware_objections(needs, source, target, live=guest.migrates_live)
        for nic in needs.nics if guest.state != "template" else ():
            yield from network_objections(nic, source.bridges, target.bridges, self.inventory.vnets)

    def _cluster_objections(self, guest: Guest, needs: Needs, targets: list[str]) -> Iterator[Objection]:
        vmid = vmid_of(guest.sid)
        if silent := sorted(set(targets) - self._peers):
            yield replace(_SILENT, nodes=tuple(silent))
        yield from _grouped({node: [own] for node, own in self._ha.objections(guest.sid, targets).items()})
        if vmid in self.inventory.replicas and (others := set(targets) - self.inventory.replicas[vmid]):
            cause = "the target is not a target of its replication"
            yield Objection(cause, "add a replication job for it", nodes=tuple(sorted(others)))
        if self.inventory.backups is None:
            yield UNREAD_JOBS
        elif self._backups_bind:
            yield from backup_objections(vmid, self.inventory.pool_of(vmid), self._source, self._peers, self._jobs)


def _anywhere(guest: Guest, needs: Needs) -> Iterator[Objection]:
    if needs.unjudged:
        cause = text(f"crsd cannot tell whether its {listed(needs.unjudged)} would work on another node")
        yield Objection(cause, "take that out of its configuration", "unseen")
    if guest.migrates_live and any(nic.connected and not nic.bridge for nic in needs.nics):
        yield Objection("it is behind QEMU's own NAT, whose connections end with a move", "use a bridge", "network")


def _grouped(by_target: Mapping[str, Iterable[Objection]]) -> Iterator[Objection]:
    """Each objection once, with all the targets that it concerns."""
    nodes: dict[Objection, list[str]] = {}
    for target in sorted(by_target):
        for objection in dict.fromkeys(by_target[target]):
            nodes.setdefault(objection, []).append(target)
    return (replace(objection, nodes=tuple(own)) for objection, own in nodes.items())


def _said_of(node: str, objection: Objection) -> str:
    cause = objection.cause
    return cause.replace("the target", node, 1) if "the target" in cause else f"{node}: {cause}"
