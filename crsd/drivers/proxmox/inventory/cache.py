"""The static facts of one node's guests, fetched in the background so that a hanging API never delays a sample."""

import math
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from crsd.drivers.proxmox.api import Api, ApiError
from crsd.drivers.proxmox.background import Dated, Fetcher, wait_for
from crsd.drivers.proxmox.inventory.guests import Needs, read_needs
from crsd.drivers.proxmox.inventory.nodes import Inventory, PveNode, read_host, read_inventory
from crsd.drivers.proxmox.stats.run_state import Run, read_runs
from crsd.drivers.proxmox.values import blocker

Value = TypeVar("Value")

# A guest's configuration is read again when it changes, and a node's hardware seldom does.
_SLOW_REFRESHES = 10
# A fact outlives two failed refreshes, and is then no longer used.
_LIFETIMES = 3
# How far two estimates of a guest's start may differ: Proxmox takes uptime and time of day at different moments.
_START_JITTER_S = 15
_UNREAD_CHANGE = blocker("a change of configuration that has not been read yet", "wait a moment")


@dataclass(frozen=True, slots=True)
class GuestVersion:
    """A guest on this node, with all that makes its facts out of date when it changes."""

    version: object
    running: bool
    run: str | None = None
    """The mark of its process, while the nodes' machine versions differ: a restart can change its own."""


@dataclass(frozen=True, slots=True)
class _Read:
    """A guest's needs as last read, and why they could not be read again, if so."""

    of: GuestVersion
    needs: Needs
    error: str = ""


class InventoryCache:
    """A cache that one thread asks. Each kind of fact has its own fetcher, so that a silent node delays no other."""

    def __init__(self, api: Api, node: str, refresh_s: float) -> None:
        self._api, self._node = api, node
        self._refresh_s = refresh_s
        self._slow_s = refresh_s * _SLOW_REFRESHES
        self._for_inventory = Fetcher()
        self._for_peers = Fetcher()
        self._for_guests = Fetcher()
        self._for_runs = Fetcher()
        self._inventory: Dated[Inventory] | None = None
        self._peers: dict[str, Dated[PveNode | None]] = {}
        self._guests: dict[str, Dated[_Read]] = {}
        self._runs: Dated[dict[str, Run]] = Dated({}, -math.inf)
        self._closed = False

    def refresh(
        self, guests: Mapping[str, GuestVersion], starts: Mapping[str, float], online: Collection[str], until_s: float
    ) -> None:
        """Begin to fetch what is missing or due, and wait a moment for it. `starts` are running guests' start times."""
        peers = [node for node in online if node != self._node]
        _keep_only(self._guests, guests)
        _keep_only(self._peers, peers)
        due_guests = {sid: guests[sid] for sid in self._due_guests(guests)}
        due_peers = [node for node in peers if self._peer_is_due(node)]
        unmarked = len(self.runs(starts)) < len(starts)
        # On version 8 the runs also tell what each VM costs its host.
        own = self._inventory.value.hosts[self._node] if self._inventory else None
        runs_due = self._runs.is_older(self._refresh_s if own and own.release < 9 else self._slow_s)
        fetches = (
            (
                self._inventory is None or self._inventory.is_older(self._refresh_s),
                self._for_inventory,
                self._read_inventory,
            ),
            (due_peers, self._for_peers, lambda: self._read_peers(due_peers)),
            (due_guests, self._for_guests, lambda: self._read_guests(due_guests)),
            (starts and (unmarked or runs_due), self._for_runs, self._read_runs),
        )
        wait_for((fetcher.start(job) for due, fetcher, job in fetches if due), until_s)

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
            return Needs(), blocker("a configuration that has not been read yet", "wait a moment")
        if entry.value.error:
            return entry.value.needs, blocker(
                f"a configuration that cannot be read: {entry.value.error}", "run crsd doctor"
            )
        outdated = entry.value.of != present or entry.is_older(self._slow_s * _LIFETIMES)
        return entry.value.needs, _UNREAD_CHANGE if outdated else ""

    def runs(self, starts: Mapping[str, float]) -> dict[str, Run]:
        """The guests whose present run is known. Its process id, unlike its start time, does not jitter."""
        runs = self._runs.value
        return {
            sid: runs[sid] for sid in starts.keys() & runs if abs(runs[sid].started_at - starts[sid]) <= _START_JITTER_S
        }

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
        self._inventory = Dated(read_inventory(self._api, self._node), time.monotonic())

    def _read_peers(self, nodes: list[str]) -> None:
        for node in nodes:
            if self._closed:
                return
            try:
                self._peers[node] = Dated(read_host(self._api, node), time.monotonic())
            except ApiError as error:
                if not error.concerns_one_node:
                    raise
                self._peers[node] = Dated(None, time.monotonic())

    def _read_guests(self, guests: Mapping[str, GuestVersion]) -> None:
        for sid, present in guests.items():
            if self._closed:
                return
            try:
                read = _Read(present, self._read_needs(sid, present))
            except ApiError as error:
                if not error.concerns_one_guest:
                    raise
                read = _Read(present, self.needs(sid, present)[0], str(error))
            self._guests[sid] = Dated(read, time.monotonic())

    def _read_needs(self, sid: str, present: GuestVersion) -> Needs:
        return read_needs(self._api, self._node, sid, present.running, with_machine=present.run is not None)

    def _read_runs(self) -> None:
        self._runs = Dated(read_runs(self._api, self._node), time.monotonic())


def _keep_only(cache: dict[str, Value], wanted: Collection[str]) -> None:
    for key in cache.copy().keys() - set(wanted):
        del cache[key]
