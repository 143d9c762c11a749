"""Makes up a past for the showcase, and stores it as the leader would have: load, migrations, orders and totals."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from crsd.daemon.archive.file import ArchiveFile
from crsd.daemon.archive.rows import rows_of, totals_row
from crsd.daemon.store import Store
from crsd.demo.showcase import FAILING, OWN_CORES, OWN_MEMORY
from crsd.model.cluster import Cluster, Guest
from crsd.model.moves import Move, Work
from crsd.model.series import COARSE_S, NODE_PREFIX, Series
from crsd.model.totals import DAY_S, HOUR_S, OVERLOAD_LINES, Overload, Totals
from crsd.model.words.text import show_guest
from crsd.model.words.units import GIB
from crsd.protocol.ledger import Ledger, Record
from crsd.protocol.orders import OrderRecord
from crsd.scheduler.state.history import History

DAYS = 42
"""Of totals, which a forecast needs. The leader keeps a week of each guest's load."""
_OVERHEAD_S, _BYTES_PER_S = 5.5, 20 * GIB
_MADE_UP = "made up for the demo"

# Days ago, guest, source, target, work and author. Each guest ends where the showcase has it.
_MIGRATIONS = (
    (6.1, "logs", "pve2", "pve3", Work.APPROVED, "ops@pve"),
    (5.2, "api-2", "pve1", "pve4", Work.APPROVED, "ops@pve"),
    (4.4, "backup", "pve5", "pve4", Work.MANUAL, "root@pam"),
    (3.3, FAILING, "pve5", "pve4", Work.MANUAL, "root@pam"),
    (2.1, "web-3", "pve2", "pve4", Work.APPROVED, "ops@pve"),
    (1.3, "search-2", "pve2", "pve3", Work.APPROVED, "root@pam"),
    (0.3, "ci-runner-1", "pve4", "pve1", Work.OUTSIDE, "outside"),
)

Load = NDArray[np.float64]


def store_past(cluster: Cluster, state_dir: Path, now: float, recorded_s: float = 7 * DAY_S) -> None:
    """`recorded_s` is how much of each guest's load is kept."""
    times = np.arange(now // HOUR_S * HOUR_S - DAYS * DAY_S, now - COARSE_S, COARSE_S)
    rng = np.random.default_rng(1)
    loads = {guest.sid: _load(guest, times - now, rng) for guest in cluster.guests if guest.state == "running"}
    own = np.array([[OWN_CORES], [OWN_MEMORY]]) * np.ones(len(times))
    history = History()
    kept = times >= now - recorded_s
    for name, load in (loads | {NODE_PREFIX + node.name: own for node in cluster.nodes}).items():
        history.backfill(Series(name, tuple(times[kept]), tuple(load[0, kept]), tuple(load[1, kept])))
    state_dir.mkdir(parents=True, exist_ok=True)
    Store(state_dir / "history.db").save(history.dump())

    records = tuple(_records(cluster, now))
    ours = tuple(record for record in records if record.move.work != Work.OUTSIDE)
    orders = tuple(map(_order, ours))
    # The leader learns from these how long a migration takes.
    Store(state_dir / "leader.db").save([Ledger(records=ours).to_json()])
    on_nodes = {node.name: own.copy() for node in cluster.nodes}
    for guest in (guest for guest in cluster.guests if guest.sid in loads):
        moved = next((one for one in records if one.move.sid == guest.sid and one.outcome == "succeeded"), None)
        before = times < (moved.started_at if moved else 0)
        on_nodes[moved.move.source if moved else guest.node] += loads[guest.sid] * before
        on_nodes[guest.node] += loads[guest.sid] * ~before
    totals = (totals_row(f"demo-{hour.at:.0f}", hour) for hour in _totals(cluster, times, on_nodes))
    ArchiveFile(state_dir / "archive.db").add([*rows_of(Ledger(records=records, recent_orders=orders)), *totals])


def _load(guest: Guest, since_now: NDArray[np.float64], rng: np.random.Generator) -> Load:
    """[resource, time] Each day has its peak at the hour of now, and memory grows."""
    days = since_now / DAY_S
    wave = (0.5 + 0.5 * np.cos(2 * np.pi * (days + rng.uniform(-0.05, 0.05)))) ** 0.8
    depth = rng.uniform(0.25, 0.65)
    drift = np.convolve(rng.normal(0, 0.16, len(days)), np.ones(6) / 6, "same")
    cpu = guest.cpu_used * (1 - depth + depth * wave) * (1 + drift)
    mem = guest.footprint * (1 + 0.004 * days) * (0.96 + 0.04 * wave)
    return np.array([cpu.clip(0, guest.maxcpu), mem])


def _records(cluster: Cluster, now: float) -> Iterator[Record]:
    guests = {guest.name: guest for guest in cluster.guests}
    for number, (days, name, source, target, work, by) in enumerate(_MIGRATIONS):
        size = guests[name].arrival_size
        yield Record(
            f"demo-{number}",
            0,
            Move(guests[name].sid, source, target, work, _MADE_UP, name=name, by=by),
            now - days * DAY_S,
            0.0 if work == Work.OUTSIDE else round(_OVERHEAD_S + size / _BYTES_PER_S, 1),
            "failed" if name == FAILING else "succeeded",
            "the demo makes every migration of this guest fail" if name == FAILING else "",
            size=size,
        )


def _order(record: Record) -> OrderRecord:
    move = record.move
    verb, done = ("move", "Ordered") if move.work == Work.MANUAL else ("approve", "Approved")
    text = f"{done} {show_guest(move.sid, move.name)} from {move.source} to {move.target}."
    about = (move.sid,), (move.source, move.target)
    return OrderRecord(record.id, verb, move.by, _MADE_UP, record.started_at - 5, text, *about)


def _totals(cluster: Cluster, times: NDArray[np.float64], on_nodes: dict[str, Load]) -> Iterator[Totals]:
    sizes = np.array([[node.maxcpu, node.maxmem] for node in cluster.nodes])
    used = np.array([on_nodes[node.name] for node in cluster.nodes])
    shares = used / sizes[:, :, None]
    excess = (shares - np.array(OVERLOAD_LINES)[:, None]).clip(0).sum(axis=1)
    cpu, mem = used.sum(axis=0)
    maxcpu, maxmem = sizes.sum(axis=0)
    slots = HOUR_S // COARSE_S
    for first in range(0, len(times) - slots + 1, slots):
        hour = slice(first, first + slots)
        overloads = {
            node.name: Overload(COARSE_S * int(np.count_nonzero(own)), float(100 * own.mean()))
            for node, own in zip(cluster.nodes, excess[:, hour], strict=True)
            if own.any()
        }
        yield Totals(
            at=float(times[first]),
            seconds=HOUR_S,
            cpu=float(cpu[hour].mean()),
            cpu_peak=float(cpu[hour].max()),
            maxcpu=float(maxcpu),
            mem=float(mem[hour].mean()),
            mem_peak=float(mem[hour].max()),
            maxmem=float(maxmem),
            overloads=overloads,
        )
