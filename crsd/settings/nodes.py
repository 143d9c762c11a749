"""What `[nodes]` in the configuration adds to the nodes that agents or a cluster file describe."""

from dataclasses import replace

from crsd.model.cluster import Cluster, Node
from crsd.settings.schema import Settings


def configured(node: Node, settings: Settings) -> Node:
    """The node with the larger of the two reserves, and the configured domains above its own."""
    if (own := settings.nodes.get(node.name)) is None:
        return node
    domains = {**(node.domains or {}), **own.domains}
    return replace(node, reserve=max(node.reserve, own.reserve), domains=domains or None)


def with_domains(cluster: Cluster, settings: Settings) -> Cluster:
    """The cluster as a snapshot tells it. No hypervisor knows where a node stands."""
    nodes = (replace(node, domains=configured(node, settings).domains) for node in cluster.nodes)
    return replace(cluster, nodes=tuple(nodes))
