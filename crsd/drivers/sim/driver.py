"""A simulated hypervisor. The cluster file gives sizes and loads, and is read again whenever it changes."""

import math
import time
import zlib
from collections.abc import Iterator
from dataclasses import replace

from crsd.drivers.base import DriverError
from crsd.drivers.sim.builtin import builtin_cluster, standard_node
from crsd.drivers.sim.world import SharedFolder, SharedState, SimMigration
from crsd.files.cluster_file import load_cluster
from crsd.model.cluster import Cluster, Guest, Node
from crsd.model.errors import InputError, suggest
from crsd.model.hypervisor import Finding, MigrationSpec, Outcome, Sample
from crsd.model.moves import Reason
from crsd.model.needs import last_refusal
from crsd.model.series import Series
from crsd.model.survey import Survey
from crsd.settings.schema import Settings

FAIL_TAG = "sim-fail"
"""Every migration of a guest with this tag fails."""

_WAVES_S = (7.0, 23.0)
_MEMORY_WANDER = 0.1
"""Memory wanders this much less than CPU."""
_DOWNTIME_SHARE = 0.01


class SimDriver:
    def __init__(self, settings: Settings) -> None:
        self._name, self._settings = settings.node, settings.agent.sim
        self._folder = SharedFolder(self._settings.world_dir or settings.state_dir / "sim")
        self._loaded: tuple[object, Cluster] | None = None
        self._own_node(self._load())

    def sample(self) -> Sample:
        try:
            node = self._own_node(cluster := self._load())
        except InputError as error:
            raise DriverError(str(error)) from error
        if node.state == "offline":
            raise DriverError(f"{node.name} is offline in {self._settings.cluster_file}")
        world, now = self._join(), time.time()
        guests = list[Guest]()
        arriving = dict[str, int]()
        leaving = dict[str, str]()
        for guest in cluster.guests:
            place, latest = world.locate(guest, now)
            if place == node.name:
                lock = "migrate" if latest else guest.lock
                guests.append(replace(self._wandered(guest, now), node=place, lock=lock, migrating_to=None))
                if latest:
                    leaving[guest.sid] = latest.target
            elif latest and latest.target == node.name:
                arriving[guest.sid] = round(max(latest.progress(now), 0) * guest.footprint)
        # The file's stats for a node include the guests that it starts with.
        original = [guest for guest in cluster.guests if guest.node == node.name]
        cpu = _cpu(guests) + (0 if node.cpu is None else node.cpu - _cpu(original))
        mem = _mem(guests) + (node.arcsize if node.mem is None else node.mem - _mem(original)) + sum(arriving.values())
        sids = {guest.sid for guest in guests}
        return Sample(
            replace(node, cpu=min(max(cpu, 0), node.maxcpu), mem=max(mem, 0)),
            tuple(guests),
            tuple(rule for rule in cluster.rules if rule.pool or rule.tag or not sids.isdisjoint(rule.guests)),
            arriving=arriving,
            leaving=leaving,
        )

    def migrate(self, migration: MigrationSpec) -> Outcome:
        try:
            guest = self._guest(migration.sid)
            with self._folder.changing() as world:
                if refusal := self._depart(world, guest, migration):
                    return refusal
        except DriverError as error:
            return Outcome("refused", str(error))
        return self.recover(migration)

    def recover(self, migration: MigrationSpec) -> Outcome:
        if (guest := self._guest(migration.sid)) is None:
            return Outcome("unknown", f"{migration.sid} is no longer in the cluster file")
        while True:
            now = time.time()
            place, latest = self._folder.read().locate(guest, now)
            if latest is None:
                break
            time.sleep(latest.ends_at - now)
        if place == migration.target:
            if not guest.migrates_live:
                return Outcome("succeeded")
            downtime_s = _DOWNTIME_SHARE * self._settings.migration_time
            return Outcome("succeeded", transferred=guest.arrival_size, downtime_s=downtime_s)
        return Outcome("failed", f"it has the tag {FAIL_TAG}" if FAIL_TAG in guest.tags else f"it is on {place}")

    def survey(self, *, thorough: bool) -> Survey:
        sample = self.sample()
        return Survey(guests=(*(guest.sid for guest in sample.guests if guest.state == "running"), *sample.arriving))

    def history(self) -> Iterator[Series]:
        return iter(())

    def diagnose(self) -> list[Finding]:
        try:
            self._folder.read()
        except DriverError as error:
            return [
                Finding("driver", "error", str(error), "Set agent.sim.world_dir to a folder that the agents share.")
            ]
        return [Finding("driver", "ok", f"{self._name} is a simulated node, in the world at {self._folder.path}")]

    def close(self) -> None:
        pass

    def _load(self) -> Cluster:
        if (file := self._settings.cluster_file) is None:
            return builtin_cluster()
        try:
            facts = file.stat()
        except OSError as error:
            raise InputError(f"cannot be read: {error.strerror}", file=file) from error
        stamp = (facts.st_ino, facts.st_mtime_ns, facts.st_size)
        loaded = self._loaded
        if loaded is None or loaded[0] != stamp:
            loaded = self._loaded = (stamp, load_cluster(file))
        return loaded[1]

    def _own_node(self, cluster: Cluster) -> Node:
        nodes = {node.name: node for node in cluster.nodes}
        file = self._settings.cluster_file
        if file and self._name not in nodes:
            raise InputError(f"there is no node {self._name!r}{suggest(self._name, nodes)}", file=file, place="nodes")
        return nodes.get(self._name) or standard_node(self._name)

    def _guest(self, sid: str) -> Guest | None:
        return next((guest for guest in self._cluster().guests if guest.sid == sid), None)

    def _cluster(self) -> Cluster:
        try:
            return self._load()
        except InputError as error:
            raise DriverError(str(error)) from error

    def _join(self) -> SharedState:
        if self._name not in (world := self._folder.read()).nodes:
            with self._folder.changing() as world:
                world.nodes.append(self._name)
        return world

    def _depart(self, world: SharedState, guest: Guest | None, migration: MigrationSpec) -> Outcome | None:
        """Send the guest on its way, or say why not."""
        now = time.time()
        target = migration.target
        place, latest = world.locate(guest, now) if guest else ("", None)
        if guest is None or place != self._name:
            return Outcome("refused", f"it is not on {self._name}", Reason.ABSENT)
        if latest or guest.lock:
            return Outcome("refused", f"it is locked ({guest.lock or 'migrate'})", Reason.LOCKED)
        if target not in world.nodes:
            detail = f"{target} does not use the folder {self._folder.path}: give all agents one agent.sim.world_dir"
            return Outcome("refused", detail, Reason.NODE_UNAVAILABLE)
        nodes = {node.name: node for node in self._cluster().nodes}
        here, there = (nodes.get(name) or standard_node(name) for name in (place, target))
        if refusal := last_refusal(guest, here, there, migration.risks):
            return Outcome("refused", refusal.detail, refusal.reason)
        world.journeys[guest.sid] = SimMigration(
            home=guest.node,
            source=place,
            target=target,
            started_at=now,
            ends_at=now + self._settings.migration_time,
            fails=FAIL_TAG in guest.tags,
        )
        return None

    def _wandered(self, guest: Guest, now: float) -> Guest:
        """The guest with its stats now. They depend on its sid and the time alone, so every node agrees on them."""
        if guest.state != "running":
            return guest
        phase = zlib.crc32(guest.sid.encode())
        swing = (
            self._settings.wander * sum(math.sin(math.tau * now / wave + phase) for wave in _WAVES_S) / len(_WAVES_S)
        )
        growth = 1 + _MEMORY_WANDER * swing
        return replace(
            guest,
            cpu=min(guest.cpu_used * (1 + swing), guest.maxcpu or math.inf),
            mem=round((guest.maxmem if guest.mem is None else guest.mem) * growth),
            memhost=round(guest.memhost * growth),
        )


def _cpu(guests: list[Guest]) -> float:
    return math.fsum(guest.cpu_used for guest in guests)


def _mem(guests: list[Guest]) -> int:
    return sum(guest.footprint for guest in guests)
