"""Follows a migration to its end, and judges it by where the guest is.

A task's verdict proves nothing: 'migration problems' can follow a completed move, and for a guest under HA the task
that we start only queues a command, which the manager may carry out later under another task, or drop.
"""

import contextlib
import threading
import time
from collections.abc import Collection, Iterator

from crsd.drivers.base import DriverError
from crsd.drivers.proxmox.api import Api, ApiError
from crsd.drivers.proxmox.files import PveFiles
from crsd.drivers.proxmox.migration.precheck import NO_QUORUM, refusal_from
from crsd.drivers.proxmox.migration.statistics import with_statistics
from crsd.drivers.proxmox.migration.stranded import advice, read_stranding
from crsd.drivers.proxmox.migration.tasks import (
    Task,
    cause_of_failure,
    exit_status,
    has_begun,
    is_success,
    list_migrations,
    read_log,
)
from crsd.drivers.proxmox.stats.run_state import read_status
from crsd.drivers.proxmox.values import vmid_of
from crsd.model.hypervisor import MigrationSpec, Outcome
from crsd.model.moves import Reason
from crsd.model.words.units import show_duration
from crsd.settings.schema import Settings

_POLLS_PER_PATIENCE = 45
_LONGEST_POLL_S = 2.0
_HA_USER = "root@pam"
_NOT_THE_GUEST = (Reason.LOCKED, Reason.NODE_UNAVAILABLE, Reason.STORAGE)


