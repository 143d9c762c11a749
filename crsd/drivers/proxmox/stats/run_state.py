"""Whether guests run, asked of the API: the stats in .rrd can be ten seconds old, and name no process."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

from crsd.drivers.proxmox.api import ApiError, ReadApi
from crsd.drivers.proxmox.stats.entries import size
from crsd.drivers.proxmox.values import guest_path, number, rows, sid_of, table, text


@dataclass(frozen=True, slots=True)
class RunStatus:
    state: str
    """'stopped', 'running', or another of QEMU's run states, such as 'paused'."""
    lock: str = ""
    machine: str = field(default="", compare=False)
    """The machine version of a VM that runs."""


class Run(NamedTuple):
    started_at: float
    mark: str
    """It names the process."""
    resident: int = 0
    """A VM's memory as its host sees it."""


def read_status(api: ReadApi, node: str, sid: str) -> RunStatus:
    """A guest's state now."""
    path = f"{guest_path(node, sid)}/status/current"
    reply = table(api.get(path))
    if not (state := text(reply.get("qmpstatus") or reply.get("status"))):
        raise ApiError(f"GET {path}: the reply names no state", 200)
    return RunStatus(state, text(reply.get("lock")), text(reply.get("running-machine")))


def read_runs(api: ReadApi, node: str, kinds: tuple[str, ...] = ("qemu", "lxc")) -> dict[str, Run]:
    """The guests that run on a node."""
    runs = {}
    for kind in kinds:
        for row in rows(api.get(f"/nodes/{node}/{kind}")):
            if (pid := number(row.get("pid"))) and (uptime := number(row.get("uptime"))) is not None:
                resident = size(row.get("mem")) if kind == "qemu" else 0
                runs[sid_of(kind, row.get("vmid"))] = Run(time.time() - uptime, f"pid {pid:.0f}", resident or 0)
    return runs


def read_locks(api: ReadApi, node: str) -> dict[str, str]:
    """The lock of each guest on a node."""
    listed = ((kind, row) for kind in ("qemu", "lxc") for row in rows(api.get(f"/nodes/{node}/{kind}")))
    return {sid_of(kind, row.get("vmid")): text(row.get("lock")) for kind, row in listed}
