"""Proxmox's migration tasks: finding one, and reading how it ended."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from crsd.drivers.proxmox.api import Api, ApiError
from crsd.drivers.proxmox.values import rows, table, text, vmid_of

_UPID = re.compile(r"UPID:([\w.-]+):[0-9A-Fa-f]{8}:[0-9A-Fa-f]{8,9}:([0-9A-Fa-f]{8}):([^:\s]+):([^:\s]*):([^:\s]+):")
_REQUEST = "hamigrate"
_REAL = ("qmigrate", "vzmigrate")
# A long migration logs a line each second, and the default limit of 50 would cut off the error at the end.
_LOG_LINES = 100_000
_TIME = re.compile(r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d +")
_CAUSE = re.compile(r"ERROR:|can't |cannot |does not exist|is not available|\bfailed\b|^blocking ", re.IGNORECASE)
_SAYS_NOTHING = re.compile(r"(ERROR: )?migration (aborted|problems|finished with problems)( \(duration [\d:]+\))?")
_BEGINNING = re.compile(r"starting migration of|shutdown CT")
_MOST_CAUSES = 4


@dataclass(frozen=True, slots=True)
class Task:
    upid: str
    node: str
    started_at: int
    type: str
    id: str
    user: str

    @classmethod
    def parse(cls, upid: object) -> "Task | None":
        """The task that a UPID names."""
        match = _UPID.fullmatch(str(upid))
        return cls(match[0], match[1], int(match[2], 16), match[3], match[4], match[5]) if match else None

    @property
    def is_request(self) -> bool:
        """Whether all that it does is to hand a command to HA."""
        return self.type == _REQUEST

    @property
    def path(self) -> str:
        return f"/nodes/{self.node}/tasks/{quote(self.upid, safe='')}"


def is_success(exit_status: str) -> bool:
    """Whether a task says that it did its work."""
    return exit_status == "OK" or exit_status.startswith("WARNINGS")


def list_migrations(api: Api, node: str, sid: str, **filters: str | int) -> list[Task]:
    """A guest's migration tasks on a node, by any user, oldest first."""
    listed = rows(api.get(f"/nodes/{node}/tasks", vmid=vmid_of(sid), limit=1000, **filters))
    if filters.get("source") == "active":
        listed = [row for row in listed if not row.get("endtime")]
    tasks = [task for row in reversed(listed) if (task := Task.parse(row.get("upid")))]
    return sorted((task for task in tasks if task.type in (_REQUEST, *_REAL)), key=lambda task: task.started_at)


def exit_status(api: Api, task: Task) -> str | None:
    """A task's verdict, or None while it runs."""
    status = table(api.get(f"{task.path}/status"))
    return (text(status.get("exitstatus")) or "unexpected status") if status.get("status") == "stopped" else None


def has_begun(api: Api, task: Task) -> bool:
    """Whether a task got past its checks, and so may have stopped or copied the guest."""
    return any(_BEGINNING.search(line) for line in _log(api, task))


def cause_of_failure(api: Api, task: Task, verdict: str) -> str:
    """What a failed task's log gives as the cause. Its verdict alone is often just 'migration aborted'."""
    try:
        lines = _log(api, task)
    except ApiError as error:
        return f"{verdict} (its log cannot be read: {error})"
    causes = (
        text(line.removeprefix("ERROR: "))
        for line in lines
        if _CAUSE.search(line) and not _SAYS_NOTHING.fullmatch(line)
    )
    fallback = "the task died without a verdict" if verdict == "unexpected status" else verdict
    return "; ".join(list(dict.fromkeys(causes))[:_MOST_CAUSES]) or fallback


def _log(api: Api, task: Task) -> list[str]:
    log = rows(api.get(f"{task.path}/log", limit=_LOG_LINES))
    return [_TIME.sub("", str(row.get("t", ""))).removeprefix("TASK ").strip() for row in log]
