"""Puts what a live cluster may hold, and a cluster file may not, into a form that means the same."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from crsd.model.cluster import Cluster, Guest, Node, Rule

MIN_CORES = 0.001


def has_size(node: Node) -> bool:
    return node.maxcpu >= MIN_CORES and node.maxmem > 0


def writable(cluster: Cluster) -> Cluster:
    """The cluster as a file can state it. One that came from a file is unchanged."""
    nodes = {node.name: node if has_size(node) else replace(node, state="offline") for node in cluster.nodes}
    for guest in cluster.guests:
        if guest.node not in nodes:
            nodes[guest.node] = Node(guest.node, state="offline")
    guests = tuple(_guest(guest, nodes) for guest in cluster.guests)
    return Cluster(tuple(nodes.values()), guests, tuple(part for rule in cluster.rules for part in _rules(rule)))


def _guest(guest: Guest, nodes: Collection[str]) -> Guest:
    target = guest.migrating_to
    if target is None or (target in nodes and target != guest.node):
        return guest
    return replace(guest, migrating_to=None, lock=guest.lock or "migrate")


def _rules(rule: Rule) -> Iterator[Rule]:
    """A file's rule has guests, a pool or a tag, and names no guest twice."""
    empty = replace(rule, guests=(), pool="", tag="", nodes=rule.nodes if rule.type == "nodes" else {})
    if rule.guests:
        yield replace(empty, guests=tuple(dict.fromkeys(rule.guests)))
    if rule.pool:
        yield replace(empty, pool=rule.pool)
    if rule.tag:
        yield replace(empty, tag=rule.tag)
