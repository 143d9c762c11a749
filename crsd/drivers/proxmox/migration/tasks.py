"""Proxmox's migration tasks: finding one, and reading how it ended."""

import re
from dataclasses import dataclass
from itertools import takewhile
from urllib.parse import quote

from crsd.drivers.proxmox.api import Api, ApiError, ReadApi
from crsd.drivers.proxmox.values import Row, node_name, rows, table, text, vmid_of

_UPID = re.compile(r"UPID:([\w.-]+):[0-9A-Fa-f]{8}:[0-9A-Fa-f]{8,9}:([0-9A-Fa-f]{8}):([^:\s]+):([^:\s]*):([^:\s]+):")
_REQUEST = "hamigrate"
_REAL = ("qmigrate", "vzmigrate")
# A long migration logs a line each second, and the default limit of 50 would cut off the error at the end.
_LOG_LINES = 100_000
_TIME = re.compile(r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d +")
_CAUSE = re.compile(r"ERROR:|can't |cannot |does not exist|is not available|\bfailed\b|^blocking ", re.IGNORECASE)
_SAYS_NOTHING = re.compile(r"(ERROR: )?migration (aborted|problems|finished with problems)( \(duration [\d:]+\))?")
_BEGINNING = re.compile(r"starting migration of|shutdown CT")
_TARGET = re.compile(r"starting migration of (?:VM|CT) \d+ to node '([^']+)'")
_FROM_TARGET = re.compile(r"\[[\w.-]+\] \S")
_PREAMBLE = re.compile(r"^(ERROR: )?(migration aborted \(duration [\d:]+\): )?")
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
    def is_migration(self) -> bool:
        return self.type in _REAL

    @property
    def path(self) -> str:
        return f"/nodes/{self.node}/tasks/{quote(self.upid, safe='')}"


def is_success(exit_status: str) -> bool:
    """Whether a task says that it did its work."""
    return exit_status == "OK" or exit_status.startswith("WARNINGS")


def verdicts_from(listed: list[Row]) -> dict[Task, str | None]:
    """The tasks in a list, oldest first, each with its verdict unless it still runs."""
    found = [(task, row) for row in reversed(listed) if (task := Task.parse(row.get("upid")))]
    found.sort(key=lambda entry: entry[0].started_at)
    return {task: text(row.get("status")) if row.get("endtime") else None for task, row in found}


def list_tasks(api: ReadApi, node: str, **filters: str | int) -> dict[Task, str | None]:
    """A node's tasks, by any user, as `verdicts_from` gives them."""
    tasks = verdicts_from(rows(api.get(f"/nodes/{node}/tasks", limit=1000, **filters)))
    return {task: end for task, end in tasks.items() if end is None or filters.get("source") != "active"}


def list_migrations(api: Api, node: str, sid: str, **filters: str | int) -> list[Task]:
    """A guest's migration tasks on a node, oldest first."""
    return [
        task for task in list_tasks(api, node, vmid=vmid_of(sid), **filters) if task.is_request or task.is_migration
    ]


def target_in(log: list[str]) -> str:
    """The node that a migration's log names as its target, if it has got that far."""
    return next((node_name(found[1]) for line in log if (found := _TARGET.search(line))), "")


def exit_status(api: Api, task: Task) -> str | None:
    """A task's verdict, or None while it runs."""
    status = table(api.get(f"{task.path}/status"))
    return (text(status.get("exitstatus")) or "unexpected status") if status.get("status") == "stopped" else None


def has_begun(api: Api, task: Task) -> bool:
    """Whether a task got past its checks, and so may have stopped or copied the guest."""
    return any(_BEGINNING.search(line) for line in read_log(api, task))


def cause_of_failure(api: Api, task: Task, verdict: str) -> str:
    """What a failed task's log gives as the cause. Its verdict alone is often just 'migration aborted'."""
    try:
        lines = read_log(api, task)
    except ApiError as error:
        return f"{verdict} (its log cannot be read: {error})"
    # When the target cannot start the VM, the reason is in its own last words, just before the first error.
    first_error = next((index for index, line in enumerate(lines) if line.startswith("ERROR:")), 0)
    last_words = list(takewhile(_FROM_TARGET.match, reversed(lines[:first_error])))[: _MOST_CAUSES - 1]
    causes = (
        text(_PREAMBLE.sub("", line))
        for line in lines
        if line in last_words or (_CAUSE.search(line) and not _SAYS_NOTHING.fullmatch(line))
    )
    fallback = "the task died without a verdict" if verdict == "unexpected status" else verdict
    return "; ".join(list(dict.fromkeys(causes))[:_MOST_CAUSES]) or fallback


def read_log(api: ReadApi, task: Task, start: int = 0, limit: int = _LOG_LINES) -> list[str]:
    """Lines of a task's log, without their times."""
    log = rows(api.get(f"{task.path}/log", start=start, limit=limit))
    return [_TIME.sub("", str(row.get("t", ""))).removeprefix("TASK ").strip() for row in log]
