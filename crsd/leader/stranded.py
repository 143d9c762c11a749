"""The guests that only a person can bring back, each with the commands for that."""

import shlex
from collections.abc import Iterator

from crsd.leader.cluster.reports import NodeReport, NodeReports, Snapshot
from crsd.model.words.text import printable
from crsd.protocol.operator import StrandedGuest


def stranded_guests(snapshot: Snapshot, reports: NodeReports) -> tuple[StrandedGuest, ...]:
    """A driver's own account of a guest goes before ours, since it can tell which copy is the right one."""
    found = {sid: _doubled(sid, nodes, reports) for sid, nodes in snapshot.frozen.items()}
    for sid, guest in snapshot.stranded.items():
        if guest.stranded:
            nodes = snapshot.frozen.get(sid, (guest.node,))
            found[sid] = StrandedGuest(sid, nodes, guest.stranded.problem, guest.stranded.commands)
    return tuple(found[sid] for sid in sorted(found))


def _doubled(sid: str, nodes: tuple[str, str], reports: NodeReports) -> StrandedGuest:
    problem = f"both {nodes[0]} and {nodes[1]} report it as running, which can corrupt a shared disk"
    return StrandedGuest(sid, nodes, problem, tuple(map(printable, _commands(sid, nodes, reports))))


def _commands(sid: str, nodes: tuple[str, str], reports: NodeReports) -> Iterator[str]:
    """Only a person can tell which copy to keep. So the lines that stop one are comments, and pasting all is safe."""
    tools = {node: own for node in nodes if (own := _look_and_stop(sid, reports.latest[node]))}
    for node, (look, _) in tools.items():
        yield f"{look}  # on {node}"
    for kept, node in (nodes, nodes[::-1]):
        stop = tools[node][1] if node in tools else "stop it with the hypervisor's own tools"
        yield f"# to keep the copy on {kept}, on {node}: {stop}"


def _look_and_stop(sid: str, report: NodeReport) -> tuple[str, str] | None:
    guest = report.guests[sid]
    own_id = sid.partition(":")[2]
    if report.driver == "proxmox":
        tool = "pct" if guest.is_container else "qm"
        return shlex.join((tool, "status", own_id, "--verbose")), shlex.join((tool, "stop", own_id))
    if report.driver == "libvirt":
        virsh = ("virsh", "--connect", "qemu:///system")
        domain = f"--domain={guest.name or own_id}"
        return shlex.join((*virsh, "domstate", "--reason", domain)), shlex.join((*virsh, "destroy", domain))
    return None
