"""`crsd history` and `crsd report` over a year of 100,000 migrations, with real daemons and Mosquitto."""

import contextlib
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

from crsd.daemon.archive import table
from crsd.daemon.archive.file import ArchiveFile
from crsd.model.words.units import show_size
from tests.daemon.archive.entries import a_year
from tests.support import wait_for
from tests.system.site import Site

MIGRATIONS = 100_000
COMMANDS = (
    "status",
    "history --since 1y",
    "history --since 1y --json",
    "history --since 1y web700",
    "history --since 1y --node pve7",
    "history --since 1y --all --json",
    "report --since 30d",
    "report --since 1y --json",
)


def cpu_seconds(leader):
    """The leader's, and that of the commands that have ended."""
    commands = resource.getrusage(resource.RUSAGE_CHILDREN)
    return leader.metric("process_cpu_seconds_total") + commands.ru_utime + commands.ru_stime


def seconds_of(site, leader, command):
    """CPU time, and time on the clock."""
    used_s, began_s = cpu_seconds(leader), time.perf_counter()
    done = site.crsd(*command.split())
    took_s = time.perf_counter() - began_s
    assert done.returncode == 0, done.stderr
    return cpu_seconds(leader) - used_s, took_s


def main(site):
    site.broker().start()
    site.configure(balancer={"interval": "10s"})
    site.agent("n1").start()
    first, second = site.leader("n1"), site.leader("n2")
    full, empty = (ArchiveFile(leader.state_dir / "archive.db") for leader in (first, second))
    full.add(list(a_year(time.time(), MIGRATIONS)))
    first.start()
    site.status()
    assert json.loads(site.crsd("report", "--since", "2y", "--json").stdout)["migrations"] == MIGRATIONS

    print("| Command | CPU, with the leader's | Until it ends |\n|---|---|---|")
    for command in COMMANDS:
        runs = [seconds_of(site, first, command) for _ in range(1 if "--all" in command else 3)]
        used_s, took_s = map(min, zip(*runs, strict=True))
        print(f"| `crsd {command}` | {used_s:.2f} s | {took_s:.2f} s |", flush=True)

    oldest, digest = min(full.read(table.digests).items())
    began = time.perf_counter()
    second.start()
    wait_for(lambda: time.sleep(0.5) or (empty.path.exists() and empty.read(table.digests).get(oldest) == digest))
    took_s = time.perf_counter() - began
    assert not site.events("leader", "stepped down")
    print(f"\nThe file has {show_size(full.path.stat().st_size)}. A new candidate has it all after {took_s:.0f} s.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        made = Site(Path(folder))
        try:
            main(made)
        finally:
            with contextlib.redirect_stdout(sys.stderr if sys.exception() else None):
                made.close()
