"""What each node offers a guest: its CPU, its bridges and its storage."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from crsd.drivers.proxmox.api import ReadApi
from crsd.drivers.proxmox.stats.entries import size
from crsd.drivers.proxmox.values import Row, flag, node_name, number, rows, table, text


@dataclass(frozen=True, slots=True)
class PveNode:
    vendor: str
    model: str
    flags: frozenset[str]
    threads: int
    bridges: frozenset[str]
    release: int
    """The major version of Proxmox VE."""


@dataclass(frozen=True, slots=True)
class PveStorage:
    shared: bool
    type: str
    free: Mapping[str, int]
    """Free bytes on each node where it is active. Proxmox itself checks only where it is configured."""


@dataclass(frozen=True, slots=True)
class Inventory:
    """A node that is missing from `hosts` could not be asked."""

    hosts: Mapping[str, PveNode] = field(default_factory=dict)
    storages: Mapping[str, PveStorage] = field(default_factory=dict)
    replicas: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """By vmid: the nodes that its disks are replicated to."""


def read_host(api: ReadApi, node: str) -> PveNode:
    """Ask a node for its CPU and its bridges, SDN networks included."""
    status = api.get(f"/nodes/{node}/status")
    return host_from(table(status), rows(api.get(f"/nodes/{node}/network", type="any_bridge")))


def host_from(status: Row, interfaces: list[Row]) -> PveNode:
    """A host from its status and its list of interfaces."""
    cpu = table(status.get("cpuinfo"))
    model = text(cpu.get("model"))
    flags = frozenset(str(cpu.get("flags") or "").split())
    # Older releases name no vendor, but the virtualisation extension gives it away.
    vendor = text(cpu.get("vendor")) or ("AuthenticAMD" if "svm" in flags else "GenuineIntel" if "vmx" in flags else "")
    bridges = frozenset(
        text(row.get("iface"))
        for row in interfaces
        # A bridge that has been configured but not yet applied is listed too.
        if row.get("type") == "vnet" or (row.get("type") in ("bridge", "OVSBridge") and flag(row.get("active")))
    )
    release = number(text(status.get("pveversion")).removeprefix("pve-manager/").partition(".")[0])
    return PveNode(vendor, model, flags, int(number(cpu.get("cpus")) or 0), bridges, int(release or 0))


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


def read_replicas(api: ReadApi) -> dict[str, frozenset[str]]:
    """Ask for the replication jobs."""
    targets: dict[str, frozenset[str]] = {}
    for job in rows(api.get("/cluster/replication")):
        if not job.get("remove_job"):
            vmid = text(job.get("guest")) or text(job.get("id")).partition("-")[0]
            targets[vmid] = targets.get(vmid, frozenset()) | {node_name(job.get("target"))}
    return targets


def read_inventory(api: ReadApi, *nodes: str) -> Inventory:
    """Ask for storage and replication, and for these nodes' hosts."""
    storages = storages_from(api.get("/cluster/resources", type="storage"))
    return Inventory({node: read_host(api, node) for node in nodes}, storages, read_replicas(api))
