"""`crsd history` and `crsd report` over a year of 100,000 migrations, with real daemons and Mosquitto."""

import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path

from crsd.daemon.archive import table
from crsd.daemon.archive.file import ArchiveFile
from crsd.model.units import show_size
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


def seconds_of(site, command):
    began = time.perf_counter()
    done = site.crsd(*command.split())
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - began, done.stdout


def main(site):
    site.broker().start()
    site.configure(balancer={"interval": "10s"})
    site.agent("n1").start()
    first, second = site.leader("n1"), site.leader("n2")
    full, empty = (ArchiveFile(leader.state_dir / "archive.db") for leader in (first, second))
    full.add(list(a_year(time.time(), MIGRATIONS)))
    first.start()
    site.status()
    assert json.loads(seconds_of(site, "report --since 2y --json")[1])["migrations"] == MIGRATIONS

    print("| Command | Time until it ends |\n|---|---|")
    for command in COMMANDS:
        lowest = min(seconds_of(site, command)[0] for _ in range(1 if "--all" in command else 5))
        print(f"| `crsd {command}` | {lowest:.2f} s |", flush=True)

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
