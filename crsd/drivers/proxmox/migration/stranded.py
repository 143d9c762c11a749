"""Guests that a failed migration has left halted, locked or doubled. All is read from Proxmox, and nothing remembered.

The API does not show a QEMU whose guest belongs to another node. But each start and stop of one is a task there.
"""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from crsd.drivers.proxmox.api import ApiError, ReadApi, optional_rows
from crsd.drivers.proxmox.migration.tasks import Task, is_success, list_tasks, read_log, target_in, verdicts_from
from crsd.drivers.proxmox.stats.run_state import RunStatus, read_status
from crsd.drivers.proxmox.values import number, table, vmid_of
from crsd.model.cluster import Stranding

HALTED_RUN_STATES = ("postmigrate", "finish-migrate", "inmigrate")
_DIED = "unexpected status"
# How far the nodes' clocks may differ when their tasks are put in order.
_SKEW_S = 5

Verdicts = dict[Task, str | None]


def looks_stranded(status: RunStatus) -> bool:
    """Whether a guest's state calls for a look at its tasks. A snapshot freezes a VM too, under its own lock."""
    return status.lock == "migrate" or (not status.lock and status.state in (*HALTED_RUN_STATES, "paused"))


def recent_failures(api: ReadApi, node: str) -> dict[str, str]:
    """By vmid, a VM's latest failed migration: from this node's own record, and the short one of the cluster."""
    own = optional_rows(api, f"/nodes/{node}/tasks", typefilter="qmigrate", errors=1, limit=200) or []
    tasks = verdicts_from(own + (optional_rows(api, "/cluster/tasks") or []))
    return {
        task.id: task.upid for task, end in tasks.items() if task.type == "qmigrate" and end and not is_success(end)
    }


def _is_being_migrated(api: ReadApi, sid: str, online: Collection[str]) -> bool:
    """By the cluster's short list, which spares asking each node about a guest that has just arrived."""
    tasks = verdicts_from(optional_rows(api, "/cluster/tasks") or [])
    return _any_runs({task: end for task, end in tasks.items() if task.id == vmid_of(sid) and task.node in online})


def read_stranding(api: ReadApi, sid: str, home: str, online: Collection[str]) -> Stranding | None:
    """What a failed migration has left of a guest that belongs to `home`. Nothing while any migration of it runs."""
    if _is_being_migrated(api, sid, online):
        return None
    before = read_status(api, home, sid)
    tasks = _tasks_of(api, sid, home, online)
    # A lock that is there before and after the tasks are read is not that of a migration which has just ended.
    if _any_runs(tasks) or read_status(api, home, sid) != before or before.lock not in ("", "migrate"):
        return None
    last = next((task for task in reversed(tasks) if task.is_migration), None)
    case = _Case(sid, home, before, tasks, last, read_log(api, last) if last else [])
    if case.has_left_the_cluster:
        return None
    stray = case.stray_node
    if stray and last and _has_booted_since(api, stray, last):
        stray = ""
    return case.stranding(stray)


def stranded_among(
    api: ReadApi, node: str, states: Mapping[str, RunStatus], online: Collection[str]
) -> dict[str, Stranding]:
    """Those of a node's guests that are stranded now."""
    failures = recent_failures(api, node)
    suspects = [sid for sid, status in states.items() if looks_stranded(status) or vmid_of(sid) in failures]
    return {sid: found for sid in suspects if (found := read_stranding(api, sid, node, online))}


def advice(stranding: Stranding) -> str:
    """The problem and its commands as one sentence."""
    steps = (f"`{command}` {place}" for command, _, place in (line.partition("  # ") for line in stranding.commands))
    return f"{stranding.problem}: run {', then '.join(steps)}"


