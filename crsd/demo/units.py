"""Stands in for a simulated node's root units, so that a roll in the demo never reaches this machine's own."""

import math
import time

from crsd.drivers.upkeep.units import UPDATE, RootUnits
from crsd.model.survey import Errand, UpdateRun

UPDATE_S = 6.0


class PretendUnits(RootUnits):
    """An update only takes its time."""

    def __init__(self, update_s: float = UPDATE_S) -> None:
        self._update_s = update_s
        self._runs = 0
        self._ends_s = -math.inf

    def is_allowed(self, unit: str) -> bool:
        return unit == UPDATE

    def is_going_down(self) -> bool:
        return False

    def latest_update(self) -> UpdateRun:
        if not self._runs:
            return UpdateRun()
        return UpdateRun(str(self._runs), "running" if time.monotonic() < self._ends_s else "done")

    def request(self, unit: str, errand: Errand) -> None:
        self._ends_s = time.monotonic() + self._update_s
        self._runs += 1
