"""The memory and CPU time of real agents with 200 guests each, on a fake Proxmox cluster of 5,000."""

import contextlib
import os
import random
import re
import tempfile
import time
from pathlib import Path

from crsd.drivers.proxmox.inventory.cpu import VISIBLE
from crsd.model.words.units import GIB
from tests.drivers.proxmox.fake.proxmox import FakeProxmox
from tests.drivers.proxmox.helpers import affinity
from tests.support import ROOT, wait_for
from tests.system.site import Site

NODES, GUESTS_EACH = [f"pve{number}" for number in range(1, 26)], 200
WINDOW_S = 120
UNIT = ROOT / "systemd/crsd-agent.service"
# With the default, each guest's configuration is read again every ten minutes, which the window would miss.
AGENTS = {"pve1": ("Default settings", {}), "pve2": ("Facts read five times as often", {"refresh": "12s"})}


def populate(fake):
    """Half of the guests are under HA, and a tenth of those in rules. All are in pools, and one job backs them up."""
    rng = random.Random(1)
    for number in range(len(NODES) * GUESTS_EACH):
        ha = {"state": "started"} if number % 2 else None
        fake.add(
            f"vm:{100 + number}", NODES[number % len(NODES)], cpu=rng.random(), mem=2 * GIB, ha=ha, tags="prod;web"
        )
        fake.guests[f"vm:{100 + number}"].pool = f"team{number % 7}"
        if number % 40 == 3:
            fake.rules.append(affinity(f"pair{number}", "negative", f"vm:{98 + number}", f"vm:{100 + number}"))
    fake.backups = [{"id": "nightly", "all": 1, "storage": "ceph"}]
    for node in fake.nodes.values():
        node.flags = " ".join(["lm", *VISIBLE])
        node.machines = tuple(f"{major}.{minor}" for major in range(2, 12) for minor in range(3))
        node.maxcpu, node.maxmem = 256, 1024 * GIB


def cpu_seconds(process):
    """User and system time, that of threads which have ended included."""
    fields = Path(f"/proc/{process.popen.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def mebibytes(process, name):
    status = dict(line.split(":") for line in Path(f"/proc/{process.popen.pid}/status").read_text().splitlines())
    return int(status[name].split()[0]) / 1024


def has_warmed_up(inventory, fake):
    running = [
        guest for guest in inventory.ask("snapshot").cluster.guests if guest.state == "running" and not guest.blockers
    ]
    recalled = {path for _, path, _ in fake.requests if path.endswith("rrddata")}
    time.sleep(2)
    return len(running) == len(recalled) == len(AGENTS) * GUESTS_EACH


def main():
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        fake = stack.enter_context(FakeProxmox(folder / "fake", "9.2", None, NODES, served=AGENTS, stats_every_s=10))
        with fake.changing():
            populate(fake)
        inventory = Site(folder)
        stack.callback(lambda: [process.close() for process in inventory.processes])
        inventory.broker().start()
        inventory.configure(
            agent={"driver": "proxmox", "interval": "10s", "proxmox": fake.table("pve1")},
            leader={"lease": "15s"},
            balancer={"interval": "10s"},
        )
        for node, (_, options) in AGENTS.items():
            agent = inventory.agent(node, agent={"proxmox": fake.table(node, **options)})
            agent.command[:0] = ["env", *re.findall(r"^Environment=(MALLOC\S+)", UNIT.read_text(), re.MULTILINE)]
            agent.start()
        inventory.leader("pve1").start()
        wait_for(lambda: has_warmed_up(inventory, fake), "the warm start", 300)

        before, began_s = {node: cpu_seconds(agent) for node, agent in inventory.agents.items()}, time.monotonic()
        time.sleep(WINDOW_S)
        print(
            "| Proxmox agent, 200 guests of 5,000 | Resident memory | Its peak | Share of a core |\n|---|---|---|---|"
        )
        for node, agent in inventory.agents.items():
            assert agent.healthy(), agent.log
            share = (cpu_seconds(agent) - before[node]) / (time.monotonic() - began_s)
            memory = f"{mebibytes(agent, 'VmRSS'):.0f} MiB | {mebibytes(agent, 'VmHWM'):.0f} MiB"
            print(f"| {AGENTS[node][0]} | {memory} | {share:.2%} |")


if __name__ == "__main__":
    main()