@dataclass(frozen=True, slots=True)
class _Case:
    sid: str
    home: str
    status: RunStatus
    tasks: Verdicts
    last: Task | None
    """Its latest migration, whose log follows."""
    log: list[str]

    @property
    def failed(self) -> bool:
        return self.last is not None and not is_success(self.tasks[self.last] or "")

    @property
    def has_left_the_cluster(self) -> bool:
        """A migration to another cluster leaves the old copy stopped and locked, on purpose."""
        sent = self.last is not None and self.last.node == self.home and not self.failed
        return sent and self.status.state == "stopped"

    @property
    def stray_node(self) -> str:
        if self.last is None or not self.failed or self.sid.startswith("ct:"):
            return ""
        if self.last.node == self.home:
            target = target_in(self.log)
            return target if self._done_since(target, "qmstart", "qmstop")[-1:] == ["qmstart"] else ""
        was_live = self._logged("starting online/live migration")
        left = was_live and (self.tasks[self.last] == _DIED or self._logged("stopping vm failed"))
        return self.last.node if left and not self._done_since(self.last.node, "qmstop") else ""

    @property
    def is_halted(self) -> bool:
        if self.status.state != "paused" or self.last is None:
            return self.status.state in HALTED_RUN_STATES
        not_resumed = self.tasks[self.last] == _DIED or any("ERR" in line and "resume" in line for line in self.log)
        touched = self._done_since(self.home, "qmpause", "qmsuspend", "qmresume")
        return self.failed and self.last.node != self.home and not_resumed and not touched

    def stranding(self, stray: str) -> Stranding | None:
        vmid = vmid_of(self.sid)
        tool = "pct" if self.sid.startswith("ct:") else "qm"
        locked = self.status.lock == "migrate"
        problems, commands = [], []
        if stray:
            problems.append(f"doubled by a stray QEMU on {stray}")
            # Unlike `qm stop`, this cannot be run on the wrong node. Proxmox refuses it once the guest has left home.
            commands.append(
                f"pvesh create /nodes/{stray}/qemu/{vmid}/status/stop --skiplock 1 --migratedfrom {self.home}"
            )
        if locked:
            problems.append("still locked")
            commands.append(f"{tool} unlock {vmid}")
        if self.is_halted:
            problems.append(f"halted ({self.status.state})")
        # QEMU goes on with a migration whose task has died, and then freezes. A VM that runs ignores the command.
        if self.is_halted or (stray and locked and self.status.state == "running"):
            commands.append(f"qm resume {vmid}")
        if locked and self.failed and self.status.state == "stopped" and self._logged("shutdown CT"):
            problems.append("shut down")
            commands.append(f"pct start {vmid}")
        if not problems:
            return None
        return Stranding(f"it is {' and '.join(problems)}", tuple(f"{line}  # on {self.home}" for line in commands))

    def _logged(self, words: str) -> bool:
        return any(words in line for line in self.log)

    def _done_since(self, node: str, *kinds: str) -> list[str]:
        """The tasks of these types that have done their work on a node since the migration began, in order."""
        began = self.last.started_at - _SKEW_S if self.last else 0
        done = [task for task, end in self.tasks.items() if task.started_at >= began and is_success(end or "")]
        return [task.type for task in done if task.node == node and task.type in kinds]


def _any_runs(tasks: Verdicts) -> bool:
    moving = ("hamigrate", "qmtunnel", "vztunnel")
    return any(end is None and (task.is_migration or task.type in moving) for task, end in tasks.items())


def _tasks_of(api: ReadApi, sid: str, home: str, online: Collection[str]) -> Verdicts:
    tasks: Verdicts = {}
    for node in online:
        try:
            tasks |= list_tasks(api, node, vmid=vmid_of(sid), source="all")
        except ApiError as error:
            if node == home or not error.concerns_one_node:
                raise
    return dict(sorted(tasks.items(), key=lambda entry: entry[0].started_at))


def _has_booted_since(api: ReadApi, node: str, task: Task) -> bool:
    try:
        uptime = number(table(api.get(f"/nodes/{node}/status")).get("uptime"))
    except ApiError as error:
        if not error.concerns_one_node:
            raise
        return False
    return uptime is not None and time.time() - uptime > task.started_at
