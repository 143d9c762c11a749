"""One decision of the proxmox policy, beside the direct formula and one plain NumPy pass; and start-up times."""

import json
import multiprocessing
import random
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from crsd.files.cluster_file import dump_cluster
from crsd.model.cluster import Cluster, Guest, Node
from crsd.model.words.units import GIB
from crsd.scheduler.planner import Planner
from crsd.scheduler.policies.proxmox.policy import METHODS, best_move
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.state.usage import UsageModel
from tests.scheduler.policies.proxmox import direct
from tests.support import crsd, settings

SIZES = [(8, 200), (32, 2_000), (64, 5_000), (200, 10_000), (500, 25_000), (1_000, 50_000)]
DIRECT_UP_TO = 2_000
EAGER = {"mode": "auto", "policy": "proxmox", "proxmox": {"threshold": "0%", "margin": "0%", "hold": 0}}


def mixed_cluster(nodes, guests):
    """Nodes of three sizes, from a tenth to four fifths full, with guests of random sizes and loads."""
    rng, each = random.Random(nodes), guests / nodes
    sizes = [rng.choice([1, 1.5, 2]) for _ in range(nodes)]
    hosts = [Node(f"n{i:04}", round(1.6 * each * size), int(8 * GIB * each * size)) for i, size in enumerate(sizes)]
    homes = rng.choices(hosts, [size * rng.uniform(0.15, 1) for size in sizes], k=guests)
    made = []
    for number, home in enumerate(homes):
        maxcpu, maxmem = rng.choice([1, 2, 4, 8]), rng.choice([2, 4, 8, 16]) * GIB
        cpu, mem = maxcpu * rng.uniform(0, 0.5), int(maxmem * rng.uniform(0.3, 1))
        made.append(Guest(f"vm:{100 + number}", home.name, maxcpu, maxmem, cpu, mem))
    return Cluster(tuple(hosts), tuple(made))


def tied_cluster(nodes, guests):
    """Equal guests on equal nodes, one of which is empty: every guest ties, so no bound rules one out."""
    hosts = tuple(Node(f"n{number:04}", 64, 512 * GIB) for number in range(nodes))
    each = guests // nodes
    homes = [host.name for host in hosts[1:] for _ in range(each)]
    return Cluster(hosts, tuple(Guest(f"vm:{100 + i}", home, 2, 4 * GIB, 0.5) for i, home in enumerate(homes)))


def plain_pass(usage, options):
    """`bruteforce` over the whole matrix of guests and nodes, from running sums, with no bounds and no tie rule."""
    sizes = np.array([(usage.nodes[name].maxcpu, usage.nodes[name].maxmem) for name in options.nodes], float)
    loads = np.array([usage.shares(name).load for name in options.nodes])
    weights = np.array([(guest.cpu_used, guest.footprint) for (guest,) in options.units], float)
    count, rows = len(loads), np.arange(len(weights))
    added = (weights[:, :1] / sizes[:, 0] + weights[:, 1:] / sizes[:, 1]) / 2
    before = loads[options.source]
    left = before - added[rows, options.source]
    total = (loads.sum() - before + left)[:, None] + added
    squares = ((loads**2).sum() - before**2 + left**2)[:, None] - loads**2 + (loads + added) ** 2
    mean = total / count
    imbalance = np.sqrt(np.maximum(squares / count - mean**2, 0)) / mean / np.sqrt(count - 1)
    imbalance[rows, options.source] = np.inf
    unit, target = np.unravel_index(imbalance.argmin(), imbalance.shape)
    return options.units[unit], options.nodes[target]


def timed(job, *arguments, repeats=5, clock=time.process_time):
    """The lowest CPU time of several runs, and the result."""
    times = []
    for _ in range(repeats):
        start = clock()
        result = job(*arguments)
        times.append(clock() - start)
    return min(times), result


def summed_model(cluster):
    usage = UsageModel.from_cluster(cluster)
    usage.imbalance()
    return usage


def whole_round(cluster):
    """What a leader does with figures that it has not seen: index, usage model, gate, decision and checks."""
    planner = Planner(settings(balancer=EAGER), History())
    planner.round(cluster, LeaderState(), 0)
    seconds, result = timed(lambda: planner.round(replace(cluster), LeaderState(), 0), repeats=3)
    assert result.start or result.idle.setting == "balancer.proxmox.margin"
    return seconds


def measure(make, nodes, guests):
    """One row of the table. It runs in a process of its own, so that the peak memory is this size's."""
    cluster = make(nodes, guests)
    options = direct.free_options(cluster)
    model_s, usage = timed(summed_model, cluster)
    fast = {method: timed(best_move, usage, options, method) for method in METHODS}
    round_s = whole_round(cluster)
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    plain_s, plain = timed(plain_pass, usage, options, repeats=5 if nodes < 500 else 2)
    assert make is tied_cluster or plain == fast["bruteforce"][1]
    slow = []
    for method in METHODS if guests <= DIRECT_UP_TO else ():
        seconds, move = timed(direct.best_move, cluster, "dynamic", options, method, repeats=1)
        unit, target = fast[method][1]
        assert move == (unit[0].sid, target)
        slow.append(show(seconds))
    name = f"{nodes:,} x {guests:,}{', all tied' if make is tied_cluster else ''}"
    times = [show(seconds) for seconds in (*(fast[method][0] for method in METHODS), plain_s)]
    speedup = f"{plain_s / fast['bruteforce'][0]:.1f}"
    return row(name, *times, speedup, ", ".join(slow), show(model_s), show(round_s), f"{peak_mib:.0f} MiB")


def children_time():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def command_seconds(*arguments):
    return timed(lambda: crsd(*arguments).check_returncode(), clock=children_time)[0]


def show(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.{1 if seconds < 0.01 else 0}f} ms"


def row(*cells):
    return f"| {' | '.join(cells)} |"


def main():
    headings = ["Nodes x guests", "`bruteforce`", "`topsis`", "Plain pass", "Plain / `bruteforce`", "Direct formula"]
    print(row(*headings, "Usage model", "Whole round", "Peak memory"), "|---" * 9 + "|", sep="\n")
    cases = [(mixed_cluster, *size) for size in SIZES] + [(tied_cluster, *SIZES[-1])]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for case in cases:
            print(pool.apply(measure, case), flush=True)

    print("", row("Command, start-up included", "CPU time"), "|---|---|", sep="\n")
    print(row("`crsd --help`", show(command_seconds("--help"))))
    with tempfile.TemporaryDirectory() as folder:
        file, config = Path(folder, "cluster.json"), Path(folder, "crsd.toml")
        file.write_text(json.dumps(dump_cluster(mixed_cluster(32, 2_000))))
        config.write_text("")
        seconds = command_seconds("place", file, "--config", config, "--maxcpu", 4, "--maxmem", "8GiB")
        print(row("`crsd place`, 32 x 2,000", show(seconds)))
        for policy in ("proxmox", "steady"):
            config.write_text(f'[balancer]\npolicy = "{policy}"\nproxmox = {{ threshold = "1%", margin = "0.1%" }}\n')
            moves = len(json.loads(crsd("plan", file, "--config", config, "--json").stdout)["moves"])
            seconds = command_seconds("plan", file, "--config", config)
            print(row(f"`crsd plan`, 32 x 2,000, `{policy}`, {moves} moves", show(seconds)))


if __name__ == "__main__":
    main()
