"""`crsd capacity`, and what `keep_headroom` adds to a plan and to one of the leader's rounds. Times are CPU time."""

import random
import time
from dataclasses import replace

from crsd.model.series import COARSE_S
from crsd.model.words.units import GIB
from crsd.scheduler.capacity.peak import Recorded
from crsd.scheduler.capacity.report import capacity
from crsd.scheduler.planner import Planner
from crsd.scheduler.state.history import WEEK_S, History
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.whole_plan import plan
from tests.benchmarks.bench_drain import ruled_cluster
from tests.benchmarks.bench_proxmox import mixed_cluster, row, show
from tests.support import settings


def cpu_seconds(work, *arguments):
    start = time.process_time()
    result = work(*arguments)
    return time.process_time() - start, result


def week_of(cluster):
    history = History()
    for slot in range(WEEK_S // COARSE_S + 1):
        history.record(cluster, slot * COARSE_S)
    return history


def capacity_row(what, cluster):
    recorded = Recorded.of_history(week_of(cluster))
    seconds, result = cpu_seconds(capacity, cluster, settings(), 4, 16 * GIB, recorded)
    survived = f"{sum(result.survives.values())} of {len(result.survives)}"
    return row(what, show(seconds), survived, f"{result.fits_with_failover} to {result.fits_with_failover_at_most}")


def rounds(cluster, configured):
    """Six rounds on new stats, in each of which moves are advised."""
    planner = Planner(configured, History())
    for now_s in range(0, 60, 10):
        planner.round(replace(cluster), LeaderState(), now_s)


def keeping_row(what, cluster):
    cells = []
    for work in (plan, rounds):
        both = (
            settings(limits={"keep_headroom": keeps}, balancer={"steady": {"hold": "0s"}}) for keeps in (False, True)
        )
        cells += (show(cpu_seconds(work, cluster, configured)[0]) for configured in both)
    return row(what, *cells)


def uneven(cluster):
    """The cluster with each node's guests busier or calmer by one factor."""
    rng = random.Random(0)
    factor = {node.name: rng.uniform(0.3, 1.4) for node in cluster.nodes}
    guests = tuple(replace(guest, cpu=guest.cpu * factor[guest.node]) for guest in cluster.guests)
    return replace(cluster, nodes=tuple(replace(node, cpu=None) for node in cluster.nodes), guests=guests)


def main():
    heading = "200 x 10,000 with 1,000 rules and a week's history"
    print(row(heading, "Time", "Losses survived", "More with failover"), "|---" * 4 + "|", sep="\n")
    for fullness in (0.7, 0.82, 0.85):
        print(capacity_row(f"Memory {fullness:.0%} full", ruled_cluster(200, 10_000, 1_000, fullness)))
    print("", row("`keep_headroom`", "Plan, off", "On", "Six rounds, off", "On"), "|---" * 5 + "|", sep="\n")
    print(keeping_row("200 x 10,000, 1,000 rules", uneven(ruled_cluster(200, 10_000, 1_000))))
    print(keeping_row("1,000 x 50,000", mixed_cluster(1_000, 50_000)))


if __name__ == "__main__":
    main()
