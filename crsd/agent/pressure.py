"""The pressure that lasts, which is what an agent reports."""

from collections import deque
from statistics import median_low

from crsd.model.cluster import Pressure

SAMPLES = 12


class LastingPressure:
    """The median of the last samples. A mean would let a short spike count, and go on counting after its end."""

    def __init__(self) -> None:
        self._samples = deque[Pressure](maxlen=SAMPLES)

    def add(self, pressure: Pressure | None) -> Pressure | None:
        """The pressure with this sample; None until there are enough samples to tell a spike."""
        if pressure is None:
            self._samples.clear()
            return None
        self._samples.append(pressure)
        if len(self._samples) < SAMPLES:
            return None
        return Pressure(_median([one.cpu for one in self._samples]), _median([one.memory for one in self._samples]))


def _median(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median_low(known) if 2 * len(known) > len(values) else None
