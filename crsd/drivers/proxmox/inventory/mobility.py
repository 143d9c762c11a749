"""Whether a guest can leave its node, and where it can go. The reports and the check before a migration both ask here.

Proxmox checks little of this: it would send a guest to a node without its bridge or its CPU's features, and HA
copies local disks whatever it is asked.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from crsd.drivers.proxmox.ha.manager import Ha
from crsd.drivers.proxmox.inventory.guests import Needs, Volume
from crsd.drivers.proxmox.inventory.nodes import Inventory, PveNode
from crsd.drivers.proxmox.values import text, vmid_of
from crsd.model.cluster import Guest
from crsd.model.units import show_size
from crsd.settings.schema import AgentSettings

_V2 = frozenset({"cx16", "lahf_lm", "pni", "popcnt", "sse4_1", "sse4_2", "ssse3"})
_V3 = _V2 | {"abm", "aes", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe", "xsave"}
_LEVELS = {
    "x86-64-v2": _V2,
    "x86-64-v2-AES": _V2 | {"aes"},
    "x86-64-v3": _V3,
    "x86-64-v4": _V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"},
}
# Power management and monitoring, which differ with firmware settings and which no guest is shown.
_HOST_ONLY_FLAGS = (
    *("acpi", "aperfmperf", "art", "cat_", "cdp_", "cpb", "cppc", "cqm", "dca", "dtherm", "epb", "est", "hw_pstate"),
    *("hwp", "ida", "intel_ppin", "mba", "monitor", "pln", "pts", "rapl", "rdt_a", "smx", "tm", "xtpr"),
)


@dataclass(frozen=True, slots=True)
class Mobility:
    inventory: Inventory
    ha: Ha
    settings: AgentSettings

    def describe(self, guest: Guest, needs: Needs, online: Collection[str]) -> Guest:
        """The guest with its static facts."""
        others = sorted(set(online) - {guest.node})
        blockers = guest.blockers + self.blockers(guest, needs)
        objections = {} if blockers else self.objections(guest, needs, others)
        if objections and len(objections) == len(others):
            reasons = "; ".join(f"{node} {objections[node]}" for node in others[:3])
            blockers = (text(f"the lack of a suitable node: {reasons}"),)
        allowed = sorted({guest.node, *others} - objections.keys())
        return replace(
            guest,
            maxcpu=0 if needs.unlimited else guest.maxcpu,
            tags=needs.tags,
            lock=needs.lock or ("migrate" if self.ha.is_moving(guest.sid) else ""),
            blockers=blockers,
            allowed_nodes=tuple(allowed) if objections else None,
            cpu_model=needs.cpu_model,
            automation="auto" if self.ha.allows_balancing(guest.sid) else "drain-only",
        )

    def blockers(self, guest: Guest, needs: Needs) -> tuple[str, ...]:
        """What keeps the guest from going anywhere."""
        stuck = (self._volume_blocker(guest, needs, volume) for volume in needs.volumes)
        return needs.devices + tuple(text(blocker) for blocker in stuck if blocker) + self.ha.blockers(guest.sid)

    def objections(self, guest: Guest, needs: Needs, targets: Collection[str]) -> dict[str, str]:
        """For a guest with no blocker: those of the targets that will not do, each with the end of a sentence on it."""
        found = self.ha.objections(guest.sid, targets)
        replicas = self.inventory.replicas.get(vmid_of(guest.sid))
        room: dict[str, int] = {}
        for volume in needs.volumes:
            copied = not (self.inventory.storages[volume.storage].shared or self._is_replicated(guest, volume))
            room[volume.storage] = room.get(volume.storage, 0) + (volume.size if copied else 0)
        for target in targets:
            if replicas is not None and target not in replicas:
                found[target] = "is not a target of its replication"
            elif lack := next(self._lacks(guest, needs, room, target), None):
                found[target] = lack
        return found

    def copies_disks(self, needs: Needs) -> bool:
        """For a guest with no blocker: whether moving it takes disks along."""
        return any(
            volume.kind == "disk" and not self.inventory.storages[volume.storage].shared for volume in needs.volumes
        )

    def _volume_blocker(self, guest: Guest, needs: Needs, volume: Volume) -> str:
        storage = self.inventory.storages.get(volume.storage)
        if storage is None:
            return f"{volume.drive} on {volume.storage}, a storage that is disabled or hidden (Datastore.Audit)"
        if storage.shared or volume.kind == "cloud-init drive":
            return ""
        local = f"the local {volume.kind} {volume.drive} on {volume.storage}"
        if volume.kind == "hook script":
            # If the target has no copy, a VM stays where it is, but a container is left stopped.
            return f"the hook script on the local storage {volume.storage}" if guest.is_container else ""
        if volume.kind == "ISO image":
            return local
        if self._is_replicated(guest, volume):
            allowed = self.settings.proxmox.replicated_disks or self.settings.migration.local_disks
            return "" if allowed else f"{local} (agent.proxmox.replicated_disks is off)"
        if not self.settings.migration.local_disks:
            return f"{local} (agent.migration.local_disks is off)"
        live = guest.state == "running" and not guest.is_container
        return f"snapshots of {local}" if needs.has_snapshots and live else ""

    def _is_replicated(self, guest: Guest, volume: Volume) -> bool:
        is_zfs = self.inventory.storages[volume.storage].type == "zfspool"
        return is_zfs and volume.replicate and vmid_of(guest.sid) in self.inventory.replicas

    def _lacks(self, guest: Guest, needs: Needs, room: dict[str, int], target: str) -> Iterator[str]:
        host = self.inventory.hosts.get(target)
        if host is None:
            yield "has not answered about its CPU and bridges"
            return
        if target in needs.unfit_nodes:
            yield needs.unfit_nodes[target]
        for storage, wanted in room.items():
            free = self.inventory.storages[storage].free.get(target)
            if free is None:
                yield f"lacks the storage {storage}"
            elif wanted and free < wanted:
                yield f"has no room for {show_size(wanted)} on {storage}"
        for bridge in needs.bridges:
            if bridge not in host.bridges:
                yield f"lacks the bridge {bridge}" if host.bridges else "shows the token no bridge (SDN.Audit)"
        if 0 < host.threads < needs.threads:
            yield f"has fewer than its {needs.threads} threads"
        if lack := _cpu_lack(guest, needs.cpu_model, self.inventory.hosts.get(guest.node), host):
            yield lack


def _cpu_lack(guest: Guest, model: str, source: PveNode | None, target: PveNode) -> str:
    if source is None:
        return f"cannot be compared with {guest.node}, which has not answered"
    # Every x86 processor has this flag, and no other does.
    if ("lm" in source.flags) != ("lm" in target.flags):
        return "has another CPU architecture"
    missing: Collection[str] = _LEVELS.get(model, frozenset()) - target.flags
    # A custom model may be built on 'host'. Equal processors are not compared: their flags differ with the kernel's
    # version, and that must not stop a drain during an upgrade.
    follows_host = model in ("host", "max") or model.startswith("custom-")
    if follows_host and guest.state == "running" and (source.model != target.model or not source.model):
        if source.vendor != target.vendor:
            return f"has another CPU vendor, and the CPU type is {model}"
        missing = [name for name in source.flags - target.flags if not name.startswith(_HOST_ONLY_FLAGS)]
    return f"lacks the CPU feature {min(missing)}, which the CPU type {model} needs" if missing else ""
