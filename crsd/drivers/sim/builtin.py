"""The cluster that is simulated when no file describes one: n1 is overloaded, and n4 has only just joined."""

from crsd.model.cluster import Cluster, Guest, Node
from crsd.model.words.units import GIB

CORES, MEMORY = 16, 64 * GIB

# For each node, its guests: name, cores, cores in use, GiB.
_GUESTS = {
    "n1": (
        ("postgres", 8, 3.2, 14),
        ("gitlab", 4, 2.4, 8),
        ("ci-runner", 4, 2.7, 4),
        ("search", 4, 1.7, 8),
        ("web-1", 2, 1.3, 4),
        ("web-2", 2, 1.7, 4),
        ("mail", 2, 0.7, 4),
        ("wiki", 2, 0.6, 4),
    ),
    "n2": (
        ("erp", 8, 3.6, 16),
        ("metrics", 4, 3.2, 10),
        ("render", 4, 2.7, 8),
        ("files", 2, 0.8, 10),
        ("chat", 2, 1.0, 4),
    ),
    "n3": (("proxy", 2, 0.8, 4), ("ldap", 2, 0.3, 2), ("dns", 1, 0.2, 2)),
    "n4": (),
}


def standard_node(name: str) -> Node:
    return Node(name, CORES, MEMORY)


def builtin_cluster() -> Cluster:
    rows = [(node, *row) for node, guests in _GUESTS.items() for row in guests]
    guests = (
        Guest(f"vm:{number}", node, cores, gib * GIB, cpu, round(0.9 * gib * GIB), round(1.05 * gib * GIB), name)
        for number, (node, name, cores, cpu, gib) in enumerate(rows, 100)
    )
    return Cluster(tuple(map(standard_node, _GUESTS)), tuple(guests))
