"""The lines of /etc/pve/.rrd, in the layouts of Proxmox VE 8 and 9."""

import io
from collections.abc import Iterable
from dataclasses import dataclass

from crsd.drivers.proxmox.values import Row, number, vmid_of
from crsd.files.text import to_text

_NODE = {"uptime": 0, "ctime": 2, "maxcpu": 4, "cpu": 5, "maxmem": 7, "mem": 8}
_NODE_9 = _NODE | {"arcsize": 16, "pressurecpusome": 17, "pressurememorysome": 20}
_GUEST = {"uptime": 0, "name": 1, "status": 2, "template": 3, "ctime": 4, "maxcpu": 5, "cpu": 6, "maxmem": 7, "mem": 8}
_WORDS = ("name", "status")
# A line of version 9 is preferred, unless its guest has gone to an older node and left it behind.
_HEAD_START_S = 5


@dataclass(frozen=True, slots=True)
class _Layout:
    prefix: str
    width: int
    columns: dict[str, int]
    head_start_s: int = 0


_NODE_LAYOUTS = (_Layout("pve2-node/", 15, _NODE), _Layout("pve-node-9.0/", 22, _NODE_9, _HEAD_START_S))
_GUEST_LAYOUTS = (
    _Layout("pve2.3-vm/", 15, _GUEST),
    _Layout("pve-vm-9.0/", 22, _GUEST | {"memhost": 15}, _HEAD_START_S),
)


def parse_rrd(data: bytes, nodes: Iterable[str], sids: Iterable[str]) -> dict[str, Row]:
    """The stats of these nodes and guests, by name or sid, each with its `ctime`. A damaged line is left out."""
    wanted = {f"{layout.prefix}{node}".encode(): (node, layout) for node in nodes for layout in _NODE_LAYOUTS}
    wanted |= {f"{layout.prefix}{vmid_of(sid)}".encode(): (sid, layout) for sid in sids for layout in _GUEST_LAYOUTS}
    found: dict[str, Row] = {}
    ranks: dict[str, float] = {}
    for line in io.BytesIO(data):
        key, _, values = line.partition(b":")
        # A line without its end has been cut short.
        if key in wanted and values.endswith(b"\n"):
            name, layout = wanted[key]
            row = _row(to_text(values[:-1]), layout)
            if row and (rank := row["ctime"] + layout.head_start_s) >= ranks.get(name, 0):
                found[name], ranks[name] = row, rank
    return found


def _row(line: str, layout: _Layout) -> Row | None:
    values = line.split(":")
    # The file can be rebuilt in mid-read, which splices two lines. A slash is then what is left of the second key.
    if len(values) < layout.width or "/" in line:
        return None
    row: dict[str, str | float | None] = {}
    for name, column in layout.columns.items():
        row[name] = values[column] if name in _WORDS else number(values[column])
        if row[name] is None and values[column] not in ("U", ""):
            return None
    return row if row["ctime"] and row.get("template") in (None, 0, 1) else None
