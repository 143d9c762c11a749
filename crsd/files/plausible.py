"""Which values that a cluster can hold are more likely a slip: another unit, a percentage, a stray space."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from crsd.files.validation import shown
from crsd.model.cluster import Cluster, Guest, Node
from crsd.model.errors import nearest
from crsd.model.needs import NEED_KINDS, RISKS
from crsd.model.words.doubts import Doubts
from crsd.model.words.units import GIB, KIB, MIB, SURELY_BYTES, show_size

Slip = tuple[str, str]
"""A key, and what is doubtful about its value."""

MOST_CORES = 2000
LEAST_BANDWIDTH = 1_000_000
_LEAST_ON_NODE = {"mem": 256 * MIB, "reserve": 64 * MIB, "arcsize": MIB}

_CONTAINER_LIKE = re.compile(r"\s*(ct|lxc)[\W_]*\d+\s*|\s*(ct|lxc)\s*[:/].*", re.IGNORECASE)
_HOST_CPU_LIKE = re.compile(r"\s*(cputype=)?(host|host[-_ ]passthrough|host[-_ ]model|max|maximum)\s*(,.*)?", re.I)
_HOST_CPU = re.compile(r"(host|host-passthrough|host-model|max|maximum)(,.*)?", re.IGNORECASE)
_TWO_LABELS = re.compile(rf"[,;\s]({'|'.join(NEED_KINDS)}):")
_TAG_IN_TAG = re.compile(r"[|/:+&](crsd-|plb_)", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"\s*[\d.]+([eE][-+]?\d+)?\s*")
_BITS = re.compile(r"[\d.\s]+[kKMGT]i?b\s*")


def too_few_bytes(size: float) -> str:
    return f'{size:.0f} is read as bytes, which is {show_size(size)}: if it is not, give its unit, as in "8GiB"'


def least_in_use(guest: Guest) -> float:
    """The bytes below which a guest's use is more likely in KiB, MiB or GiB. A container can be very small."""
    return min(guest.maxmem / 1000, 256 * KIB if guest.is_container else SURELY_BYTES)


def least_on_node(node: Node, key: str) -> float:
    """The bytes below which a node's figure is more likely in KiB, as /proc/meminfo has it, or in a larger unit."""
    return min(node.maxmem / 1000, _LEAST_ON_NODE[key])


def most_in_use(guest: Guest) -> tuple[float, float]:
    """The cores and bytes that a guest cannot pass, even with its emulator's own. Size 0 means no limit."""
    return 1.5 * guest.maxcpu + 2 if guest.maxcpu else MOST_CORES, 4 * guest.maxmem + GIB if guest.maxmem else 2.0**63


def bandwidth_slip(written: object, bytes_per_s: float) -> str:
    """What is doubtful about a bandwidth, if anything."""
    if isinstance(written, str) and _BITS.fullmatch(written):
        return f"{written!r} is read as bytes per second, not bits: write B for bytes, and divide bits by 8"
    if 0 < bytes_per_s < LEAST_BANDWIDTH:
        return f'is read as {show_size(bytes_per_s)} per second: if it is not, write it like "125MB"'
    return ""


def space_slip(name: str) -> str:
    """What is doubtful about a name, if anything."""
    return f"{name!r} has a space at an end, which is part of the name: remove it" if name != name.strip() else ""


