"""What each node offers a guest, and what the cluster's configuration adds: storage, SDN, backup jobs and pools."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

from crsd.drivers.proxmox.api import Api, ApiError, ReadApi, optional_rows
from crsd.drivers.proxmox.inventory.backups import BackupJob, jobs_from
from crsd.drivers.proxmox.inventory.cpu import VISIBLE, VirtualCpu, custom_models
from crsd.drivers.proxmox.inventory.networks import Bridge, Vnet, bridges_from, vnets_from
from crsd.drivers.proxmox.inventory.volumes import PveStorage
from crsd.drivers.proxmox.privileges import FOR_POOLS, missing_privileges
from crsd.drivers.proxmox.stats.entries import size
from crsd.drivers.proxmox.values import Row, flag, node_name, number, rows, shared, table, text
from crsd.model.cluster import Node
from crsd.model.words.units import GIB


@dataclass(frozen=True, slots=True)
class PveNode:
    vendor: str
    model: str
    arch: str
    flags: frozenset[str]
    """Those that a guest can see."""
    threads: int
    sockets: int
    bridges: Mapping[str, Bridge]
    version: str
    machines: frozenset[str] = frozenset()
    """The machine versions that its QEMU knows; none if they could not be read."""

    @property
    def release(self) -> int:
        """The major version of Proxmox VE."""
        return int(number(self.version.partition(".")[0]) or 0)


@dataclass(frozen=True, slots=True)
class Inventory:
    """A node that is missing from `hosts` could not be asked."""

    hosts: Mapping[str, PveNode] = field(default_factory=dict)
    storages: Mapping[str, PveStorage] = field(default_factory=dict)
    replicas: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """By vmid: the nodes that its disks are replicated to."""
    vnets: Mapping[str, Vnet] = field(default_factory=dict)
    backups: tuple[BackupJob, ...] | None = None
    """None if they could not be read."""
    cpu_models: Mapping[str, VirtualCpu] = field(default_factory=dict)
    pools: Mapping[int, str] | None = None
    """By vmid, for the guests that are in one. None if they cannot be seen."""

    @property
    def machines_differ(self) -> bool:
        """Whether a machine version can stand in the way of a move, so that it is worth asking each VM for its own."""
        known = {host.machines for host in self.hosts.values()}
        versions = {host.version for host in self.hosts.values()}
        return len(known - {frozenset()}) > 1 or (frozenset() in known and len(versions) > 1)

    def pool_of(self, vmid: str) -> str | None:
        """A guest's pool, which may be none; None if that cannot be seen."""
        return None if self.pools is None else self.pools.get(int(vmid), "")

    def describe(self, node: Node) -> Node:
        """The node with what it offers."""
        if (host := self.hosts.get(node.name)) is None:
            return replace(node, unseen=("pool",) if self.pools is None else ())
        active = {f"storage:{name}": storage for name, storage in self.storages.items() if node.name in storage.free}
        # The API has no count of NUMA nodes, but each socket is at least one.
        offers = [f"arch:{host.arch}", f"threads:{host.threads}", f"numa-nodes:{host.sockets}", *active]
        offers += (f"network:{name}" for name in host.bridges)
        hidden = {"machine": not host.machines, "network": not host.bridges, "pool": self.pools is None}
        return replace(
            node,
            cpu_vendor=host.vendor,
            offers=_offers(frozenset(offers), host.flags, host.machines),
            unseen=("device", "file", *(kind for kind in hidden if hidden[kind])),
            # In whole GiB, so that the node's facts do not change with every write.
            free={
                text(label): max(0, storage.free[node.name]) // GIB * GIB
                for label, storage in active.items()
                if not storage.shared
            },
        )


@lru_cache(maxsize=32)
def _offers(labels: frozenset[str], flags: frozenset[str], machines: frozenset[str]) -> tuple[str, ...]:
    every = (*labels, *(f"cpu-flag:{name}" for name in flags), *(f"machine:{name}" for name in machines))
    return tuple(sorted(sys.intern(text(label)) for label in every))


def machine_name(written: object) -> str:
    """A machine version as Proxmox lists it."""
    return text(written).removesuffix(".pxe").removesuffix("+pve0")


def read_host(api: ReadApi, node: str) -> PveNode:
    """Ask a node for its CPU, its machine versions and its bridges, SDN networks included."""
    status = table(api.get(f"/nodes/{node}/status"))
    host = host_from(status, rows(api.get(f"/nodes/{node}/network", type="any_bridge")))
    machines = optional_rows(api, f"/nodes/{node}/capabilities/qemu/machines") or ()
    return replace(host, machines=shared(frozenset(machine_name(row.get("id")) for row in machines)))


