"""One round of the steady policy with a full week of history, and the memory that the history takes."""

import multiprocessing
import resource
from dataclasses import replace

import numpy as np

from crsd.model.series import COARSE_S, FINE_S
from crsd.model.words.units import GIB, MIB
from crsd.scheduler.planner import Planner
from crsd.scheduler.state.history import HOUR_S, WEEK_S, History
from crsd.scheduler.state.leader_state import LeaderState
from tests.benchmarks.bench_proxmox import mixed_cluster, row, show, timed
from tests.support import settings

SIZES = [(32, 2_000), (200, 10_000), (1_000, 50_000)]
START = 1_800_000_000
PHASES = 5


def evened(cluster):
    """The cluster with its guests dealt out in proportion to the nodes' sizes."""
    ends = np.cumsum([node.maxmem for node in cluster.nodes])
    filled = np.cumsum([guest.footprint / GIB for guest in cluster.guests])
    homes = np.searchsorted(ends / ends[-1], filled / filled[-1])
    guests = (replace(guest, node=cluster.nodes[home].name) for guest, home in zip(cluster.guests, homes, strict=True))
    return replace(cluster, guests=tuple(guests))


def full_history(cluster):
    """A week in five phases, in each of which every guest has its own level of CPU."""
    history, rng = History(), np.random.default_rng(0)
    times = [*range(START - WEEK_S, START - HOUR_S, COARSE_S), *range(START - HOUR_S, START, FINE_S)]
    for phase in np.array_split(times, PHASES):
        levels = rng.uniform(0.3, 1.7, len(cluster.guests)).tolist()
        guests = tuple(replace(g, cpu=g.cpu * level) for g, level in zip(cluster.guests, levels, strict=True))
        then = replace(cluster, guests=guests)
        for time_s in phase.tolist():
            history.record(then, time_s)
    return history


def round_seconds(cluster, history):
    """A round on figures that the leader has not seen: recording, index, gate, outlook, search and checks."""
    planner = Planner(settings(balancer={"mode": "auto", "steady": {"hold": "0s"}}), history)

    def one():
        fresh = replace(cluster)
        history.record(fresh, START)
        return planner.round(fresh, LeaderState(), 0)

    return timed(one, repeats=3)[0]


def measure(nodes, guests):
    """One row. It runs in a process of its own, so that the peak memory is this size's."""
    lopsided = mixed_cluster(nodes, guests)
    history = full_history(lopsided)
    assert history.span_s >= WEEK_S - COARSE_S
    times = [show(round_seconds(cluster, history)) for cluster in (evened(lopsided), lopsided)]
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return row(
        f"{nodes:,} x {guests:,}", *times, f"{sum(map(len, history.dump())) / MIB:.0f} MiB", f"{peak_mib:.0f} MiB"
    )


def main():
    print(row("Nodes x guests", "Round, even", "Round, lopsided", "History", "Peak memory"), "|---" * 5 + "|", sep="\n")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for size in SIZES:
            print(pool.apply(measure, size), flush=True)


if __name__ == "__main__":
    main()
