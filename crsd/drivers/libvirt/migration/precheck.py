"""The last check before a migration, against what the target's libvirtd says at that moment."""

from dataclasses import replace
from typing import Any

from crsd.drivers.libvirt.host.capabilities import free_huge_pages, read_host
from crsd.drivers.libvirt.host.pools import read_pools
from crsd.drivers.libvirt.host.storage import Mounts
from crsd.drivers.libvirt.report import node_of
from crsd.model.cluster import Guest, Node
from crsd.model.hypervisor import MigrationSpec, Outcome
from crsd.model.moves import Reason
from crsd.model.needs import free_of, last_refusal

_AGENTS_OWN = ("file", "storage", "interface", "uplink")
"""The kinds of offer of which an agent sees more than libvirtd shows."""


def wants_pools(guest: Guest) -> bool:
    """Whether the pools have a say. They are left alone otherwise, as one on a dead server keeps its caller waiting."""
    pooled = (need for need in guest.needs if need.startswith(("storage:pool ", "file:")))
    return not all(need.startswith("file:/usr/") for need in pooled)


def read_node(connection: Any, name: str, *, pools: bool) -> Node:
    """A node as its libvirtd alone shows it. This node's mounts stand in for its own."""
    host = read_host(connection)
    if pools:
        found = read_pools(connection, Mounts())
        host = replace(host, offers=host.offers | found.offers, pools=found)
    return node_of(name, host, free_huge_pages(connection, host))


def last_check(migration: MigrationSpec, guest: Guest, source: Node, target: Node) -> Outcome | None:
    """Why the migration must not start. Both nodes are from `read_node`, or bare if the target cannot be read.

    The leader has judged the move by the agents' reports. So what this reading cannot show is no ground to refuse:
    a kind that the target's libvirtd keeps to itself, or a thing that the source's does not show of its own node.
    """

    def is_shown(need: str) -> bool:
        kind = need.partition(":")[0]
        return kind not in target.unseen and (kind not in _AGENTS_OWN or need in (source.offers or ()))

    takes = {name: size for name, size in (guest.takes or {}).items() if is_shown(name)}
    guest = replace(guest, needs=tuple(filter(is_shown, guest.needs)), takes=takes)
    # A file outside the target's pools may still be there.
    target = replace(target, unseen=(*target.unseen, "file"))
    refusal = last_refusal(guest, source, target, migration.risks)
    if refusal is None:
        return None
    if last_refusal(replace(guest, takes=None), source, target, migration.risks) is None:
        full_disk = any(name.startswith("storage:") and size > free_of(target, name) for name, size in takes.items())
        return Outcome("refused", refusal.detail, Reason.STORAGE if full_disk else Reason.MEMORY)
    return Outcome("refused", refusal.detail, refusal.reason)
