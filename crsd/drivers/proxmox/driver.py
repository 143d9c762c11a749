"""The driver for a node of Proxmox VE: stats and HA from /etc/pve, all else through the API."""

import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

from crsd.drivers.base import DriverError
from crsd.drivers.proxmox.api import Api, ApiError, GentleApi
from crsd.drivers.proxmox.diagnose import diagnose
from crsd.drivers.proxmox.files import GuestListing, Membership, PveFiles
from crsd.drivers.proxmox.inventory.cache import GuestVersion, InventoryCache
from crsd.drivers.proxmox.inventory.descriptions import Descriptions
from crsd.drivers.proxmox.inventory.nodes import Inventory
from crsd.drivers.proxmox.migration.activity import leaving
from crsd.drivers.proxmox.migration.follow import MigrationWatch
from crsd.drivers.proxmox.migration.precheck import NO_QUORUM, Precheck, RefusedError, refusal_after
from crsd.drivers.proxmox.migration.tasks import list_migrations
from crsd.drivers.proxmox.migration.watch import TaskWatch
from crsd.drivers.proxmox.stats.entries import with_resident
from crsd.drivers.proxmox.stats.history import guests_history
from crsd.drivers.proxmox.stats.readings import NodeStats, StatsReader
from crsd.drivers.proxmox.stats.run_state import RunStatus
from crsd.drivers.proxmox.upkeep.ceph import switch_noout
from crsd.drivers.proxmox.upkeep.survey import survey
from crsd.drivers.proxmox.values import guest_path, is_sid, vmid_of
from crsd.model.cluster import Guest
from crsd.model.hypervisor import Finding, MigrationSpec, Outcome, Sample
from crsd.model.series import Series
from crsd.model.survey import Survey
from crsd.settings.schema import Settings

_LONGEST_WAIT_S = 1.0


class ProxmoxDriver:
    """See `Driver` for what each method promises."""

    def __init__(self, settings: Settings) -> None:
        own = settings.agent.proxmox
        self._settings, self._node = settings, settings.node
        self._api = Api.of_agent(settings)
        self._files = PveFiles(own.root)
        self._stats = StatsReader(self._files, self._node, own.stale_after)
        refresh_s = max(own.refresh, settings.agent.interval)
        self._cache = InventoryCache(self._api, self._node, refresh_s)
        self._tasks = TaskWatch(self._api, self._node, settings.agent.interval, refresh_s)
        self._descriptions = Descriptions(settings.agent, self._node)
        self._closed = threading.Event()

    def sample(self) -> Sample:
        members = self._members()
        listings = self._own_listings()
        stats = self._stats.read(listings)
        until_s = time.monotonic() + min(_LONGEST_WAIT_S, self._settings.agent.interval / 4)
        self._tasks.refresh_activity(until_s)
        self._cache.refresh(self._versions(listings, stats), stats.starts, members.online, until_s)

        # The obstacle is asked for first: facts that arrive in between must not lift it from guests that lack them.
        obstacle = self._cache.obstacle(listings) if members.quorate else NO_QUORUM
        ha = self._files.ha(members.nodes)
        inventory = self._cache.inventory()
        runs = self._cache.runs(stats.starts)
        guests = [
            with_resident(guest, runs[guest.sid].resident) if guest.sid in runs else guest for guest in stats.guests
        ]
        needs = {sid: self._cache.needs(sid, present) for sid, present in self._versions(listings, stats).items()}
        known = inventory or Inventory()
        activity = self._tasks.activity()
        states = {
            sid: (listing.version, RunStatus(stats.run_states[sid], needs[sid][0].lock))
            for sid, listing in listings.items()
            if not (ha.is_moving(sid) or activity.is_moving(sid))
        }
        # Without quorum, this node may not know of a migration that goes on elsewhere.
        stranded = self._tasks.stranded(states, members.online if members.quorate else None, until_s)

        def with_tasks(guest: Guest) -> Guest:
            guest = activity.locked(guest, known.pool_of(vmid_of(guest.sid)))
            return replace(guest, stranded=stranded[guest.sid]) if guest.sid in stranded else guest

        in_maintenance = ha.status.nodes.get(self._node) == "maintenance"
        return Sample(
            known.describe(replace(stats.node, state="maintenance" if in_maintenance else "online")),
            tuple(map(with_tasks, self._descriptions.of(guests, needs, inventory, ha, members.online))),
            rules=ha.config.rules_for(dict.fromkeys(listings, self._node)),
            runs={sid: run.mark for sid, run in runs.items()},
            leaving=leaving(listings, self._node, ha, activity, members.nodes),
            obstacle=obstacle,
            other_balancer=self._files.other_balancer(),
        )

    def migrate(self, migration: MigrationSpec) -> Outcome:
        try:
            self._members()
            form = Precheck(self._api, self._files, self._settings, migration).check()
            since = time.time()
            earlier = list_migrations(self._api, self._node, migration.sid, source="all", since=int(since))
        except RefusedError as error:
            return error.outcome
        except DriverError as error:
            return refusal_after(error)
        watch = MigrationWatch(self._api, self._files, self._settings, migration, since=since, earlier=earlier)
        try:
            upid = self._api.post(f"{guest_path(self._node, migration.sid)}/migrate", form)
        except ApiError as error:
            if not error.may_have_run:
                return refusal_after(error)
            watch.unanswered(error)
        else:
            watch.started(upid)
        # If this raises, the agent goes on with `recover` until Proxmox can be asked again.
        return watch.follow(self._closed)

    def recover(self, migration: MigrationSpec) -> Outcome:
        if not is_sid(migration.sid):
            return Outcome("refused", f"{migration.sid} names no guest on Proxmox")
        since = migration.started_at or time.time() - self._settings.agent.migration.timeout
        return MigrationWatch(self._api, self._files, self._settings, migration, since=since).follow(self._closed)

    def survey(self, *, thorough: bool) -> Survey:
        return survey(self._api, self._files, self._members(), thorough=thorough)

    def switch_noout(self, on: bool) -> bool:
        return switch_noout(self._api, on)

    def history(self) -> Iterator[Series]:
        api = GentleApi(self._api, self._settings.agent.proxmox.requests_per_second)
        for series in guests_history(api, dict.fromkeys(self._own_listings(), self._node)):
            if self._closed.is_set():
                return
            yield series

    def diagnose(self) -> list[Finding]:
        return diagnose(self._api, self._files, self._settings)

    def close(self) -> None:
        self._closed.set()
        self._cache.close()
        self._api.close()

    def _members(self) -> Membership:
        members = self._files.members()
        if members.own != self._node:
            raise DriverError(f'Proxmox calls this node {members.own}, not {self._node}: set node = "{members.own}"')
        return members

    def _versions(self, listings: Mapping[str, GuestListing], stats: NodeStats) -> dict[str, GuestVersion]:
        inventory = self._cache.inventory()
        runs = self._cache.runs(stats.starts) if inventory and inventory.machines_differ else None
        versions = {}
        for guest in stats.guests:
            run = None if runs is None or not guest.migrates_live else runs[guest.sid].mark if guest.sid in runs else ""
            versions[guest.sid] = GuestVersion(listings[guest.sid].version, guest.state == "running", run)
        return versions

    def _own_listings(self) -> dict[str, GuestListing]:
        listings = self._files.listings().items()
        return dict(sorted((sid, listing) for sid, listing in listings if listing.node == self._node))
