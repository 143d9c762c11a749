"""What a node's running tasks are doing with its guests: backing them up, or sending them away."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from crsd.drivers.proxmox.api import ApiError, ReadApi
from crsd.drivers.proxmox.ha.manager import Ha
from crsd.drivers.proxmox.inventory.backups import EVERY_GUEST, Selection
from crsd.drivers.proxmox.migration.tasks import Task, list_tasks, read_log, target_in
from crsd.drivers.proxmox.values import vmid_of, words
from crsd.model.cluster import Guest, Objection

_PAGE = 500
_UNREAD_TASKS = Objection(
    "crsd cannot read its node's running tasks, so it cannot see whether a backup is waiting for the guest",
    "check `pvenode task list --source active` there",
    "backup",
)
_COMMAND = re.compile(r"INFO: starting new backup job: vzdump (.*)", re.DOTALL)
_DEALT_WITH = re.compile(
    r"INFO: Finished Backup of VM (\d+)|ERROR: Backup of VM (\d+) failed|INFO: skip external VMs:(.*)"
)


@dataclass(frozen=True, slots=True)
class RunningBackup:
    """A job fixes its list at its start, and locks each guest only in its turn. One that has left by then is missed."""

    selection: Selection = EVERY_GUEST
    """A job that waits for another has not logged its own yet."""
    done: frozenset[str] = frozenset()
    lines_read: int = 0


@dataclass(frozen=True, slots=True)
class Activity:
    backups: Mapping[Task, RunningBackup] = field(default_factory=dict)
    migrations: Mapping[Task, str] = field(default_factory=dict)
    """Each with its target, once its log names that."""
    is_known: bool = True

    def target_of(self, sid: str) -> str:
        return next((target for task, target in self.migrations.items() if task.id == vmid_of(sid)), "")

    def is_moving(self, sid: str) -> bool:
        return any(task.id == vmid_of(sid) for task in self.migrations)

    def locked(self, guest: Guest, pool: str | None) -> Guest:
        """The guest with the lock that a task has yet to take, or with the risk that crsd cannot tell."""
        if not self.is_known:
            return replace(guest, objections=(*guest.objections, _UNREAD_TASKS))
        vmid = vmid_of(guest.sid)
        if guest.lock:
            return guest
        if self.is_moving(guest.sid):
            return replace(guest, lock="migrate")
        waits = (vmid not in job.done and job.selection.takes(vmid, pool) is not False for job in self.backups.values())
        return replace(guest, lock="backup") if any(waits) else guest


def leaving(sids: Iterable[str], node: str, ha: Ha, activity: Activity, nodes: Collection[str]) -> dict[str, str]:
    """Of a node's guests, those that are on their way or that HA is about to send, with their targets."""
    targets = {sid: activity.target_of(sid) or (ha.is_moving(sid) and ha.status.targets.get(sid)) for sid in sids}
    return {sid: target for sid, target in targets.items() if target and target != node and target in nodes}


def read_activity(api: ReadApi, node: str, before: Activity | None = None) -> Activity:
    """Ask a node for its running tasks, and for those lines of their logs that have been written since `before`."""
    before = before or Activity()
    backups, migrations = {}, {}
    for task in list_tasks(api, node, source="active"):
        if task.type == "vzdump":
            backups[task] = _read_on(api, task, before.backups.get(task, RunningBackup()))
        elif task.is_migration:
            migrations[task] = before.migrations.get(task) or target_in(_page(api, task, 0))
    return Activity(backups, migrations)


def _read_on(api: ReadApi, task: Task, backup: RunningBackup) -> RunningBackup:
    if task.id:
        return RunningBackup(Selection(vmids=frozenset({task.id})))
    while True:
        lines = _page(api, task, backup.lines_read)
        for line in lines:
            if command := _COMMAND.match(line):
                backup = replace(backup, selection=Selection.of_command(command[1]))
            elif found := _DEALT_WITH.match(line):
                backup = replace(backup, done=backup.done.union(words("".join(found.groups("")))))
        # The last line may be unfinished, or stand for a log that is still empty, so it is read again.
        backup = replace(backup, lines_read=backup.lines_read + max(0, len(lines) - 1))
        if len(lines) != _PAGE:
            return backup


def _page(api: ReadApi, task: Task, start: int) -> list[str]:
    try:
        return read_log(api, task, start=start, limit=_PAGE)
    except ApiError as error:
        if not error.concerns_one_guest:
            raise
        return []
