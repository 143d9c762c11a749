"""`python -m tests.simulator`: run many seeds on all cores, or replay one with its trace."""

import argparse
import gc
import re
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.simulator.checks.failover import UNAWARE, WAIVED
from tests.simulator.run import Run, run_seed

_ROUTINE = re.compile(
    r" (receives from \S+:|heartbeat #|presence \d|stats #|runs a job:|asks etcd|saves its|SwitchBroker|hold \d)"
    r"| (errand survey|RunErrand|answer to errand|follow_roll|(request|reply) s-roll)"
)


def _spare_the_collector() -> None:
    gc.freeze()
    gc.set_threshold(20_000)


def _timed(seed: int, *, rolls: bool) -> tuple[Run, float]:
    began_s = time.process_time()
    return run_seed(seed, rolls=rolls), time.process_time() - began_s


def _soak(seeds: range, jobs: int | None, *, rolls: bool) -> int:
    tally, failed, virtual_s, cpu_s = Counter[str](), 0, 0.0, 0.0
    with ProcessPoolExecutor(jobs, initializer=_spare_the_collector) as pool:
        for done, (run, took_s) in enumerate(pool.map(partial(_timed, rolls=rolls), seeds, chunksize=10), 1):
            tally.update(run.tally)
            failed, virtual_s, cpu_s = failed + bool(run.violations), virtual_s + run.virtual_s, cpu_s + took_s
            if run.violations:
                print(run.failure(), flush=True)
            if done % 500 == 0:
                print(f"{done} seeds, {failed} failed", file=sys.stderr, flush=True)
    for what, times in sorted(tally.items()):
        print(f"{times:>10,}  {what}")
    print(
        f"{tally[UNAWARE]:,} of {tally['log: leading']:,} leaders moved a guest on a ledger that lacked an acknowledged"
        f" order, with no sign of that; {tally[WAIVED]:,} did so after `crsd resume`"
    )
    print(f"{len(seeds):,} seeds, {failed} failed; {virtual_s / 3600:.1f} virtual hours in {cpu_s:.0f} s of CPU")
    return 1 if failed else 0


def _print_unless_routine(line: str) -> None:
    if not _ROUTINE.search(line):
        print(line)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.simulator", description="crsd's fault simulator.")
    parser.add_argument("--seeds", type=int, default=200, help="how many seeds to run (200)")
    parser.add_argument("--first", type=int, default=0, help="the first of them (0)")
    parser.add_argument("--jobs", type=int, help="how many processes (one for each core)")
    parser.add_argument("--replay", type=int, metavar="SEED", help="run one seed, and print all that happens in it")
    parser.add_argument("--rolls", action="store_true", help="run a rolling update through each seed's faults")
    parser.add_argument("--verbose", action="store_true", help="in a replay, also show each delivery and heartbeat")
    options = parser.parse_args()
    if options.seeds < 1 or (options.jobs is not None and options.jobs < 1):
        parser.error("--seeds and --jobs must be at least 1")
    if options.replay is None:
        return _soak(range(options.first, options.first + options.seeds), options.jobs, rolls=options.rolls)
    run = run_seed(options.replay, print if options.verbose else _print_unless_routine, rolls=options.rolls)
    print(run.failure() if run.violations else f"seed {run.seed} passes")
    return 1 if run.violations else 0


if __name__ == "__main__":
    sys.exit(main())
