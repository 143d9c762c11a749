"""Turns libvirt's counters into the load of a node and of its guests."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from crsd.drivers.libvirt.demands import demands
from crsd.drivers.libvirt.domain import MIGRATE_LOCK, Domain
from crsd.drivers.libvirt.host.blocks import kernel_text
from crsd.drivers.libvirt.host.facts import Host
from crsd.drivers.libvirt.report import guest_of, node_of
from crsd.drivers.pressure import kernel_pressure
from crsd.model.cluster import Guest
from crsd.model.hypervisor import Sample
from crsd.model.words.units import KIB
from crsd.settings.schema import AgentSettings

SHORTEST_SPAN_S = 0.2
"""The kernel counts CPU time in hundredths of a second, so a rate over less than this is mostly rounding."""
_SWAPPING = 0.02
"""A host whose swap holds more than this share of its memory may hide parts of its guests there."""


@dataclass(frozen=True, slots=True)
class Counters:
    """What libvirtd said at one moment of the monotonic clock. `cpu` is in nanoseconds and `memory` in KiB."""

    at_s: float
    cores: int
    cpu: Mapping[str, int]
    memory: Mapping[str, int]
    domains: tuple[Domain, ...]
    host: Host = field(default_factory=Host)
    free_pages: Mapping[int, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class _DomainUse:
    at_s: float
    cpu_ns: int | None
    cpu: float | None
    memhost: int


def _meminfo(memory: Mapping[str, int], proc: Path) -> dict[str, int]:
    """The kernel's own stats, if they are those of the same machine as libvirt's."""
    kernel = {key: int(kib) for key, kib in re.findall(r"^(\w+): +(\d+)", kernel_text(proc / "meminfo"), re.M)}
    return kernel if kernel.get("MemTotal") == memory["total"] else {}


def host_memory(memory: Mapping[str, int], proc: Path) -> tuple[int, int]:
    """The bytes in use, and the ZFS cache among them.

    libvirt's stats count shared memory as cache, although guests may live in it, and know nothing of ZFS. The
    kernel's own are better, if they are those of the same machine.
    """
    kernel = _meminfo(memory, proc)
    if "MemAvailable" not in kernel:
        return max(0, memory["total"] - sum(memory.get(key, 0) for key in ("free", "buffers", "cached"))) * KIB, 0
    used = max(0, memory["total"] - kernel["MemAvailable"]) * KIB
    arc = re.search(r"^size +\d+ +(\d+)", kernel_text(proc / "spl/kstat/zfs/arcstats"), re.M)
    return used, min(used, int(arc[1])) if arc else 0


def _own_memory(stats: Mapping[str, int], memhost: int) -> int | None:
    """The guest's own view if its balloon driver gives one; else as much of its memory as it can have touched."""
    if "balloon.available" in stats and "balloon.unused" in stats:
        # The guest chooses these two values, so they get no more trust than its size allows.
        return max(0, min(stats["balloon.available"] - stats["balloon.unused"], stats.get("balloon.maximum", 0))) * KIB
    return min(memhost, stats.get("balloon.current", 0) * KIB) or None


