"""A reply of /cluster/resources as a cluster."""

from dataclasses import replace

from crsd.drivers.proxmox.ha.manager import MOVING, state_blocker
from crsd.drivers.proxmox.stats.entries import guest_from, node_from
from crsd.drivers.proxmox.values import Row, node_name, rows, sid_of, text, vmid_of
from crsd.model.cluster import Cluster, Guest, Node
from crsd.model.errors import InputError
from crsd.model.words.text import count

_HOW_TO_SAVE = "save the whole reply, as root: pvesh get /cluster/resources --output-format json"
_NEVER_THERE = (
    "HA rules, groups and auto-rebalance are not in this reply: HA might refuse or undo a move",
    "local disks and passed-through devices are not in this reply: a guest that has them looks movable",
    "guests' storage, bridges, replication targets and CPU models are not in this reply: every node looks suitable",
    "backup jobs are not in this reply: a move might take a guest out of its backup",
    "the ZFS cache is not in this reply: it counts as used memory",
)


def cluster_from_resources(data: object, file: object = "") -> tuple[Cluster, list[str]]:
    """The cluster in a saved reply, and a sentence for each kind of fact that the reply lacks."""
    cluster, notes = read_resources(data.get("data") if isinstance(data, dict) else data, file)
    return cluster, [*notes, *memory_gap(cluster), *_NEVER_THERE]


def read_resources(reply: object, file: object) -> tuple[Cluster, list[str]]:
    """The nodes and guests in a reply's rows, and a sentence for each gap in them."""
    listed = rows(reply)
    nodes = {name: _node(name, row) for row in listed if row.get("type") == "node" and (name := _home(row))}
    if not nodes:
        raise InputError(f"this reply of /cluster/resources lists no node; {_HOW_TO_SAVE}", file=file)
    if all(node.state == "offline" for node in nodes.values()):
        raise InputError(f"no node has stats, as when the privilege Sys.Audit is missing; {_HOW_TO_SAVE}", file=file)

    guests: dict[str, Guest] = {}
    skipped = 0
    for row in listed:
        if row.get("type") not in ("qemu", "lxc"):
            continue
        sid = sid_of(row["type"], row.get("vmid", text(row.get("id")).partition("/")[2]))
        home = _home(row)
        if not sid or not home or sid in guests:
            skipped += 1
        else:
            guests[sid] = _guest(sid, nodes.setdefault(home, Node(home, state="offline")), row)

    cluster = Cluster(
        tuple(node for _, node in sorted(nodes.items())),
        tuple(sorted(guests.values(), key=lambda guest: int(vmid_of(guest.sid)))),
    )
    return cluster, _gaps(cluster, skipped)


def memory_gap(cluster: Cluster) -> list[str]:
    """A sentence on the VMs whose cost to their hosts is not known, if there are any."""
    inside = sum(guest.migrates_live and not guest.memhost for guest in cluster.guests)
    sentence = f"memhost is missing for {count(inside, 'VM')}, as on Proxmox VE 8: the guest's own view is used"
    return [sentence] if inside else []


def _home(row: Row) -> str:
    return node_name(row.get("node"))


def _node(name: str, row: Row) -> Node:
    node = node_from(name, row) if row.get("status", "online") == "online" else None
    if node is None:
        return Node(name, state="offline")
    return replace(node, state="maintenance") if row.get("hastate") == "maintenance" else node


def _guest(sid: str, node: Node, row: Row) -> Guest:
    # The guests of a dead node go on looking alive for five minutes.
    guest = guest_from(sid, node.name, {**row, "status": "unknown"} if node.state == "offline" else row)
    guest = replace(guest, pool=text(row.get("pool")))
    ha_state = text(row.get("hastate"))
    if ha_state in MOVING:
        return replace(guest, lock=guest.lock or "migrate")
    return replace(guest, blockers=guest.blockers + state_blocker(ha_state)) if ha_state else guest


def _gaps(cluster: Cluster, skipped: int) -> list[str]:
    silent = [node.name for node in cluster.nodes if node.state == "offline"]
    unknown = sum(guest.state == "unknown" for guest in cluster.guests)
    gaps = (
        (silent, f"there are no stats for {', '.join(silent)}: taken as offline"),
        (not cluster.guests, "no guest is listed, as when the privilege VM.Audit is missing"),
        (unknown, f"there are no stats for {count(unknown, 'guest')}: left in place"),
        (skipped, f"skipped {count(skipped, 'guest row')} with no id, no node, or an id already listed"),
    )
    return [sentence for applies, sentence in gaps if applies]
