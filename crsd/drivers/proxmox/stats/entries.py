"""Nodes and guests from their stats, named as in /cluster/resources. Lines of .rrd are given the same names."""

from dataclasses import replace

from crsd.drivers.pressure import pressure_of
from crsd.drivers.proxmox.values import Row, blocker, flag, number, text, words
from crsd.model.cluster import Guest, GuestState, Node, Pressure
from crsd.model.words.units import MAX_BYTES

MAX_CORES = 10_000
# A guest's share includes its emulator and I/O threads, so it can pass 1, but not by this much.
_MAX_SHARE = 64
# Proxmox takes CPU use as a difference between samples 10 s apart, and calls a process's first sample 0.
_FIRST_SAMPLE_S = 30
# A paused VM can be migrated, and stays paused. The other run states of QEMU hold memory too, but are not safe to move.
MOVABLE_RUN_STATES = ("running", "paused")


def amount(value: object, most: float = MAX_BYTES) -> float | None:
    """A number within its bounds, or None."""
    parsed = number(value)
    return parsed if parsed is not None and 0 <= parsed <= most else None


def size(value: object) -> int | None:
    """A number of bytes, or None."""
    parsed = amount(value)
    return None if parsed is None else int(parsed)


def cores_used(row: Row) -> float | None:
    """The cores in use: `cpu` is a share of the row's own `maxcpu`."""
    share = amount(row.get("cpu"), _MAX_SHARE)
    cores = amount(row.get("maxcpu"), MAX_CORES)
    return None if share is None or not cores else share * cores


def run_state_blocker(state: str) -> str:
    """What a run state that is not among the movable ones holds against a move."""
    return blocker(f"the run state {state}", "resume or stop it")


def with_resident(guest: Guest, resident: int | None) -> Guest:
    """A VM of version 8, which has no `memhost`. Its own view leaves out the pages that it has used and freed."""
    if guest.memhost or guest.state != "running" or not resident:
        return guest
    return replace(guest, memhost=max(resident, guest.mem or 0))


def node_from(name: str, row: Row) -> Node | None:
    """An online node, or None if the row lacks its size or its memory use."""
    maxcpu = amount(row.get("maxcpu"), MAX_CORES)
    maxmem = size(row.get("maxmem"))
    mem = size(row.get("mem"))
    if maxcpu is None or maxcpu < 1 or not maxmem or mem is None:
        return None
    # No host is wholly idle: 0 is the first sample of a statistics daemon that has restarted.
    arcsize = min(size(row.get("arcsize")) or 0, mem)
    return Node(name, maxcpu, maxmem, cores_used(row) or None, mem, arcsize, pressure=pressure_from(row))


def pressure_from(row: Row) -> Pressure | None:
    """A node's pressure, which version 9 records."""
    return pressure_of(amount(row.get("pressurecpusome"), 100), amount(row.get("pressurememorysome"), 100))


def guest_from(sid: str, node: str, row: Row, *, trust_zero: bool = True) -> Guest:
    """A guest, of unknown state if the row does not hold what that state needs."""
    maxcpu = amount(row.get("maxcpu"), MAX_CORES)
    maxmem = size(row.get("maxmem"))
    mem = size(row.get("mem"))
    status = text(row.get("status"))
    state: GuestState = "running"
    if flag(row.get("template")):
        state = "template"
    elif status == "stopped":
        state = "stopped"
    elif status in ("", "unknown") or maxcpu is None or not maxmem:
        state = "unknown"
    running = state == "running"
    cpu = cores_used(row) if running else None
    if cpu == 0 and not (trust_zero and (amount(row.get("uptime", _FIRST_SAMPLE_S)) or 0) >= _FIRST_SAMPLE_S):
        cpu = None
    return Guest(
        sid,
        node,
        maxcpu=maxcpu or 0,
        maxmem=maxmem or 0,
        cpu=cpu,
        # The API turns 'no value' into 0, and no running guest takes no memory.
        mem=(mem or None) if running else None,
        memhost=(size(row.get("memhost")) or 0) if running else 0,
        name=text(row.get("name")),
        tags=words(row.get("tags")),
        state=state,
        lock=text(row.get("lock")),
        blockers=(run_state_blocker(status),) if running and status not in MOVABLE_RUN_STATES else (),
    )
