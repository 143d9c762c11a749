"""Replays the leader's last week with and without a change of settings. That runs this module as a program."""

import asyncio
import contextlib
import os
import pickle
import sys
import tempfile
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from crsd.client.api import BlockingClient, Client
from crsd.files.scenario import load_scenario, write_scenario
from crsd.model.errors import InputError, UnavailableError
from crsd.model.words.doubts import warnings_to
from crsd.replay.run import replay
from crsd.replay.score import Score
from crsd.settings.schema import Settings
from crsd.transport.clock import now

UNWATCHED_S = 600.0
"""A replay that nobody has looked at for this long is given up."""


@dataclass(frozen=True, slots=True)
class Trial:
    """`scores` are those without a balancer, with the present settings, and with the change."""

    done: float = 0.0
    duration_s: float = 0.0
    scores: tuple[Score, ...] = ()
    error: str = ""

    @property
    def is_running(self) -> bool:
        return not (self.scores or self.error)


_TRIAL = TypeAdapter(Trial)


class Trials:
    """One at a time: a new one ends the last."""

    def __init__(self) -> None:
        self._key: Hashable = None
        self._trial: Trial | None = None
        self._task: asyncio.Task[None] | None = None
        self._seen_s = 0.0

    def look_at(self, key: Hashable) -> Trial | None:
        if key != self._key:
            return None
        self._seen_s = now()
        return self._trial

    async def begin(self, key: Hashable, present: Settings, changed: Settings) -> None:
        await self.close()
        self._key, self._trial, self._seen_s = key, Trial(), now()
        self._task = asyncio.create_task(self._run(pickle.dumps((present, changed))))

    async def close(self) -> None:
        while self._task and not self._task.done():
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _run(self, work: bytes) -> None:
        why = "the replay was killed, perhaps for lack of memory"
        try:
            with tempfile.TemporaryDirectory(prefix="crsd-replay-") as folder:
                await self._follow(work, folder)
        except TimeoutError:
            why = "the replay was given up, since nobody was looking"
        except OSError as error:
            why = f"the replay cannot start: {error.strerror}"
        if self._trial and self._trial.is_running:
            self._trial = Trial(error=why)

    async def _follow(self, work: bytes, folder: str) -> None:
        command = (sys.executable, "-BI" if sys.flags.isolated else "-BP", "-m", __name__, folder)
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, start_new_session=True)
        assert process.stdin and process.stdout
        try:
            process.stdin.write(work)
            process.stdin.close()
            async for line in process.stdout:
                self._trial = _TRIAL.validate_json(line)
                if now() > self._seen_s + UNWATCHED_S:
                    raise TimeoutError
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()


def _tell(trial: Trial) -> None:
    print(_TRIAL.dump_json(trial).decode(), flush=True)


def _replayed(folder: Path, present: Settings, changed: Settings) -> Trial:
    with BlockingClient(present) as client:
        write_scenario(folder, client.call(Client.snapshot), client.all_load_history())
    scenario = load_scenario(folder)
    scores = (
        replay(scenario, None).score,
        replay(scenario, present, lambda done: _tell(Trial(done / 2))).score,
        replay(scenario, changed, lambda done: _tell(Trial((1 + done) / 2))).score,
    )
    return Trial(1.0, scenario.duration_s, scores)


if __name__ == "__main__":
    os.nice(19)
    try:
        # The leader has already said what is doubtful about its cluster.
        with warnings_to(lambda _warning: None):
            _tell(_replayed(Path(sys.argv[1]), *pickle.load(sys.stdin.buffer)))
    except (InputError, UnavailableError) as failure:
        _tell(Trial(error=str(failure)))
