"""One node's stats over time: which of them are fresh, and which zeros are real."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from crsd.drivers.base import DriverError
from crsd.drivers.pressure import kernel_pressure
from crsd.drivers.proxmox.files import PveFiles
from crsd.drivers.proxmox.stats.entries import guest_from, node_from, size
from crsd.drivers.proxmox.values import Row
from crsd.files.text import to_text
from crsd.model.cluster import Guest, Node
from crsd.model.words.units import show_duration

PROC = Path("/proc")
ARCSTATS = Path("/proc/spl/kstat/zfs/arcstats")


@dataclass(frozen=True, slots=True)
class NodeStats:
    node: Node
    guests: list[Guest]
    starts: dict[str, float]
    """When each running guest was started, give or take some seconds."""
    run_states: dict[str, str]


class StatsReader:
    """Remembers each object's last whole line, which stands in for a torn one for as long as it is fresh itself."""

    def __init__(self, files: PveFiles, node: str, stale_after_s: float) -> None:
        self._files = files
        self._node = node
        self._stale_after_s = stale_after_s
        self._lines: dict[str, Row] = {}
        self._sudden_zeros: set[str] = set()

    def read(self, sids: Collection[str]) -> NodeStats:
        """The node and these guests now. Proxmox keeps a line for five minutes after its sender has fallen silent."""
        self._remember(sids)
        node = self._read_node()
        guests, starts = [], {}
        for sid in sids:
            line = self._lines.get(sid, {})
            if line and not self._is_fresh(line):
                line = {**line, "status": "unknown"}
            guest = guest_from(sid, self._node, line, trust_zero=node.cpu is not None and sid not in self._sudden_zeros)
            guests.append(guest)
            if guest.state == "running" and line["uptime"] is not None:
                starts[sid] = line["ctime"] - line["uptime"]
        return NodeStats(node, guests, starts, {sid: self._lines.get(sid, {}).get("status", "") for sid in sids})

    def _remember(self, sids: Collection[str]) -> None:
        before = self._lines
        self._lines = {name: before[name] for name in (self._node, *sids) if name in before}
        self._lines |= self._files.stats([self._node], sids)
        # The first sample of a new process, or of a restarted pvestatd, is 0. An idle guest says so twice.
        self._sudden_zeros = {
            name
            for name, line in self._lines.items()
            if line["cpu"] == 0
            and name in before
            and (name in self._sudden_zeros if line["ctime"] == before[name]["ctime"] else before[name]["cpu"] != 0)
        }

    def _is_fresh(self, line: Row) -> bool:
        return bool(abs(time.time() - line["ctime"]) <= self._stale_after_s)

    def _read_node(self) -> Node:
        line = self._lines.get(self._node, {})
        node = node_from(self._node, line)
        if node is None:
            raise DriverError(
                f"{self._node} is up, but {self._files.root / '.rrd'} has no stats for it: is pvestatd running?"
            )
        if not self._is_fresh(line):
            age = time.time() - line["ctime"]
            when = f"{show_duration(age)} old" if age > 0 else "dated in the future"
            raise DriverError(
                f"{self._node} is up, but its stats are {when}: pvestatd has stopped, or hangs on a storage"
            )
        if "arcsize" in line:
            return node
        return replace(node, arcsize=min(_zfs_cache(), node.mem or 0), pressure=kernel_pressure(PROC))


def _zfs_cache() -> int:
    """The size of the ZFS cache, which the lines of version 8 leave out."""
    try:
        counters = [line.split() for line in to_text(ARCSTATS.read_bytes()).splitlines()]
    except OSError:
        return 0
    return next((size(fields[-1]) or 0 for fields in counters if fields[:1] == ["size"]), 0)