def _with_swapped_pages(stats: Mapping[str, int], memhost: int, swapped: int) -> int:
    """The most that a guest can take once its pages are back from swap, in eighths of its size so that it is steady."""
    size = stats.get("balloon.current", 0) * KIB
    step = max(1, size // 8)
    return min(size, -(-(memhost + swapped) // step) * step) if swapped else 0


class LoadMeter:
    """Remembers the last reading, since CPU use is the difference of two."""

    def __init__(self, node: str, settings: AgentSettings, proc: Path = Path("/proc")) -> None:
        self._node = node
        self._settings = settings
        self._proc = proc
        self._boot = kernel_text(proc / "sys/kernel/random/boot_id")[:8]
        self._last: Counters | None = None
        self._node_cpu: float | None = None
        self._uses: dict[tuple[str, int], _DomainUse] = {}

    @property
    def primed(self) -> bool:
        """Whether the next sample will have CPU stats."""
        return self._last is not None

    def sample(self, reading: Counters, leaving: Collection[str] = ()) -> Sample:
        """The load since the last reading. `leaving` names guests whose migration libvirtd may not know of yet."""
        # For a moment after one of our migrations, its definition is still here and looks like a stopped guest.
        here = [d for d in reading.domains if not (d.arriving or (d.departed and d.sid in leaving))]
        # Keyed by run, since the counters start again when a guest restarts or comes back from another node.
        self._uses = {(domain.uuid, domain.id): self._use(domain, reading) for domain in here if domain.active}
        mem, arcsize = host_memory(reading.memory, self._proc)
        # The kernel counts a pool of huge pages as used. It is no ordinary memory at all, and is reported as `free`.
        pools = sum(reading.host.huge_pages.values())
        node = replace(
            node_of(self._node, reading.host, reading.free_pages),
            maxcpu=reading.cores,
            maxmem=max(0, reading.memory["total"] * KIB - pools),
            cpu=self._cpu(reading),
            mem=max(arcsize, mem - pools),
            arcsize=arcsize,
        )
        kernel = _meminfo(reading.memory, self._proc)
        if kernel:
            node = replace(node, pressure=kernel_pressure(self._proc))
        swapped = kernel.get("SwapTotal", 0) - kernel.get("SwapFree", 0)
        swapped = swapped * KIB if swapped > _SWAPPING * reading.memory["total"] else 0
        return Sample(
            node,
            tuple(self._guest(domain, reading.host, swapped, leaving=domain.sid in leaving) for domain in here),
            runs={domain.sid: f"{self._boot}:{domain.id}" for domain in here if domain.active},
            arriving={d.sid: d.stats.get("balloon.rss", 0) * KIB for d in reading.domains if d.arriving},
        )

    def _cpu(self, reading: Counters) -> float | None:
        if self._last and reading.at_s - self._last.at_s < SHORTEST_SPAN_S:
            return self._node_cpu
        if self._last:
            busy, idle = (
                sum(reading.cpu.get(key, 0) - self._last.cpu.get(key, 0) for key in keys)
                for keys in (("kernel", "user"), ("idle", "iowait"))
            )
            if busy >= 0 and idle >= 0 and busy + idle:
                self._node_cpu = reading.cores * busy / (busy + idle)
        self._last = reading
        return self._node_cpu

    def _use(self, domain: Domain, reading: Counters) -> _DomainUse:
        last = self._uses.get((domain.uuid, domain.id), _DomainUse(reading.at_s, None, None, 0))
        # The resident size is missing whenever someone else is talking to the guest's QEMU.
        memhost = domain.stats.get("balloon.rss", 0) * KIB or last.memhost
        cpu_ns = domain.stats.get("cpu.time")
        span_s = reading.at_s - last.at_s
        if cpu_ns is None or last.cpu_ns is None or cpu_ns < last.cpu_ns:
            return _DomainUse(reading.at_s, cpu_ns, None, memhost)
        if span_s < SHORTEST_SPAN_S:
            return _DomainUse(last.at_s, last.cpu_ns, last.cpu, memhost)
        return _DomainUse(reading.at_s, cpu_ns, min(reading.cores, (cpu_ns - last.cpu_ns) / 1e9 / span_s), memhost)

    def _guest(self, domain: Domain, host: Host, swapped: int, *, leaving: bool) -> Guest:
        guest = guest_of(domain, self._node, demands(domain, host, self._settings))
        guest = replace(guest, lock=MIGRATE_LOCK) if leaving else guest
        use = self._uses.get((domain.uuid, domain.id))
        if use is None:
            return replace(guest, cpu=0.0, mem=0)
        # The resident size counts a page that KSM has merged in full, so it is also the guest's size on arrival.
        mem = _own_memory(domain.stats, use.memhost)
        definition = domain.definition
        whole = (
            definition.maxmem if definition.preallocated else _with_swapped_pages(domain.stats, use.memhost, swapped)
        )
        if in_pools := sum(size for label, size in (guest.takes or {}).items() if label.startswith("hugepages:")):
            # What lies in a pool is in no resident size, and must not be asked of a target's ordinary memory as well.
            mem = min(mem or 0, max(use.memhost, definition.maxmem - in_pools))
            whole = min(whole, max(0, definition.maxmem - in_pools))
        return replace(guest, cpu=use.cpu, mem=mem, memhost=use.memhost, preallocated=whole)
