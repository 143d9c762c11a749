"""The static facts of one node's guests, fetched in the background so that a hanging API never delays a sample."""

import math
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from crsd.drivers.proxmox.api import Api, ApiError
from crsd.drivers.proxmox.inventory.guests import Needs, read_needs, read_preconditions, with_preconditions
from crsd.drivers.proxmox.inventory.nodes import Inventory, PveNode, read_host, read_inventory
from crsd.drivers.proxmox.stats.run_state import read_runs
from crsd.drivers.proxmox.values import text

Value = TypeVar("Value")

# A guest's configuration is read again when it changes, and a node's hardware seldom does.
_SLOW_REFRESHES = 10
# A fact outlives two failed refreshes, and is then no longer used.
_LIFETIMES = 3
# How far two estimates of a guest's start may differ: Proxmox takes uptime and time of day at different moments.
_START_JITTER_S = 15


@dataclass(frozen=True, slots=True)
class GuestVersion:
    """A guest on this node, with all that makes its facts out of date when it changes."""

    version: object
    running: bool


@dataclass(frozen=True, slots=True)
class _Dated(Generic[Value]):
    value: Value
    read_s: float

    def is_older(self, age_s: float) -> bool:
        return time.monotonic() - self.read_s >= age_s


@dataclass(frozen=True, slots=True)
class _Read:
    """A guest's needs as last read, and why they could not be read again, if so."""

    of: GuestVersion
    needs: Needs
    error: str = ""


class _Fetcher:
    """Runs one job at a time on a thread of its own, and keeps the reason if the last one failed."""

    def __init__(self) -> None:
        self.error = ""
        self._thread: threading.Thread | None = None

    def start(self, job: Callable[[], None]) -> threading.Thread | None:
        if self._thread and self._thread.is_alive():
            return None
        self._thread = threading.Thread(target=self._run, args=(job,), name="proxmox-facts", daemon=True)
        self._thread.start()
        return self._thread

    def _run(self, job: Callable[[], None]) -> None:
        try:
            job()
            self.error = ""
        except ApiError as error:
            self.error = str(error)


