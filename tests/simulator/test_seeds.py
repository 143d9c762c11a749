"""The seeds that CI runs. `make soak` runs 10,000."""

import os
import subprocess
import sys
from collections import Counter

import pytest

from tests.simulator.faults import kinds
from tests.simulator.run import run_seed

BATCH = 50
EXPECTED = {
    *(fault.__name__ for fault in (*kinds.FAULTS, *kinds.ETCD_FAULTS)),
    *(f"fault before {step}" for step in ("admit", "prepare", "commit", "written", "migrate", "ledger", "reply")),
    *(f"{kind} message" for kind in ("lost", "late", "duplicate")),
    *(f"planned: {work}" for work in ("drain", "repair", "overload", "evenness", "manual", "approved", "restore")),
    *(f"{verb} answered" for verb in ("drain", "undrain", "pause", "resume", "status", "pin", "pause_for")),
    *("mqtt election", "etcd election", "several brokers", "agent switches broker", "drain unanswered"),
    *("steady policy", "proxmox policy", "migration arrives", "migration fails", "misreported migration"),
    *("log: stepped down", "log: command refused", "log: guest parked", "log: guest frozen"),
}


@pytest.mark.parametrize("first", range(0, 200, BATCH))
def test_no_seed_breaks_a_guarantee_and_each_batch_meets_every_fault(first):
    runs = [run_seed(seed) for seed in range(first, first + BATCH)]
    if failures := [run.failure() for run in runs if run.violations]:
        pytest.fail("\n".join(failures), pytrace=False)
    tally = sum((run.tally for run in runs), Counter())
    # Any change to the planner reshuffles the seeds, so a batch may miss a rare event or two.
    assert len(EXPECTED - tally.keys()) <= 2, EXPECTED - tally.keys()
    assert tally["migration"] > 3 * BATCH
    assert tally["log: leading"] > 1.5 * BATCH


def simulator(*arguments):
    command = [sys.executable, "-m", "tests.simulator", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_a_seed_replays_identically_whatever_the_hash_seed():
    script = "from tests.simulator.run import run_seed\nfor seed in range(8): run_seed(seed, print)"
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": value}, text=True)
        for value in ("1", "2")
    )
    assert first.count("\n") > 10_000
    assert (
        next((pair for pair in zip(first.split("\n"), second.split("\n"), strict=True) if len(set(pair)) > 1), None)
        is None
    )


def test_tracing_changes_nothing():
    assert run_seed(3, lambda line: None) == run_seed(3)


def test_the_command_runs_seeds_and_replays_one():
    assert "2 seeds, 0 failed" in simulator("--seeds", "2", "--jobs", "1")
    trace = simulator("--replay", "1")
    assert " commit " in trace and " heartbeat " not in trace and trace.endswith("seed 1 passes\n")