def doubt_cluster(cluster: Cluster, doubts: Doubts, *, numbered: bool = True) -> None:
    """Note what is doubtful. `numbered` says that the file lists nodes and guests in the cluster's order."""
    nodes = {node.name: node for node in cluster.nodes}
    largest = max((node.maxmem for node in cluster.nodes), default=0)
    busy = defaultdict[str, float](float)
    unknown = dict[str, str]()

    def note(table: str, index: int, name: str, slip: Slip) -> None:
        key, cause = slip
        doubts.add(f"{table}.{key}", f"{table}[{index}].{key} ({name})" if numbered else f"{key} of {name}", cause)

    for index, guest in enumerate(cluster.guests):
        if guest.state == "running":
            busy[guest.node] += guest.cpu or 0
        targets = _targets(guest, nodes, unknown) if guest.allowed_nodes or guest.objections else ()
        for slip in (*_guest_sizes(guest, largest), *_guest_words(guest), *targets):
            note("guests", index, guest.sid, slip)
    spellings = dict[tuple[str, str], str]()
    for index, node in enumerate(cluster.nodes):
        for slip in (*_node_sizes(node, busy[node.name]), *_node_words(node, spellings)):
            note("nodes", index, node.name, slip)


def _node_sizes(node: Node, guests_cpu: float) -> Iterator[Slip]:
    if node.state == "offline":
        return
    if 0 < node.maxmem < 2 * SURELY_BYTES * max(node.maxcpu, 1) and node.maxmem < 4 * GIB:
        yield "maxmem", too_few_bytes(node.maxmem)
    for key, size in (("mem", node.mem or 0), ("reserve", node.reserve), ("arcsize", node.arcsize)):
        # ZFS without a pool keeps a few thousand bytes.
        is_idle_cache = key == "arcsize" and size > KIB and size % KIB
        if 0 < size < least_on_node(node, key) and not is_idle_cache:
            yield key, too_few_bytes(size)
        elif size > 2 * node.maxmem >= 2 * SURELY_BYTES:
            yield key, f"{show_size(size)} is far more than its maxmem of {show_size(node.maxmem)}: check the units"
    if node.maxcpu > MOST_CORES:
        yield "maxcpu", f"{node.maxcpu:g} is read as cores: write cores, not MHz, percent or millicores"
    if node.cpu is not None and node.cpu > 1.25 * node.maxcpu + 1:
        yield "cpu", f"{node.cpu:g} is read as cores, of which it has {node.maxcpu:g}: write cores, not percent"
    elif node.cpu and node.cpu <= 1 and guests_cpu > 2 * node.cpu + 0.5:
        yield "cpu", f"{node.cpu:g} is read as cores, but its guests use {guests_cpu:g}: multiply shares by maxcpu"


def _guest_sizes(guest: Guest, largest_node: int) -> Iterator[Slip]:
    # Most guests are settled by the first comparison of each check, which keeps a large file quick to read.
    if 0 < guest.maxmem < 8 * SURELY_BYTES and guest.maxmem < SURELY_BYTES * (
        1 if guest.is_container else min(max(guest.maxcpu, 1), 8)
    ):
        yield "maxmem", too_few_bytes(guest.maxmem)
    elif guest.maxmem > 16 * largest_node >= 16 * GIB and guest.migrates_live:
        yield "maxmem", f"{show_size(guest.maxmem)} is far more than any node has: check the unit"
    most_cores, most_bytes = most_in_use(guest)
    for key, size in (("mem", guest.mem or 0), ("memhost", guest.memhost), ("preallocated", guest.preallocated)):
        if 0 < size < SURELY_BYTES and size < least_in_use(guest):
            yield key, too_few_bytes(size)
        elif size > most_bytes:
            yield key, f"{show_size(size)} is far more than its maxmem of {show_size(guest.maxmem)}: check the units"
    if guest.maxcpu >= MOST_CORES / 2:
        yield "maxcpu", f"{guest.maxcpu:g} is read as cores: write cores, not MHz, CPU shares or millicores"
    if guest.cpu is not None and guest.cpu > most_cores:
        yield "cpu", f"{guest.cpu:g} is read as cores, of which it has {guest.maxcpu:g}: write cores, not percent"
    for size in guest.takes.values() if guest.takes else ():
        if 0 < size < 64 * KIB:
            yield "takes", too_few_bytes(size)


