"""What simulated nodes share through a folder: where guests have gone, and which are on their way.

A migration ends at a time that is fixed when it starts, so it ends even if no agent lives to see it.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from crsd.drivers.base import DriverError
from crsd.model.cluster import Guest


class SimMigration(BaseModel):
    """A guest's latest migration. `home` is its node in the cluster file; an edit of that overrules this."""

    home: str
    source: str
    target: str
    started_at: float
    ends_at: float
    fails: bool

    def progress(self, now: float) -> float:
        return (now - self.started_at) / (self.ends_at - self.started_at)


class SharedState(BaseModel):
    format: Literal[1] = 1
    nodes: list[str] = []
    """The nodes whose agents use this folder."""
    journeys: dict[str, SimMigration] = {}

    def locate(self, guest: Guest, now: float) -> tuple[str, SimMigration | None]:
        """The node that runs a guest, and its migration if that is under way."""
        latest = self.journeys.get(guest.sid)
        if latest is None or latest.home != guest.node:
            return guest.node, None
        if now < latest.ends_at:
            return latest.source, latest
        return latest.source if latest.fails else latest.target, None


class SharedFolder:
    """Writers take turns, and replace the file whole, so that readers need no lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path / "world.json"

    def read(self) -> SharedState:
        try:
            return SharedState.model_validate_json(self._file.read_bytes())
        except FileNotFoundError:
            return SharedState()
        except OSError as error:
            raise DriverError(f"{self._file} cannot be read: {error.strerror}") from error
        except ValidationError as error:
            raise DriverError(f"{self._file} is damaged or from a newer crsd: delete it to start afresh") from error

    @contextmanager
    def changing(self) -> Iterator[SharedState]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with (self.path / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                world = self.read()
                yield world
                draft = self._file.with_suffix(".new")
                draft.write_text(world.model_dump_json())
                draft.replace(self._file)
        except OSError as error:
            raise DriverError(f"{self.path} cannot be written (agent.sim.world_dir): {error.strerror}") from error