class MigrationWatch:
    """One migration from `since` on, by this node's clock. Tasks among `earlier` belong to other migrations."""

    def __init__(
        self,
        api: Api,
        files: PveFiles,
        settings: Settings,
        migration: MigrationSpec,
        *,
        since: float,
        earlier: Collection[Task] = (),
    ) -> None:
        self._api = api
        self._files = files
        self._migration = migration
        self._source, self._sid = settings.node, migration.sid
        self._limit_s = settings.agent.migration.timeout
        self._patience_s = settings.agent.proxmox.patience
        self._settle_s = settings.agent.proxmox.stale_after / 3
        self._poll_s = min(_LONGEST_POLL_S, self._patience_s / _POLLS_PER_PATIENCE)
        self._since, self._earlier = since, earlier
        self._began_s = time.monotonic() - max(0.0, time.time() - since)
        self._active_s = self._began_s
        """When something was last seen at work on the guest."""
        self._request: Task | None = None
        self._task: Task | None = None
        self._is_ours = False
        """Whether `_task` is the one that our request led to. After a restart, it can be someone's later one."""
        self._verdict: str | None = None
        self._ha_took_it = False
        self._overdue = ""
        self._untraced = Outcome("refused", "no migration was started", Reason.NO_ANSWER)

    def started(self, upid: object) -> None:
        """Note the reply to the request."""
        self._active_s = time.monotonic()
        self._untraced = Outcome("failed", "Proxmox took the request, but started no migration")
        if task := Task.parse(upid):
            self._note(task)

    def unanswered(self, error: ApiError) -> None:
        """Note that the request may or may not have run."""
        self._active_s = time.monotonic()
        self._untraced = Outcome("failed", f"no migration started after this: {error}", Reason.NO_ANSWER)

    def follow(self, closed: threading.Event) -> Outcome:
        """Wait for the end. Raises DriverError if Proxmox stays out of reach, or once `closed` is set."""
        answered_s = time.monotonic()
        while True:
            try:
                if outcome := self._look():
                    self._await_stats(closed)
                    return outcome
                answered_s = time.monotonic()
            except DriverError:
                if time.monotonic() - answered_s > self._patience_s:
                    raise
            if closed.wait(self._poll_s):
                raise DriverError("the agent stopped watching the migration")

    def _note(self, task: Task) -> None:
        if task.is_request:
            self._request = task
        else:
            own = self._api.token_id()
            for_us = self._task is None and self._request is not None and self._request.user == own
            self._task = task
            self._is_ours = task.user == own or (for_us and task.user == _HA_USER)

    def _look(self) -> Outcome | None:
        members = self._files.members()
        # HA is asked first: whatever it has finished by now shows in the task list below.
        ha = self._files.ha(members.nodes)
        ha_is_busy = ha.is_moving(self._sid)
        self._ha_took_it |= ha_is_busy
        if self._task is None:
            for task in list_migrations(self._api, self._source, self._sid, source="all", since=int(self._since)):
                if task not in self._earlier:
                    self._note(task)
        if self._task and self._verdict is None:
            self._verdict = exit_status(self._api, self._task)
            self._active_s = time.monotonic()
            if self._verdict is None and self._is_ours:
                self._enforce_limit(self._task)
            # Look once more after the task's end, so that all else is read after it.
            return None
        if not members.quorate:
            raise DriverError(f"{NO_QUORUM}, so this node cannot know where {self._sid} is")
        if ha_is_busy:
            return self._wait_for_ha()
        if (home := self._home()) is None:
            return Outcome("failed", f"{self._sid} no longer exists")
        if home not in members.online:
            return None if self._is_patient() else Outcome("unknown", f"{self._sid} is on {home}, which is offline")
        if self._task is None and home == self._source:
            return self._without_task()
        return self._judge(home, members.online, may_yet_start=ha.manages(self._sid))

    def _home(self) -> str | None:
        listing = self._files.listings().get(self._sid)
        return listing.node if listing else None

    def _is_patient(self) -> bool:
        return time.monotonic() - self._active_s < self._patience_s

    def _is_overdue(self) -> bool:
        return time.monotonic() - self._began_s > self._limit_s

    def _enforce_limit(self, task: Task) -> None:
        # Proxmox kills a task 5 s after asking it to stop. That would leave a container stopped and locked, and a VM
        # that has already switched over paused, so those are left to finish.
        if self._overdue or not self._is_overdue() or self._sid.startswith("ct:") or self._home() != self._source:
            return
        limit = f"the time limit of {show_duration(self._limit_s)} (agent.migration.timeout)"
        try:
            self._api.delete(task.path)
            self._overdue = f"cancelled at {limit}"
        except ApiError as error:
            if error.status == 403:
                self._overdue = f"it ran past {limit}, since stopping HA's task needs Sys.Modify"

    def _wait_for_ha(self) -> Outcome | None:
        if not self._is_overdue():
            self._active_s = time.monotonic()
        if self._is_patient():
            return None
        return Outcome("unknown", f"HA has not finished moving {self._sid}, and still may: see `ha-manager status`")

    def _without_task(self) -> Outcome | None:
        if self._request:
            verdict = exit_status(self._api, self._request)
            if verdict is None and not self._is_overdue():
                return None
            if verdict is None:
                return Outcome("unknown", f"the request to HA, task {self._request.upid}, still runs")
            if not is_success(verdict):
                return Outcome("failed", f"HA refused: {cause_of_failure(self._api, self._request, verdict)}")
        if self._is_patient():
            return None
        if self._request or self._ha_took_it:
            return Outcome("failed", "HA started no migration: the journal of pve-ha-crm on its master says why")
        return self._untraced

    def _judge(self, home: str, online: Collection[str], *, may_yet_start: bool) -> Outcome | None:
        sid, target = self._sid, self._migration.target
        status = read_status(self._api, home, sid)
        state = status.state
        reported_success = self._verdict is None or is_success(self._verdict)
        wanted = "running" if self._migration.state == "running" else "stopped"
        # A VM that was paused arrives paused. After a failed task, the same state means that it was not resumed.
        as_before = state == wanted or (wanted == "running" and state == "paused" and reported_success)
        left_locked = status.lock == "migrate"
        if (left_locked or not as_before) and self._is_moved_again(home):
            # Advice to unlock or start the guest would wreck that other migration.
            as_before, left_locked = True, False
        if (not as_before or left_locked) and (may_yet_start or self._verdict is None) and self._is_patient():
            return None

        stranding = None
        if left_locked or not (as_before and reported_success):
            stranding = read_stranding(self._api, sid, home, online)
        remarks = [self._overdue, *self._remarks(home, reported_success), advice(stranding) if stranding else ""]
        if not as_before:
            tool = "pct" if sid.startswith("ct:") else "qm"
            starts = stranding and any(" start " in command for command in stranding.commands)
            fix = f": run `{tool} start {vmid_of(sid)}` there" if state == "stopped" and not starts else ""
            remarks.insert(0, f"{sid} is {state} on {home}{fix}")
        detail = "; ".join(filter(None, remarks))
        if home == target and as_before:
            return self._success(detail)
        return self._failure(detail, unharmed=home == self._source and as_before and not (left_locked or stranding))

    def _remarks(self, home: str, reported_success: bool) -> Iterator[str]:
        if self._task and self._verdict and not reported_success:
            yield cause_of_failure(self._api, self._task, self._verdict)
        if home not in (self._source, self._migration.target):
            yield f"{self._sid} has gone to {home} instead"
        elif home == self._source and reported_success:
            yield f"the task reported success, but {self._sid} is still on {home}"

    def _success(self, detail: str) -> Outcome:
        outcome = Outcome("succeeded", detail)
        # The figures are not worth a doubt about the outcome.
        with contextlib.suppress(DriverError):
            return with_statistics(outcome, read_log(self._api, self._task) if self._task else ())
        return outcome

    def _failure(self, detail: str, *, unharmed: bool) -> Outcome:
        # A container's lock or a dead target shows only once the task runs, and nothing has been tried then. One that
        # is met later must cost an attempt, or a container could be restarted again and again.
        refusal = refusal_from(detail)
        if unharmed and refusal.reason in _NOT_THE_GUEST and self._task and not has_begun(self._api, self._task):
            return refusal
        return Outcome("failed", detail)

    def _is_moved_again(self, home: str) -> bool:
        active = list_migrations(self._api, home, self._sid, source="active")
        return any(task != self._task and not task.is_request for task in active)

    def _await_stats(self, closed: threading.Event) -> None:
        """Give pvestatd one round. The leader takes the reports that follow an outcome as showing its effect."""
        if self._task is None:
            return
        nodes = (self._source, self._migration.target)
        ended_at = int(time.time())
        until_s = time.monotonic() + self._settle_s
        with contextlib.suppress(DriverError):
            while time.monotonic() < until_s:
                lines = self._files.stats(nodes, [self._sid]).values()
                if all(line["ctime"] >= ended_at for line in lines) or closed.wait(self._poll_s):
                    return
