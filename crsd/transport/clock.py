"""The clock by which leases, tokens and ages are measured."""

import time

# A lease must run out while the machine is suspended too, and CLOCK_MONOTONIC stands still then.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def now() -> float:
    """Seconds on a clock that never jumps."""
    return time.clock_gettime(_CLOCK)
