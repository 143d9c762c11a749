"""Whether a trace fits its scenario: the times its duration, and the stats its guests."""

import numpy as np
from numpy.typing import NDArray

from crsd.files.plausible import least_in_use, least_on_node, most_in_use
from crsd.files.trace import Trace
from crsd.model.cluster import Cluster, Guest
from crsd.model.words.doubts import Doubts
from crsd.model.words.units import show_duration, show_size

SPREADSHEET_DAYS = (32_874, 73_051)
"""The years 1990 to 2100."""
FAR_LONGER = 50
"""To replay a trace's first day is usual. This ratio is near that of two units of time."""

_UNITS = "times and duration are in seconds, not milliseconds, minutes or days"


def doubt_trace(trace: Trace, cluster: Cluster, duration_s: float, doubts: Doubts) -> None:
    """Note what suggests another unit, or rows that are missing."""
    if cause := _times(np.unique(trace.times), duration_s):
        doubts.add("time", "time", cause)
    peaks = np.full((len(cluster.guests) + len(cluster.nodes), 3), -1.0)
    for column in range(3):
        np.maximum.at(peaks[:, column], trace.ids, trace.stats[:, column])
    for guest, peak in zip(cluster.guests, peaks.tolist(), strict=False):
        if guest.state == "running":
            _doubt_guest(guest, peak, doubts)
    for node, (cpu, mem, _) in zip(cluster.nodes, peaks[len(cluster.guests) :].tolist(), strict=True):
        if node.maxcpu and cpu > 1.25 * node.maxcpu + 1:
            doubts.add("cpu", f"cpu of node:{node.name}", _too_many_cores(cpu, node.maxcpu))
        if 0 < mem < least_on_node(node, "mem"):
            doubts.add("mem", f"mem of node:{node.name}", _too_few_bytes(mem))
    wide = peaks[: len(cluster.guests), 0][np.array([guest.maxcpu >= 2 for guest in cluster.guests], bool)]
    if len(np.unique(wide[wide > 0.8])) >= 3 and wide.max() <= 1:
        doubts.add("shares", "cpu", "several guests come near 1 and none passes it: write cores, not shares of maxcpu")


def _times(times: NDArray[np.float64], duration_s: float) -> str:
    first, last = float(times[0]), float(times[-1])
    duration = show_duration(duration_s)
    if SPREADSHEET_DAYS[0] < first < SPREADSHEET_DAYS[1] and last - first < 400:
        return f"{first:g} is read as seconds, but looks like a spreadsheet's day number: save the column as dates"
    if first > duration_s / 10:
        return f"the first row is at {show_duration(first)} of a duration of {duration}: nothing runs before it"
    if last > FAR_LONGER * duration_s:
        return f"the rows span {show_duration(last)}, of which only {duration} is replayed: {_UNITS}"
    if len(times) > 1 and duration_s - last > max(duration_s / 10, 10 * float(np.diff(times).max())):
        return f"the rows end at {show_duration(last)}, and the last hold for the rest of {duration}: {_UNITS}"
    return ""


def _doubt_guest(guest: Guest, peak: list[float], doubts: Doubts) -> None:
    cpu, *sizes = peak
    most_cores, most_bytes = most_in_use(guest)
    if cpu < 0:
        doubts.add("id", guest.sid, "is running but has no row, so it uses nothing")
    elif cpu > most_cores:
        doubts.add("cpu", f"cpu of {guest.sid}", _too_many_cores(cpu, guest.maxcpu))
    for key, size in zip(("mem", "memhost"), sizes, strict=True):
        if 0 < size < least_in_use(guest):
            doubts.add(key, f"{key} of {guest.sid}", _too_few_bytes(size))
        elif size > most_bytes:
            cause = f"reaches {show_size(size)}, far more than its maxmem of {show_size(guest.maxmem)}: write bytes"
            doubts.add(key, f"{key} of {guest.sid}", cause)


def _too_many_cores(cpu: float, maxcpu: float) -> str:
    return f"reaches {cpu:g} cores, of which it has {maxcpu:g}: write cores, not percent or MHz"


def _too_few_bytes(size: float) -> str:
    return f"is read as bytes, and never passes {show_size(size)}: write bytes, not KiB, MiB, GiB or percent"
