"""The cluster as pages draw it: its guests by node, and each node's load as bars made of them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from crsd.client.api import Client
from crsd.model.cluster import Cluster, Guest, Node
from crsd.model.moves import MeasuredLoad, NodeLoad
from crsd.model.resources import RESOURCES, Resource
from crsd.settings.nodes import configured
from crsd.settings.schema import Settings

THINNEST = 0.012
"""Smaller guests are drawn as one."""
_LEVELS = ("critical", "warning", "notice", "plain")


@dataclass(frozen=True, slots=True, eq=False)
class Inventory:
    cluster: Cluster
    nodes: Mapping[str, Node]
    guests: Mapping[str, Guest]
    residents: Mapping[str, Sequence[Guest]]

    @classmethod
    async def fetch(cls, client: Client) -> Self:
        cluster = await client.snapshot()
        guests = sorted(cluster.guests, key=lambda guest: natural(guest.name or guest.sid))
        residents: dict[str, list[Guest]] = {}
        for guest in guests:
            residents.setdefault(guest.node, []).append(guest)
        return cls(cluster, {node.name: node for node in cluster.nodes}, {one.sid: one for one in guests}, residents)


@dataclass(frozen=True, slots=True)
class Part:
    """A stretch of a bar, in shares. Without a guest it stands for all the small ones."""

    start: float
    width: float
    guest: Guest | None


@dataclass(frozen=True, slots=True)
class Bar:
    """What its parts leave of `share` is the node's own use. `line` is where overload begins."""

    resource: Resource
    share: float
    level: str
    line: float | None = None
    parts: Sequence[Part] = ()


@dataclass(frozen=True, slots=True)
class NodeRow:
    """`state` is empty if there is nothing to remark."""

    name: str
    guests: int
    state: str
    level: str
    bars: Sequence[Bar]
    """Empty for a node without stats."""
    measured: MeasuredLoad


def natural(name: str) -> list[str]:
    """A key by which pve2 comes before pve10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"([0-9]+)", name.casefold())]


def node_row(load: NodeLoad, inventory: Inventory | None = None, settings: Settings | None = None) -> NodeRow:
    """The bars get their parts from the inventory, and their lines from the settings."""
    measured = _measured(load)
    node = inventory.nodes.get(load.name) if inventory else None
    guests = inventory.residents.get(load.name, ()) if inventory else ()
    bars = [_bar(resource, measured, node, guests, settings) for resource in RESOURCES if load.state != "offline"]
    return NodeRow(load.name, load.guests, *_state(load), bars, measured)


def by_need(loads: Iterable[NodeLoad]) -> list[NodeLoad]:
    """Those in trouble first, and then the fullest."""
    return sorted(
        loads, key=lambda load: (_LEVELS.index(_state(load)[1]), -max(_measured(load).cpu, _measured(load).mem))
    )


def by_name(loads: Iterable[NodeLoad]) -> list[NodeLoad]:
    return sorted(loads, key=lambda load: natural(load.name))


def changes(before: Sequence[NodeLoad], after: Sequence[NodeLoad]) -> list[tuple[NodeRow, NodeRow]]:
    """Each node that a plan changes, before and after it. Those that are worst off come first."""
    later = {load.name: node_row(load) for load in after}
    pairs = ((node_row(load), later[load.name]) for load in by_need(before) if load.name in later)
    return [(old, new) for old, new in pairs if old.guests != new.guests or _shares(old) != _shares(new)]


def _shares(row: NodeRow) -> list[float]:
    return [round(bar.share, 3) for bar in row.bars]


def _measured(load: NodeLoad) -> MeasuredLoad:
    return load.measured or MeasuredLoad(load.cpu, load.mem)


def _state(load: NodeLoad) -> tuple[str, str]:
    measured = _measured(load)
    if load.state == "offline":
        return "offline", "critical"
    if load.state != "online":
        return "drained" if load.state == "draining" and not load.guests else load.state, "notice"
    if measured.overloaded or measured.pressed:
        return "overloaded" if measured.overloaded else "under pressure", "critical"
    return ("busy", "warning") if measured.near else ("", "plain")


def _bar(
    resource: Resource, measured: MeasuredLoad, node: Node | None, guests: Sequence[Guest], settings: Settings | None
) -> Bar:
    is_cpu = resource == "cpu"
    share = max(measured.cpu if is_cpu else measured.mem, 0.0)
    is_over = resource in (*measured.overloaded, *measured.pressed)
    level = "critical" if is_over else "warning" if resource in measured.near else ""
    if node is None or not (size := node.maxcpu if is_cpu else node.maxmem):
        return Bar(resource, share, level)
    line = None
    if settings and resource in settings.balancer.resources:
        steady = settings.balancer.steady
        line = steady.cpu_high if is_cpu else steady.memory_high - configured(node, settings).reserve / size
    widths = [((guest.cpu_used if is_cpu else guest.footprint) / size, guest) for guest in guests]
    return Bar(resource, share, level, line, _parts(widths, min(share, 1.0)))


def _parts(widths: list[tuple[float, Guest]], room: float) -> list[Part]:
    """The guests' stats are a little older than the node's, and may share pages, so they are made to fit."""
    total = sum(width for width, _ in widths)
    scale = room / total if total > room else 1.0
    parts, start = [], 0.0
    for width, guest in sorted(widths, key=lambda pair: -pair[0]):
        if width < THINNEST:
            break
        parts.append(Part(start, width * scale, guest))
        start += width * scale
    rest = total * scale - start
    return [*parts, Part(start, rest, None)] if rest > 0.001 else parts
