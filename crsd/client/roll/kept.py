"""Keeps a roll's `--run` on the operator's own machine, for `--resume`. It never goes over the broker."""

import os
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from crsd.model.words.doubts import warn


class _Kept(BaseModel):
    version: Literal[1]
    roll: str
    command: str


class KeptCommand:
    """One file for each user and cluster."""

    def __init__(self, cluster: str) -> None:
        folder = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
        self._file = folder / "crsd" / f"roll-{quote(cluster, safe='')}.json"

    def keep(self, roll: str, command: str) -> None:
        try:
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file.touch(mode=0o600)
            self._file.write_text(_Kept(version=1, roll=roll, command=command).model_dump_json(), "utf-8")
        except (OSError, ValueError) as error:
            warn(f"--resume will need --run again, since {self._file} cannot be written: {error}")

    def recall(self, roll: str) -> str | None:
        try:
            kept = _Kept.model_validate_json(self._file.read_bytes())
        except (OSError, ValidationError):
            return None
        return kept.command if kept.roll == roll else None

    def forget(self, roll: str) -> None:
        if self.recall(roll) is not None:
            self._file.unlink(missing_ok=True)
