"""The driver for a node of Proxmox VE: stats and HA from /etc/pve, all else through the API."""

import threading
import time
from collections.abc import Iterator
from dataclasses import replace

from crsd.drivers.base import DriverError
from crsd.drivers.proxmox.api import Api, ApiError, GentleApi
from crsd.drivers.proxmox.diagnose import diagnose
from crsd.drivers.proxmox.files import GuestListing, Members, PveFiles
from crsd.drivers.proxmox.inventory.cache import GuestVersion, InventoryCache
from crsd.drivers.proxmox.inventory.mobility import Mobility
from crsd.drivers.proxmox.inventory.nodes import Inventory
from crsd.drivers.proxmox.migration.follow import MigrationWatch
from crsd.drivers.proxmox.migration.precheck import NO_QUORUM, Precheck, RefusedError, refusal_from
from crsd.drivers.proxmox.migration.tasks import list_migrations
from crsd.drivers.proxmox.stats.history import guests_history
from crsd.drivers.proxmox.stats.readings import StatsReader
from crsd.drivers.proxmox.values import guest_path, is_sid
from crsd.model.cluster import Guest
from crsd.model.hypervisor import Finding, MigrationSpec, Outcome, Sample
from crsd.model.series import Series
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
        self._cache = InventoryCache(self._api, self._node, max(own.refresh, settings.agent.interval))
        self._closed = threading.Event()

    def sample(self) -> Sample:
        members = self._members()
        listings = self._own_listings()
        stats = self._stats.read(listings)
        present = {
            guest.sid: GuestVersion(listings[guest.sid].version, guest.state == "running") for guest in stats.guests
        }
        wait_s = min(_LONGEST_WAIT_S, self._settings.agent.interval / 4)
        self._cache.refresh(present, stats.starts, members.online, wait_s)

        ha = self._files.ha(members.nodes)
        inventory = self._cache.inventory()
        mobility = Mobility(inventory or Inventory(), ha, self._settings.agent)
        host = mobility.inventory.hosts.get(self._node)
        in_maintenance = ha.status.nodes.get(self._node) == "maintenance"

        def described(guest: Guest) -> Guest:
            needs, doubt = self._cache.needs(guest.sid, present[guest.sid])
            guest = mobility.describe(guest, needs, members.online)
            doubt = doubt if inventory else "storage and bridges that have not been read"
            return replace(guest, blockers=(doubt,), allowed_nodes=None) if doubt else guest

        # The obstacle is asked for first: facts that arrive in between must not lift it from guests that lack them.
        obstacle = self._cache.obstacle(listings) if members.quorate else NO_QUORUM
        return Sample(
            replace(
                stats.node,
                cpu_vendor=host.vendor if host else "",
                state="maintenance" if in_maintenance else "online",
            ),
            tuple(map(described, stats.guests)),
            rules=ha.config.rules_for(dict.fromkeys(listings, self._node)),
            runs=self._cache.marks(stats.starts),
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
            return refusal_from(str(error))
        watch = MigrationWatch(self._api, self._files, self._settings, migration, since=since, earlier=earlier)
        try:
            upid = self._api.post(f"{guest_path(self._node, migration.sid)}/migrate", form)
        except ApiError as error:
            if not error.may_have_run:
                return refusal_from(str(error))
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

    def _members(self) -> Members:
        members = self._files.members()
        if members.own != self._node:
            raise DriverError(f'Proxmox calls this node {members.own}, not {self._node}: set node = "{members.own}"')
        return members

    def _own_listings(self) -> dict[str, GuestListing]:
        listings = self._files.listings().items()
        return dict(sorted((sid, listing) for sid, listing in listings if listing.node == self._node))
