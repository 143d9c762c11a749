"""Replays of production load: the defaults beside the peers, the effect of each setting, and a longer trace.

Name `peers`, `lived-in`, `settings` or `growth` to print that table alone. `speed` runs the first release too, and
is printed only if it is named.
"""

import gzip
import json
import multiprocessing
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from crsd.files.scenario import load_scenario
from crsd.replay.run import replay
from tests.benchmarks.bench_proxmox import children_time, row, timed
from tests.release import RELEASE, codes_to_compare
from tests.support import ROOT, settings

TRACES = ROOT.parent / "shared" / "replay"
LIVED_IN = TRACES.parent / "lived-in"
TIMED = (TRACES / "small-3", LIVED_IN / "plain-10", LIVED_IN / "tied-8", LIVED_IN / "mixed-20")
NOISE_ONLY = "dominant-vm"
TUNED_ON = ("new-node-5", "diurnal-6")
CHANGES = [*(("eagerness", level) for level in range(1, 6)), ("hold", "10m"), ("cpu_high", "75%"), ("cpu_high", "90%")]


def measure(folder, steady):
    """The figures, the CPU seconds for reading and for replaying, and the process's peak memory in MiB."""
    start = time.process_time()
    scenario = load_scenario(folder)
    read = time.process_time()
    figures = replay(scenario, settings(balancer={"steady": steady})).score
    return figures, read - start, time.process_time() - read, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def heading(*cells):
    print(row(*cells), "|---" * len(cells) + "|", sep="\n")


def peers(pool):
    baselines = json.loads((TRACES / "baselines.json").read_text())
    heading(
        "Scenario", "No balancer", "Proxmox, default", "Proxmox, best", "crsd", "Imbalance, none / crsd", "CPU time"
    )
    results = dict(zip(baselines, pool.starmap(measure, [(TRACES / name, {}) for name in baselines], 1), strict=True))
    weeks = [name for name in baselines if name != NOISE_ONLY]
    for label, names in [
        *((f"`{name}`", [name]) for name in weeks),
        ("Total", weeks),
        (f"`{NOISE_ONLY}`", [NOISE_ONLY]),
    ]:
        none, *proxmox = (
            [baselines[n][peer] for n in names] for peer in ("no_balancer", "proxmox_default", "proxmox_best")
        )
        ours = [results[name][0] for name in names]
        counts = [[(one["overload"], one["moves"], one["returns"]) for one in peer] for peer in proxmox]
        counts.append([(one.overload, one.migrations, one.returns) for one in ours])
        cells = [" / ".join(f"{sum(column):,.0f}" for column in zip(*peer, strict=True)) for peer in counts]
        before, after = sum(one["imbalance"] for one in none), sum(one.imbalance for one in ours)
        imbalance = f"{before / len(names):.1f}% / {after / len(names):.1f}%"
        seconds = sum(sum(results[name][1:3]) for name in names)
        print(row(label, f"{sum(one['overload'] for one in none):,.0f}", *cells, imbalance, f"{seconds:.0f} s"))


def lived_in(pool):
    baselines = json.loads((LIVED_IN / "baselines.json").read_text())
    heading("Scenario", "No balancer", "Proxmox, best", "crsd", "Out of memory")
    scores = [result[0] for result in pool.starmap(measure, [(LIVED_IN / name, {}) for name in baselines], 1)]
    rows = {}
    for (name, own), score in zip(baselines.items(), scores, strict=True):
        best = (own["proxmox_best"][key] for key in ("overload", "moves", "returns"))
        ours = (score.overload, score.migrations, score.returns, score.out_of_memory_minutes)
        rows[f"`{name}`"] = (own["no_balancer"]["overload"], *best, *ours)
    rows["Total"] = tuple(map(sum, zip(*rows.values(), strict=True)))
    for label, (*counts, minutes) in rows.items():
        none, *cells = (f"{count:,.0f}" for count in counts)
        print(row(label, none, " / ".join(cells[:3]), " / ".join(cells[3:]), f"{minutes:.1f} min"))


def speed(_pool):
    heading("Scenario", "CPU time", f"{RELEASE}: CPU time", "Times as fast")
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "crsd.toml")
        config.touch()
        codes = codes_to_compare(Path(folder), with_release=True).values()
        for scenario in TIMED:
            lines = ([*code, "simulate", scenario, "--config", config, "--json"] for code in codes)
            runs = (partial(subprocess.run, line, capture_output=True, check=True) for line in lines)
            ours, theirs = (timed(run, repeats=1, clock=children_time)[0] for run in runs)
            print(row(f"`{scenario.name}`", f"{ours:.1f} s", f"{theirs:.1f} s", f"{theirs / ours:.1f}"), flush=True)


def effects(pool):
    heading("Setting", "Overload", "Moves", "Returns", "Moved", "Imbalance")
    for key, value in CHANGES:
        runs = [result[0] for result in pool.starmap(measure, [(TRACES / name, {key: value}) for name in TUNED_ON], 1)]
        sums = (
            sum(getattr(run, field) for run in runs) for field in ("overload", "migrations", "returns", "moved_gib")
        )
        *counts, moved = (f"{total:,.0f}" for total in sums)
        imbalance = sum(run.imbalance for run in runs) / len(runs)
        print(row(f"`{key} = {json.dumps(value)}`", *counts, f"{moved} GiB", f"{imbalance:.1f}%"), flush=True)


def repeated(source, folder, weeks):
    """The scenario with its week repeated. Gives the number of rows."""
    shutil.copyfile(source / "cluster.json", folder / "cluster.json")
    conditions = json.loads((source / "scenario.json").read_text())
    (folder / "scenario.json").write_text(json.dumps({**conditions, "duration": weeks * conditions["duration"]}))
    rows = 0
    with (folder / "trace.csv").open("w") as out:
        for week in range(weeks):
            with gzip.open(source / "trace.csv.gz", "rt") as lines:
                out.write(next(lines) * (week == 0))
                for time_s, _, rest in (line.partition(",") for line in lines):
                    out.write(f"{int(time_s) + week * conditions['duration']},{rest}")
                    rows += 1
    return rows


def growth(pool):
    heading("`mixed-16`", "Rows", "Reading", "Replay", "Peak memory")
    for weeks in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            rows = repeated(TRACES / "mixed-16", Path(folder), weeks)
            _, read_s, replay_s, peak_mib = pool.apply(measure, (Path(folder), {}))
        print(row(f"x {weeks}", f"{rows:,}", f"{read_s:.1f} s", f"{replay_s:.0f} s", f"{peak_mib:.0f} MiB"), flush=True)


def main():
    if not TRACES.exists():
        print("The replays need ../shared/replay, which belongs to others and is not part of this repository.")
        return
    tables = {"peers": peers, "lived-in": lived_in, "settings": effects, "growth": growth}
    for name in sys.argv[1:] or tables:
        # A pool for each table, since `speed` would count the CPU time of workers that end while it runs.
        with multiprocessing.get_context("spawn").Pool(2, maxtasksperchild=1) as pool:
            (tables | {"speed": speed})[name](pool)
        print(flush=True)


if __name__ == "__main__":
    main()
