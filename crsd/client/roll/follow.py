"""Follows a roll through failovers and broker restarts, and runs the operator's command when a node is ready."""

import asyncio
import contextlib
import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, replace

from crsd.client.api import Client
from crsd.client.results import EndedMigration
from crsd.client.roll.results import RollResult
from crsd.client.roll.runner import Runner
from crsd.client.watch import POLL_S, LeaderLost
from crsd.model.errors import UnavailableError
from crsd.protocol.roll import RollProgress, RollReport, UpdateEnd
from crsd.transport.clock import now

_LAST_WORD_S = 5.0
_LOST = "the leader no longer knows this roll"


@dataclass(frozen=True, slots=True)
class ShellCommand:
    """It runs in a shell on this machine. `output` is a file descriptor, in place of the standard output."""

    line: str
    output: int | None = None


@dataclass(frozen=True, slots=True)
class CommandBegins:
    node: str


RollEvent = RollResult | RollProgress | CommandBegins | EndedMigration | LeaderLost
"""A result is that of the checks, before anything has moved."""
Listener = Callable[[RollEvent], None]


class Follower:
    def __init__(self, client: Client, roll: str, runner: Runner, run: ShellCommand | None, notify: Listener) -> None:
        self._client = client
        self._roll = roll
        self._runner = runner
        self._run = run
        self._notify = notify
        self._process: subprocess.Popen[bytes] | None = None
        self._migrations: dict[str, EndedMigration] = {}
        self._report: RollReport | None = None

    async def follow(self, result: RollResult, *, wait: bool) -> RollResult:
        """Cancelling this ends neither the roll nor a command that runs."""
        try:
            await (self._to_the_end() if wait else self._poll())
        except asyncio.CancelledError:
            await self._take_leave()
            raise
        result = replace(result, migrations=tuple(self._migrations.values()))
        if self._report is None:
            return replace(result, state="failed", summary=_LOST, fix="see `crsd status`, and roll the other nodes")
        return result.after(self._report)

    async def _to_the_end(self) -> None:
        is_cut_off = False
        while True:
            try:
                if await self._poll():
                    return
                is_cut_off = False
            except UnavailableError:
                if not is_cut_off:
                    self._notify(LeaderLost())
                is_cut_off = True
            await asyncio.sleep(min(POLL_S, self._client.settings.balancer.interval))

    async def _poll(self) -> bool:
        """Whether there is nothing more to wait for."""
        self._reap("failed")
        asked_s = now()
        # What had ended before this command began is no news.
        is_news = self._report is not None
        after = next(reversed(self._migrations), "")
        reply = await self._client.ask("follow_roll", roll=self._runner.sign_of_life(), after=after)
        report = self._report = reply.roll if reply.roll and reply.roll.progress.id == self._roll else None
        if report is None:
            return not self._runner.updating
        begins = self._runner.begins(report, now() - asked_s)
        for record in reply.records:
            if record.id not in self._migrations:
                self._migrations[record.id] = EndedMigration.of(record)
                if is_news:
                    self._notify(self._migrations[record.id])
        self._notify(report.progress)
        if begins and self._run:
            self._begin(self._run, report.progress.node)
        if news := self._runner.news(report):
            await self._client.order("end_update", roll=news)
            return False
        return report.progress.state != "running" and not self._runner.updating

    def _begin(self, run: ShellCommand, node: str) -> None:
        self._notify(CommandBegins(node))
        try:
            environment = os.environ | {"CRSD_NODE": node}
            self._process = subprocess.Popen(run.line, shell=True, env=environment, stdout=run.output)
        except OSError as error:
            self._runner.ended("failed", f"the command could not be started: {error.strerror}")

    def _reap(self, otherwise: UpdateEnd) -> None:
        if self._process is None or (status := self._process.poll()) is None:
            return
        self._process = None
        if status < 0:
            # What it has started on the node may go on.
            self._runner.ended("unknown", f"the command was ended by signal {-status}")
        else:
            self._runner.ended(otherwise if status else "done", f"the command ended with status {status}")

    async def _take_leave(self) -> None:
        """Ctrl-C reaches the command too, but what that has started on the node may go on."""
        if self._process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
        self._reap("unknown")
        if self._report is None:
            return
        self._runner.decline(self._report)
        if news := self._runner.news(self._report):
            with contextlib.suppress(UnavailableError, TimeoutError):
                async with asyncio.timeout(_LAST_WORD_S):
                    await self._client.order("end_update", roll=news)
