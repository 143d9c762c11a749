"""Remembers where each running guest was sent, until it is known to be in one place again."""

import contextlib
from pathlib import Path

from crsd.files.text import to_text

_PREFIX = "sent-v1-"


class Notes:
    """One file for each guest, by its UUID, so that they outlast the agent."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def write(self, uuid: str, target: str) -> None:
        """Raises OSError."""
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / f"{_PREFIX}{uuid}").write_bytes(target.encode())

    def targets(self) -> dict[str, str]:
        """By UUID. Whoever may not read the folder finds none."""
        found = {}
        with contextlib.suppress(OSError):
            for file in self._folder.glob(f"{_PREFIX}*"):
                with contextlib.suppress(OSError):
                    found[file.name.removeprefix(_PREFIX)] = to_text(file.read_bytes())
        return found

    def remove(self, uuid: str) -> None:
        with contextlib.suppress(OSError):
            (self._folder / f"{_PREFIX}{uuid}").unlink()
