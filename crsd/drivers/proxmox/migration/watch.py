"""What the tasks tell of one node's guests, kept up to date in the background."""

import math
import time
from collections.abc import Collection, Mapping

from crsd.drivers.proxmox.api import Api, ApiError
from crsd.drivers.proxmox.background import Dated, Fetcher, wait_for
from crsd.drivers.proxmox.migration.activity import Activity, read_activity
from crsd.drivers.proxmox.migration.stranded import looks_stranded, read_stranding, recent_failures
from crsd.drivers.proxmox.stats.run_state import RunStatus
from crsd.drivers.proxmox.values import vmid_of
from crsd.model.cluster import Stranding

_SLOW_REFRESHES = 30

GuestStates = Mapping[str, tuple[object, RunStatus]]
"""By sid: the version of its configuration, and its state."""


class TaskWatch:
    """One thread asks it. While nothing is wrong it makes one request for each sample, and two for each refresh."""

    def __init__(self, api: Api, node: str, interval_s: float, refresh_s: float) -> None:
        self._api = api
        self._node = node
        self._interval_s = interval_s
        self._refresh_s = refresh_s
        self._for_activity = Fetcher()
        self._for_stranded = Fetcher()
        self._activity = Dated(Activity(), -math.inf)
        self._failures: Dated[dict[str, str]] = Dated({}, -math.inf)
        self._examined: dict[str, Dated[object]] = {}
        """What each suspect looked like when it was last examined."""
        self._stranded: dict[str, Stranding] = {}

    def refresh_activity(self, until_s: float) -> None:
        """Ask for the running tasks, and leave most of the time until then to other facts."""
        if self._activity.is_older(self._interval_s / 2):
            wait_for([self._for_activity.start(self._read_activity)], (time.monotonic() + until_s) / 2)

    def activity(self) -> Activity:
        """The tasks that run, unless they have not been read for too long."""
        return Activity(is_known=False) if self._activity.is_older(3 * self._refresh_s) else self._activity.value

    def stranded(self, guests: GuestStates, online: Collection[str] | None, until_s: float) -> dict[str, Stranding]:
        """Which of these guests are stranded. With `online` None nothing is asked, and what is known stands."""
        if online is not None and (self._failures.is_older(self._refresh_s) or self._due(guests)):
            wait_for([self._for_stranded.start(lambda: self._examine(guests, online))], until_s)
        return {sid: found for sid, found in self._stranded.copy().items() if sid in guests}

    def _due(self, guests: GuestStates) -> dict[str, object]:
        due: dict[str, object] = {}
        for sid, (version, status) in guests.items():
            failure = self._failures.value.get(vmid_of(sid))
            if not (failure or looks_stranded(status) or sid in self._stranded):
                continue
            last = self._examined.get(sid)
            if last is None or last.value != (version, status, failure) or last.is_older(self._age_s(sid, status)):
                due[sid] = (version, status, failure)
        return due

    def _age_s(self, sid: str, status: RunStatus) -> float:
        """How long a verdict stands while nothing here changes."""
        if sid in self._stranded:
            return self._refresh_s
        # A lock that is a running task's can be left behind at any moment.
        if looks_stranded(status) and status != RunStatus("paused"):
            return self._interval_s / 2
        return self._refresh_s * _SLOW_REFRESHES

    def _read_activity(self) -> None:
        self._activity = Dated(read_activity(self._api, self._node, self._activity.value), time.monotonic())

    def _examine(self, guests: GuestStates, online: Collection[str]) -> None:
        if self._failures.is_older(self._refresh_s):
            self._failures = Dated(recent_failures(self._api, self._node), time.monotonic())
        self._examined = {sid: last for sid, last in self._examined.items() if sid in guests}
        self._stranded = {sid: found for sid, found in self._stranded.items() if sid in guests}
        for sid, looks in self._due(guests).items():
            try:
                found = read_stranding(self._api, sid, self._node, online)
            except ApiError as error:
                if not error.concerns_one_guest:
                    raise
                found = self._stranded.get(sid)
            self._examined[sid] = Dated(looks, time.monotonic())
            if found:
                self._stranded[sid] = found
            else:
                self._stranded.pop(sid, None)
