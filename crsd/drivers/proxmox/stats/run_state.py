"""Whether guests run, asked of the API: the stats in .rrd can be ten seconds old, and name no process."""

import time
from dataclasses import dataclass

from crsd.drivers.proxmox.api import ApiError, ReadApi
from crsd.drivers.proxmox.values import guest_path, number, rows, sid_of, table, text


@dataclass(frozen=True, slots=True)
class RunStatus:
    state: str
    """'stopped', 'running', or another of QEMU's run states, such as 'paused'."""
    lock: str = ""


def read_status(api: ReadApi, node: str, sid: str) -> RunStatus:
    """A guest's state now."""
    path = f"{guest_path(node, sid)}/status/current"
    reply = table(api.get(path))
    if not (state := text(reply.get("qmpstatus") or reply.get("status"))):
        raise ApiError(f"GET {path}: the reply names no state", 200)
    return RunStatus(state, text(reply.get("lock")))


def read_runs(api: ReadApi, node: str) -> dict[str, tuple[float, str]]:
    """For each guest that runs on a node: when it was started, and a mark of its process."""
    runs = {}
    for kind in ("qemu", "lxc"):
        for row in rows(api.get(f"/nodes/{node}/{kind}")):
            if (pid := number(row.get("pid"))) and (uptime := number(row.get("uptime"))) is not None:
                runs[sid_of(kind, row.get("vmid"))] = time.time() - uptime, f"pid {pid:.0f}"
    return runs