def _guest_words(guest: Guest) -> Iterator[Slip]:
    if not guest.sid.startswith(("vm:", "ct:")) and _CONTAINER_LIKE.fullmatch(guest.sid):
        yield "sid", f'{guest.sid!r} is read as a VM: a container\'s sid begins with "ct:"'
    elif slip := space_slip(guest.sid):
        yield "sid", slip
    for tag in filter(_TAG_IN_TAG.search, guest.tags):
        yield "tags", f"{tag!r} is read as one tag: give each its own quotes"
    if guest.pool and (slip := space_slip(guest.pool)):
        yield "pool", slip
    if guest.cpu_model and _HOST_CPU_LIKE.fullmatch(guest.cpu_model) and not _HOST_CPU.fullmatch(guest.cpu_model):
        yield "cpu_model", f'{guest.cpu_model!r} is read as a named model, which may change vendor: write "host"'
    if guest.needs:
        yield from _labels("needs", guest.needs)
    for objection in guest.objections:
        if objection.risk and objection.risk not in RISKS:
            yield "objections", f"nothing accepts the unknown risk {objection.risk!r}: use one of {', '.join(RISKS)}"


def _targets(guest: Guest, nodes: Collection[str], hints: dict[str, str]) -> Iterator[Slip]:
    """`hints` keeps the first for each key, which is the only one shown."""
    lists = [("allowed_nodes", guest.allowed_nodes), *(("objections", each.nodes) for each in guest.objections)]
    for key, names in lists:
        if name := next((name for name in names or () if name not in nodes), None):
            if key not in hints:
                hints[key] = nearest(name, nodes)
            yield key, f"there is no node {name!r}{hints[key]}"


def _node_words(node: Node, spellings: dict[tuple[str, str], str]) -> Iterator[Slip]:
    if slip := space_slip(node.name):
        yield "name", slip
    for key, word in (("name", node.name), ("cpu_vendor", node.cpu_vendor)):
        if (other := spellings.setdefault((key, word.strip().casefold()), word)) != word:
            yield key, f"{word!r} and {other!r} count as different: spell them alike, or tell them apart"
    yield from _labels("offers", node.offers or ())
    for size in (node.free or {}).values():
        if 0 < size < 64 * KIB:
            yield "free", too_few_bytes(size)


def _labels(key: str, labels: tuple[str, ...]) -> Iterator[Slip]:
    for label in labels:
        if label != label.strip() or _TWO_LABELS.search(label):
            yield key, f"{label!r} is read as one label: give each its own quotes, without spaces around it"


def doubt_resources(rows: object, doubts: Doubts) -> None:
    """Note what no Proxmox writes into a reply of /cluster/resources, and its reader passes over."""
    for index, row in enumerate(rows if isinstance(rows, list) else ()):
        for key, cause in _row(row) if isinstance(row, dict) else ():
            doubts.add(f"row.{key}", f"[{index}].{key}", cause)


def _row(row: dict[str, object]) -> Iterator[Slip]:
    kind = row.get("type")
    if kind not in ("node", "qemu", "lxc"):
        if not isinstance(kind, str) or kind.strip().casefold() in ("node", "qemu", "lxc", "vm", "ct"):
            yield "type", 'the row is ignored: its type must be "node", "qemu" or "lxc"'
        return
    if isinstance(row.get("tags"), list | dict):
        yield "tags", 'is ignored: write the tags as one text, such as "a;b"'
    if isinstance(cpu := row.get("cpu"), int | float) and cpu > (1.5 if kind == "node" else 4):
        yield "cpu", "is a share of maxcpu in this reply, such as 0.25, not a percentage"
    for key in ("cpu", "maxcpu", "mem", "maxmem", "memhost"):
        # "U" is Proxmox's own word for a value that it lacks.
        if row.get(key) not in (None, "", "U") and not _PLAIN_NUMBER.fullmatch(str(row[key])):
            yield key, f"{shown(row[key])} is ignored: write a plain number, as Proxmox does"