def host_from(status: Row, interfaces: list[Row]) -> PveNode:
    """A host from its status and its list of interfaces."""
    cpu = table(status.get("cpuinfo"))
    flags = frozenset(str(cpu.get("flags") or "").split())
    # Older releases name no vendor, but the virtualisation extension gives it away.
    vendor = text(cpu.get("vendor")) or ("AuthenticAMD" if "svm" in flags else "GenuineIntel" if "vmx" in flags else "")
    return PveNode(
        vendor,
        model=text(cpu.get("model")),
        # Every x86 processor has this flag, and Proxmox VE runs on only one other kind.
        arch="x86_64" if "lm" in flags else "aarch64",
        flags=shared(flags & VISIBLE),
        threads=int(number(cpu.get("cpus")) or 0),
        sockets=int(number(cpu.get("sockets")) or 1),
        bridges={sys.intern(name): shared(bridge) for name, bridge in bridges_from(interfaces).items()},
        version=text(status.get("pveversion")).removeprefix("pve-manager/").partition("/")[0],
    )


def storages_from(resources: object) -> dict[str, PveStorage]:
    """The storages in a reply of /cluster/resources."""
    found: dict[str, list[Row]] = {}
    for row in rows(resources):
        if row.get("type") == "storage":
            found.setdefault(text(row.get("storage")), []).append(row)
    return {
        name: PveStorage(
            shared=all(flag(row.get("shared")) for row in listed),
            type=text(listed[0].get("plugintype")),
            free={
                node_name(row.get("node")): (size(row.get("maxdisk")) or 0) - (size(row.get("disk")) or 0)
                for row in listed
                if row.get("status") == "available"
            },
        )
        for name, listed in found.items()
    }


def pools_from(resources: object) -> dict[int, str]:
    """By vmid, the pools in a reply of /cluster/resources."""
    return dict(filter(None, map(_membership, rows(resources))))


def _membership(row: Row) -> tuple[int, str] | None:
    vmid = number(row.get("vmid"))
    pool = text(row.get("pool"))
    return (int(vmid), sys.intern(pool)) if vmid and pool else None


def read_pools(api: Api) -> dict[int, str] | None:
    """Ask for the guests' pools. Without Pool.Audit, Proxmox would answer as if there were none."""
    pools: dict[int, str] = {}

    def note(row: Row) -> None:
        pools.update(filter(None, [_membership(row)]))

    try:
        if missing_privileges(api, FOR_POOLS):
            return None
        if api.get("/pools"):
            api.scan("/cluster/resources", note, type="vm")
    except ApiError as error:
        if not error.concerns_one_guest:
            raise
        return None
    return pools


def read_replicas(api: ReadApi) -> dict[str, frozenset[str]]:
    """Ask for the replication jobs."""
    targets: dict[str, frozenset[str]] = {}
    for job in rows(api.get("/cluster/replication")):
        if not job.get("remove_job"):
            vmid = text(job.get("guest")) or text(job.get("id")).partition("-")[0]
            targets[vmid] = shared(targets.get(vmid, frozenset()) | {node_name(job.get("target"))})
    return targets


def complete_inventory(api: ReadApi, known: Inventory) -> Inventory:
    """Ask for what the cluster's configuration adds to hosts, storages and pools."""
    vnets = {}
    if any(bridge.is_vnet for host in known.hosts.values() for bridge in host.bridges.values()):
        vnets = vnets_from(*(optional_rows(api, f"/cluster/sdn/{name}") or [] for name in ("vnets", "zones")))
    # Version 8 has no request for the definitions of custom CPU models.
    has_models = any(host.release >= 9 for host in known.hosts.values())
    models = optional_rows(api, "/cluster/qemu/custom-cpu-models") if has_models else None
    jobs = optional_rows(api, "/cluster/backup")
    return replace(
        known,
        replicas=read_replicas(api),
        vnets=vnets,
        backups=None if jobs is None else jobs_from(jobs),
        cpu_models=custom_models(models or []),
    )


def read_inventory(api: Api, *nodes: str) -> Inventory:
    """Ask for these nodes' hosts, and for all else."""
    storages = storages_from(api.get("/cluster/resources", type="storage"))
    hosts = {node: read_host(api, node) for node in nodes}
    return complete_inventory(api, Inventory(hosts, storages, pools=read_pools(api)))