class InventoryCache:
    """A cache that one thread asks. Each kind of fact has its own fetcher, so that a silent node delays no other."""

    def __init__(self, api: Api, node: str, refresh_s: float) -> None:
        self._api, self._node = api, node
        self._refresh_s = refresh_s
        self._slow_s = refresh_s * _SLOW_REFRESHES
        self._for_inventory = _Fetcher()
        self._for_peers = _Fetcher()
        self._for_guests = _Fetcher()
        self._for_runs = _Fetcher()
        self._inventory: _Dated[Inventory] | None = None
        self._peers: dict[str, _Dated[PveNode | None]] = {}
        self._guests: dict[str, _Dated[_Read]] = {}
        self._runs: _Dated[dict[str, tuple[float, str]]] = _Dated({}, -math.inf)
        self._closed = False

    def refresh(
        self, guests: Mapping[str, GuestVersion], starts: Mapping[str, float], online: Collection[str], wait_s: float
    ) -> None:
        """Begin to fetch what is missing or due, and wait a moment for it. `starts` are running guests' start times."""
        peers = [node for node in online if node != self._node]
        _keep_only(self._guests, guests)
        _keep_only(self._peers, peers)
        due_guests = {sid: guests[sid] for sid in self._due_guests(guests)}
        due_peers = [node for node in peers if self._peer_is_due(node)]
        unmarked = len(self.marks(starts)) < len(starts)
        fetches = (
            (
                self._inventory is None or self._inventory.is_older(self._refresh_s),
                self._for_inventory,
                self._read_inventory,
            ),
            (due_peers, self._for_peers, lambda: self._read_peers(due_peers)),
            (due_guests, self._for_guests, lambda: self._read_guests(due_guests)),
            (starts and (unmarked or self._runs.is_older(self._slow_s)), self._for_runs, self._read_runs),
        )
        until_s = time.monotonic() + wait_s
        for thread in [fetcher.start(job) for due, fetcher, job in fetches if due]:
            if thread:
                thread.join(max(0.0, until_s - time.monotonic()))

    def inventory(self) -> Inventory | None:
        """What the nodes offer, if that is known."""
        if self._inventory is None or self._inventory.is_older(self._refresh_s * _LIFETIMES):
            return None
        peers = self._peers.copy().items()
        hosts = {
            node: host.value for node, host in peers if host.value and not host.is_older(self._slow_s * _LIFETIMES)
        }
        return replace(self._inventory.value, hosts={**hosts, **self._inventory.value.hosts})

    def needs(self, sid: str, present: GuestVersion) -> tuple[Needs, str]:
        """A guest's needs as last read, and unless they can be relied on, a blocker that says why not."""
        entry = self._guests.get(sid)
        if entry is None:
            return Needs(), "a configuration that has not been read yet"
        if entry.value.error:
            return entry.value.needs, text(f"a configuration that cannot be read ({entry.value.error})")
        outdated = entry.value.of != present or entry.is_older(self._slow_s * _LIFETIMES)
        return entry.value.needs, "a change of configuration that has not been read yet" if outdated else ""

    def marks(self, starts: Mapping[str, float]) -> dict[str, str]:
        """For the guests whose present run is known: its process id, which unlike its start time does not jitter."""
        runs = self._runs.value
        return {sid: runs[sid][1] for sid in starts.keys() & runs if abs(runs[sid][0] - starts[sid]) <= _START_JITTER_S}

    def obstacle(self, guests: Collection[str]) -> str:
        """Why the node can take no part yet. A guest whose tags are unknown might have to stay apart from another."""
        if self.inventory() is None:
            return self._for_inventory.error or "the Proxmox API has not answered yet"
        if any(sid not in self._guests for sid in guests):
            return self._for_guests.error or "the guests' configurations are still being read"
        return ""

    def close(self) -> None:
        """Make the fetchers end after their present request."""
        self._closed = True

    def _due_guests(self, guests: Mapping[str, GuestVersion]) -> list[str]:
        """New guests first, then changed ones, then a few of those whose facts are merely old."""
        new = []
        changed = []
        old = []
        for sid, present in guests.items():
            entry = self._guests.get(sid)
            if entry is None:
                new.append(sid)
            elif entry.value.of != present or entry.is_older(self._slow_s * _LIFETIMES):
                changed.append(sid)
            elif entry.is_older(self._refresh_s if entry.value.error else self._slow_s):
                old.append((entry.read_s, sid))
        return new + changed + [sid for _, sid in sorted(old)[: len(guests) // _SLOW_REFRESHES + 1]]

    def _peer_is_due(self, node: str) -> bool:
        entry = self._peers.get(node)
        return entry is None or entry.is_older(self._slow_s if entry.value else self._refresh_s)

    def _read_inventory(self) -> None:
        self._inventory = _Dated(read_inventory(self._api, self._node), time.monotonic())

    def _read_peers(self, nodes: list[str]) -> None:
        for node in nodes:
            if self._closed:
                return
            try:
                self._peers[node] = _Dated(read_host(self._api, node), time.monotonic())
            except ApiError as error:
                if not error.concerns_one_node:
                    raise
                self._peers[node] = _Dated(None, time.monotonic())

    def _read_guests(self, guests: Mapping[str, GuestVersion]) -> None:
        for sid, present in guests.items():
            if self._closed:
                return
            try:
                read = _Read(present, self._read_needs(sid, present.running))
            except ApiError as error:
                if not error.concerns_one_guest:
                    raise
                read = _Read(present, self.needs(sid, present)[0], str(error))
            self._guests[sid] = _Dated(read, time.monotonic())

    def _read_needs(self, sid: str, running: bool) -> Needs:
        needs = read_needs(self._api, self._node, sid, running)
        # The preconditions are costly, tell more only of devices and snapshots, and are refused for a locked guest.
        if sid.startswith("vm:") and (needs.devices or needs.has_snapshots) and not needs.lock:
            return with_preconditions(needs, read_preconditions(self._api, self._node, sid))
        return needs

    def _read_runs(self) -> None:
        self._runs = _Dated(read_runs(self._api, self._node), time.monotonic())


def _keep_only(cache: dict[str, Value], wanted: Collection[str]) -> None:
    for key in cache.copy().keys() - set(wanted):
        del cache[key]
