"""The cluster behind `crsd demo --web`. All of it is made up: pve1 is overloaded, and pve5 holds the hard cases."""

from crsd.drivers.sim.driver import FAIL_TAG
from crsd.model.cluster import Cluster, Guest, Node, Pressure, Rule
from crsd.model.resources import guests_use
from crsd.model.words.units import GIB

OWN_CORES, OWN_MEMORY = 0.4, 3 * GIB
"""What each node uses itself."""
FAILING = "legacy-crm"
TIED = "gpu-render"

# Cores, GiB, and the percentage of time in which tasks wait for a core.
_NODES = {"pve1": (32, 192, 9), "pve2": (32, 192, 2), "pve3": (48, 256, 1), "pve4": (48, 256, 0), "pve5": (24, 128, 1)}
# Name, cores, cores in use, GiB, pool and tags.
_Row = tuple[str, int, float, int, str, str]
_GUESTS: dict[str, tuple[_Row, ...]] = {
    "pve1": (
        ("pg-main", 12, 7.4, 48, "databases", "prod"),
        ("ci-runner-1", 8, 5.6, 12, "build", ""),
        ("gitlab", 6, 3.4, 24, "build", "prod"),
        ("search-1", 6, 3.9, 20, "", "prod"),
        ("web-1", 4, 2.9, 6, "shop", "prod web"),
        ("api-1", 4, 2.6, 8, "shop", "prod"),
        ("mail", 2, 0.9, 6, "office", ""),
        ("wiki", 2, 0.5, 4, "office", ""),
        ("dns-1", 1, 0.1, 1, "", "crsd-apart-dns"),
    ),
    "pve2": (
        ("erp", 12, 6.2, 64, "office", "prod"),
        ("metrics", 6, 4.1, 24, "", "ops"),
        ("ci-runner-2", 8, 4.9, 12, "build", ""),
        ("web-2", 4, 2.7, 6, "shop", "prod web"),
        ("files", 2, 0.8, 16, "office", ""),
        ("chat", 2, 1.0, 4, "office", ""),
        ("dns-2", 1, 0.1, 1, "", "crsd-apart-dns"),
        ("win-test", 4, 0, 8, "", "lab"),
    ),
    "pve3": (
        ("pg-replica", 12, 5.1, 48, "databases", "prod"),
        ("warehouse", 16, 7.8, 56, "", ""),
        ("search-2", 6, 3.6, 20, "", "prod"),
        ("shop-app", 4, 2.2, 8, "shop", "prod"),
        ("shop-cache", 2, 0.9, 12, "shop", "prod"),
        ("logs", 4, 2.4, 12, "", "ops"),
        ("ldap", 2, 0.3, 2, "office", ""),
    ),
    "pve4": (
        ("mysql", 8, 3.1, 32, "databases", "prod"),
        ("backup", 4, 1.5, 16, "", "ops"),
        ("web-3", 4, 2.5, 6, "shop", "prod web"),
        ("api-2", 4, 2.3, 8, "shop", "prod"),
        ("registry", 2, 0.6, 4, "build", ""),
        ("proxy", 2, 0.7, 1, "", "ops"),
        ("vpn", 1, 0.2, 1, "", "ops"),
    ),
    "pve5": (
        (TIED, 8, 4.4, 32, "", "lab"),
        (FAILING, 4, 1.6, 12, "office", FAIL_TAG),
        ("staging", 4, 1.9, 12, "shop", "lab"),
        ("licences", 2, 0.3, 4, "office", ""),
        ("print", 1, 0.1, 1, "office", ""),
    ),
}
_CONTAINERS = ("proxy", "vpn", "print")


def showcase() -> Cluster:
    rows = [(node, *row) for node, guests in _GUESTS.items() for row in guests]
    guests = tuple(_guest(number, *row) for number, row in enumerate(rows, 100))
    sid = {guest.name: guest.sid for guest in guests}
    rules = (
        Rule("apart", (), pool="databases"),
        Rule("apart", (), strict=False, tag="web"),
        Rule("together", (sid["shop-app"], sid["shop-cache"]), name="shop"),
        Rule("nodes", (sid["licences"],), nodes={"pve4": 1, "pve5": 1}, name="licensed nodes"),
    )
    nodes = (_node(name, [guest for guest in guests if guest.node == name]) for name in _NODES)
    return Cluster(tuple(nodes), guests, rules)


def _node(name: str, guests: list[Guest]) -> Node:
    cores, gib, waiting = _NODES[name]
    used = guests_use(guests)
    return Node(
        name, cores, gib * GIB, used.cpu + OWN_CORES, round(used.mem) + OWN_MEMORY, pressure=Pressure(waiting, 0)
    )


def _guest(number: int, node: str, name: str, cores: int, cpu: float, gib: int, pool: str, tags: str) -> Guest:
    return Guest(
        f"{'ct' if name in _CONTAINERS else 'vm'}:{number}",
        node,
        cores,
        gib * GIB,
        cpu,
        round(0.85 * gib * GIB),
        round(0.92 * gib * GIB),
        name,
        tuple(tags.split()),
        "running" if cpu else "stopped",
        blockers=("the PCI device 0000:41:00, a GPU",) if name == TIED else (),
        pool=pool,
    )
