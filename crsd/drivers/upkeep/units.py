"""The node's two root units, as the agent sees them.

The agent asks for a run by creating an empty file with a fixed name, for which a path unit watches. Root takes the
request by removing the file, and the agent withdraws it in the same way, so exactly one of them succeeds.
"""

import time
from pathlib import Path

from crsd.drivers.base import DriverError
from crsd.model.survey import Errand, UpdateRun
from crsd.model.words.text import printable

UPDATE = "crsd-update"
MAINTENANCE = "crsd-maintenance"
TAKEN_WITHIN_S = 10.0
SWITCHED_WITHIN_S = 70.0
"""A little over the time that crsd-maintenance.service is given."""


class RootUnits:
    def __init__(self, root: Path = Path("/"), patience_s: float = TAKEN_WITHIN_S) -> None:
        self._root = root
        self._patience_s = patience_s

    def is_allowed(self, unit: str) -> bool:
        """Whether the administrator has enabled the unit's trigger."""
        return (self._root / f"etc/systemd/system/paths.target.wants/{unit}.path").exists()

    def is_going_down(self) -> bool:
        """Whether a shutdown has been announced."""
        return (self._root / "run/systemd/shutdown/scheduled").exists()

    def latest_update(self) -> UpdateRun:
        """From the record that `systemd/update` writes: its format, the run's mark, the state, and why."""
        file = self._root / f"var/lib/{UPDATE}/latest"
        try:
            lines = file.read_text(errors="replace").splitlines()
        except FileNotFoundError:
            return UpdateRun()
        except OSError as error:
            raise DriverError(f"cannot read {error.filename}: {error.strerror}") from None
        if len(lines) < 4 or lines[0] != "1":
            raise DriverError(f"{file} is damaged, or of a later release: upgrade crsd, or remove it")
        mark, state, detail = (printable(line)[:255] for line in lines[1:4])
        has_rebooted = not (self._root / "run" / UPDATE / mark).exists()
        if state == "rebooting":
            return UpdateRun(mark, "done") if has_rebooted else UpdateRun(mark, "running", "it reboots")
        if state == "running" and has_rebooted:
            return UpdateRun(mark, "unknown", "a reboot cut it short")
        return UpdateRun(mark, state, detail)

    def request(self, unit: str, errand: Errand) -> None:
        """Return once root has taken the request, or else withdraw it and raise DriverError."""
        if not self.is_allowed(unit):
            raise DriverError(f"{unit}.path is not enabled")
        file = self._root / "run/crsd" / errand
        try:
            file.touch()
        except OSError as error:
            raise DriverError(f"cannot create {file}: {error.strerror}; is crsd-agent.service up to date?") from None
        _await_removal(file, self._patience_s)
        try:
            file.unlink()
        except FileNotFoundError:
            # A survey that found the switch still off would let an abort believe that there is nothing to undo.
            if unit == MAINTENANCE:
                _await_removal(self._root / "run" / unit, SWITCHED_WITHIN_S)
            return
        raise DriverError(f"{unit}.service did not start: see `systemctl status {unit}.path`")


def _await_removal(path: Path, within_s: float) -> None:
    until_s = time.monotonic() + within_s
    while path.exists() and time.monotonic() < until_s:
        time.sleep(0.05)
