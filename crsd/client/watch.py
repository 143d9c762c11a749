"""Watches the migrations of one order, through failovers and broker restarts."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from crsd.client.api import Client
from crsd.client.results import EndedMigration, RunningMigration, StatusResult
from crsd.model.errors import UnavailableError
from crsd.model.moves import Move

POLL_S = 1.0


@dataclass(frozen=True, slots=True)
class LeaderLost:
    """No leader answers. The order outlasts that."""


@dataclass(frozen=True, slots=True)
class LeaderFound:
    """A leader answers again, or another has taken over."""

    name: str
    epoch: int


WatchEvent = LeaderLost | LeaderFound | RunningMigration | EndedMigration


class MigrationWatch:
    """`earlier` is the history from before the order, which is no part of it."""

    def __init__(
        self,
        client: Client,
        is_ours: Callable[[Move], bool],
        notify: Callable[[WatchEvent], None],
        earlier: Iterable[EndedMigration] = (),
    ) -> None:
        self.migrations: list[EndedMigration] = []
        self.cut_off = False
        self._client = client
        self._is_ours = is_ours
        self._notify = notify
        self._ended = {migration.id for migration in earlier}
        self._begun = set[str]()
        self._seen: object = None
        self._leader: LeaderFound | None = None

    async def rest(self) -> None:
        await asyncio.sleep(min(POLL_S, self._client.settings.balancer.interval))

    async def poll(self) -> StatusResult | None:
        """The status, once the listener has been told what is new. None while no leader is ready."""
        try:
            status = await self._client.status()
            if not status.ready:
                return None
            self._track_leader(status)
            await self._track_migrations(status)
        except UnavailableError:
            if not self.cut_off:
                self._notify(LeaderLost())
            self.cut_off = True
            return None
        return status

    def _track_leader(self, status: StatusResult) -> None:
        leader = LeaderFound(status.leader, status.epoch)
        if self.cut_off or self._leader not in (None, leader):
            self._notify(leader)
        self._leader = leader
        self.cut_off = False

    async def _track_migrations(self, status: StatusResult) -> None:
        # The history is long, so it is fetched only when something has happened.
        seen = ([running.id for running in status.migrations], status.drains, status.resting, status.ordered)
        history = (await self._client.history()).migrations if seen != self._seen else ()
        self._seen = seen
        for ended in history:
            if ended.id not in self._ended and self._is_ours(ended):
                self._ended.add(ended.id)
                self.migrations.append(ended)
                self._notify(ended)
        for running in status.migrations:
            if running.id not in self._begun | self._ended and self._is_ours(running):
                self._begun.add(running.id)
                self._notify(running)
