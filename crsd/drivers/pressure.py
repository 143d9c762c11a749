"""Linux's pressure stall information (PSI), which hosts of either hypervisor have."""

import re
from pathlib import Path

from crsd.model.cluster import Pressure
from crsd.model.resources import RESOURCES

# For CPU, a host's `full` line is always 0.
_SOME = re.compile(rb"^some avg10=(\d{1,3}\.\d+) ", re.M)


def pressure_of(cpu: float | None, memory: float | None) -> Pressure | None:
    """These percentages, if either is known."""
    return None if cpu is None and memory is None else Pressure(cpu, memory)


def kernel_pressure(proc: Path) -> Pressure | None:
    """This machine's pressure in the last ten seconds. None from a kernel that was built or booted without PSI."""
    return pressure_of(*(_waiting(proc / "pressure" / resource) for resource in RESOURCES))


def _waiting(file: Path) -> float | None:
    try:
        found = _SOME.search(file.read_bytes())
    except OSError:
        return None
    return min(float(found[1]), 100.0) if found else None
