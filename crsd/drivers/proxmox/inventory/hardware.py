"""What a guest needs of a host's CPU and QEMU, and what crsd cannot tell about that."""

from collections.abc import Collection, Iterator

from crsd.drivers.proxmox.inventory.cpu import PARTLY_SHOWN, model_flags, required_flags
from crsd.drivers.proxmox.inventory.guests import Needs
from crsd.drivers.proxmox.inventory.nodes import PveNode, machine_name
from crsd.model.cluster import Objection
from crsd.model.needs import sees_host_cpu
from crsd.model.words.text import listed

# A node that has this machine version tells the target the MTU of each VirtIO network device, in a new argument.
_SENDS_MTU = "pc-i440fx-10.0+pve1"


def hardware_needs(needs: Needs, source: PveNode, hosts: Collection[PveNode], *, with_machine: bool) -> Iterator[str]:
    """The labels on which the hosts differ, so that a guest among like nodes has none.

    Only what the source itself shows is asked of a target: the guest runs without the rest, or it is there unseen.
    """
    if any(host.arch != source.arch for host in hosts):
        yield f"arch:{source.arch}"
    flags = frozenset() if needs.emulated else required_flags(needs.cpu)
    for name in sorted((flags | ({"pdpe1gb"} if needs.hugepages == "1024" else set())) & source.flags):
        if any(name not in host.flags for host in hosts):
            yield f"cpu-flag:{name}"
    threads = max(needs.threads, min(needs.pinned_threads, source.threads))
    if any(0 < host.threads < threads for host in hosts):
        yield f"threads:{threads}"
    if 1 < needs.numa_nodes <= source.sockets:
        yield f"numa-nodes:{needs.numa_nodes}"
    if with_machine and (machine := _listed_machine(machine_name(needs.machine), source)):
        yield f"machine:{machine}"
    yield from (f"device:{name}" for name in needs.hardware)


def hardware_objections(needs: Needs, source: PveNode, target: PveNode, *, live: bool) -> Iterator[Objection]:
    """Where the API shows too little to tell whether the target will do."""
    model = needs.cpu.model
    same_cpu = "move it only between nodes with the same CPU"
    lost = source.flags - target.flags
    # The model judges a running guest that may see its host's CPU.
    is_judged = model in ("", "host", "max") or needs.emulated or (live and sees_host_cpu(model))
    # A type that crsd does not know may need features that it does not know either.
    if (lost or source.model != target.model) and not is_judged and model_flags(model) is None:
        difference = f"lacks {listed(sorted(lost))}" if lost else "has another CPU"
        cause = f"crsd cannot see what the CPU type {model} needs, and the target {difference}"
        yield Objection(cause, same_cpu, "unseen")
    if source.model != target.model and model.startswith(PARTLY_SHOWN):
        yield Objection(f"crsd cannot see whether the target's CPU has all features of {model}", same_cpu, "unseen")
    if source.model != target.model and needs.cpu.own_address_width:
        yield Objection(
            "it sets phys-bits, and crsd cannot see the address width of the target's CPU", same_cpu, "unseen"
        )
    if needs.numa_nodes > source.sockets:
        cause = f"crsd cannot see whether the target has {needs.numa_nodes} NUMA nodes"
        yield Objection(cause, "change the guest's binding to host NUMA nodes", "unseen")
    is_older = _SENDS_MTU in source.machines and target.machines and _SENDS_MTU not in target.machines
    if live and is_older and any(nic.virtio for nic in needs.nics):
        cause = "the target's Proxmox VE may be too old to take over the MTU of a VirtIO network device"
        yield Objection(cause, "upgrade the target first", "unseen")


def _listed_machine(machine: str, source: PveNode) -> str:
    """The machine version as the source lists it. Older releases list none with '+pve'; 'q35' alone is no version."""
    if not source.machines:
        return machine if "." in machine else ""
    return next((name for name in (machine, machine.partition("+")[0]) if name in source.machines), "")
