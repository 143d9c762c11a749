"""One real leader with a week of history, fed made-up nodes through real Mosquitto, with all default settings.

Arguments are numbers of nodes. With `--release`, the first release's leader runs beside it.
"""

import asyncio
import contextlib
import io
import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from crsd.daemon.store import Store
from crsd.model.cluster import Cluster, Guest, Node
from crsd.model.words.units import GIB, MIB
from crsd.protocol.agent import Info, Stats
from crsd.protocol.base import holder_of
from crsd.protocol.codec import decode, encode
from crsd.protocol.topics import Envelope, Topics
from crsd.scheduler.state.history import History
from crsd.transport.credentials import Login
from crsd.transport.mqtt import connect
from tests.release import codes_to_compare
from tests.system.site import Site

GUESTS_PER_NODE = 50
INTERVAL_S = int(os.environ.get("CRSD_BENCH_INTERVAL", "10"))
"""Of reports and of rounds. On a busy machine, a longer one lets the leader keep up."""
LEASE_S = 1.5 * INTERVAL_S
MEASURE_S = max(120, 6 * INTERVAL_S)


class Nodes:
    """Stands in for the agents. A few percent of the nodes are overloaded, so the leader always has advice."""

    def __init__(self, count):
        self.topics, self.term, self._rng = Topics("test"), (0, ""), np.random.default_rng(1)
        self.cpu = self._rng.gamma(2, 0.3, (count, GUESTS_PER_NODE)) * self._rng.uniform(0.5, 1.6, (count, 1))
        self.mem = self._rng.uniform(1, 12, (count, GUESTS_PER_NODE)) * GIB
        self.infos = [
            Info(
                revision="r",
                interval_s=INTERVAL_S,
                node=Node(f"n{n}", 64, 512 * GIB),
                guests=tuple(
                    Guest(f"vm:{n}-{g}", f"n{n}", 4, 16 * GIB, name=f"web{g}") for g in range(GUESTS_PER_NODE)
                ),
            )
            for n in range(count)
        ]

    def week(self):
        """Each day goes through the same few loads, since making 50,000 guests afresh for each slot takes minutes."""
        nodes, days = tuple(info.node for info in self.infos), []
        for _ in range(12):
            cpus = self.cpu * self._rng.uniform(0.7, 1.3, self.cpu.shape)
            columns = zip(
                (guest for info in self.infos for guest in info.guests), cpus.flat, self.mem.flat, strict=True
            )
            days.append(Cluster(nodes, tuple(replace(g, cpu=float(cpu), mem=int(mem)) for g, cpu, mem in columns)))
        history, start_s = History(), time.time() - 7 * 86400
        for slot in range(7 * 96):
            history.record(days[slot // 8 % 12], start_s + slot * 900)
        return history

    def _hear(self, topic, payload, _retained):
        envelope = decode(self.topics, topic, payload)
        if not envelope.message.claim:
            self.term = (envelope.message.epoch, holder_of(envelope.sender, envelope.message.boot))

    def _stats(self, number, seq):
        cpu = (self.cpu[number] * self._rng.uniform(0.7, 1.3, GUESTS_PER_NODE)).tolist()
        mem = (self.mem[number] * self._rng.uniform(0.99, 1.01, GUESTS_PER_NODE)).astype(int).tolist()
        figures = {"cpu": sum(cpu) + 1, "mem": sum(mem) + 4 * GIB, "guest_cpu": cpu, "guest_mem": mem}
        said = {"boot": "b", "seq": seq, "clock_s": time.monotonic(), "epoch": self.term[0], "holder": self.term[1]}
        return Stats(revision="r", guest_memhost=mem, **figures, **said)

    async def feed(self, url):
        async with connect(url, Login("nodes"), self.topics.for_agent("none"), self._hear) as connection:
            began = time.monotonic()
            for turn in range(100 * len(self.infos)):
                seq, number = divmod(turn, len(self.infos))
                await asyncio.sleep(began + turn * INTERVAL_S / len(self.infos) - time.monotonic())
                info = self.infos[number]
                for message in [info] * (seq == 0 or (seq + number) % 6 == 0) + [self._stats(number, seq)]:
                    envelope = Envelope(info.node.name, message)
                    channel = envelope.channel
                    connection.publish(self.topics.of(envelope), encode(message), channel.qos, channel.retained)


def peak_mib(daemon):
    status = Path(f"/proc/{daemon.popen.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / MIB


def cpu_seconds(daemon):
    """Its own, and those of the workers that it has forked and that have ended."""
    fields = Path(f"/proc/{daemon.popen.pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def until(condition):
    deadline = time.monotonic() + 30 * INTERVAL_S
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("the leader did not get that far")
        time.sleep(0.2)


def watch(site, count):
    until(lambda: any(candidate.events("would move") for candidate in site.leaders.values()))
    leader = site.elected()
    (standby,) = (candidate for candidate in site.leaders.values() if candidate is not leader)
    names = ("crsd_round_duration_seconds_sum", "crsd_round_duration_seconds_count")
    before, began, scrapes = [leader.metric(name) for name in names], time.monotonic(), []
    cpu_before_s = cpu_seconds(leader)
    while time.monotonic() < began + MEASURE_S:
        scrapes.append(leader.get("/metrics").elapsed.total_seconds())
        time.sleep(0.7 * INTERVAL_S)
    cpu_s = cpu_seconds(leader) - cpu_before_s
    round_s, rounds = (leader.metric(name) - old for name, old in zip(names, before, strict=True))
    share, fresh, peak = cpu_s / (time.monotonic() - began), leader.metric("crsd_node_up"), peak_mib(leader)
    lost = len(leader.events("stepped down"))
    leader.kill()
    killed = time.monotonic()
    until(lambda: standby.events("elected"))
    takeover_s = time.monotonic() - killed
    return (
        f"| {count:,} x {count * GUESTS_PER_NODE:,} | {fresh:,.0f} | {share:.1%} | {peak:.0f} MiB "
        f"| {round_s / rounds:.2f} s | {np.median(scrapes):.2f} s, {max(scrapes):.2f} s | {lost} "
        f"| {takeover_s / LEASE_S:.2f} leases |"
    )


async def measure(count, site, code, history):
    nodes, broker = Nodes(count), site.broker().start()
    interval = {"interval": f"{INTERVAL_S}s"}
    site.configure(agent=interval, leader={"lease": f"{LEASE_S:g}s"}, balancer=interval)
    for candidate in (site.leader("a"), site.leader("b")):
        Store(candidate.state_dir / "history.db").save(history)
        candidate.command = [*code, *candidate.command[-3:]]
        candidate.start()
    feeding = asyncio.create_task(nodes.feed(broker.url))
    try:
        return await asyncio.to_thread(watch, site, count)
    finally:
        feeding.cancel()


async def side_by_side(count, codes, folder):
    """All at the same time, so that whatever else the machine does weighs on each alike."""
    history = list(Nodes(count).week().dump())
    sites = [Site(Path(tempfile.mkdtemp(dir=folder))) for _ in codes]
    try:
        return await asyncio.gather(
            *(measure(count, site, code, history) for site, code in zip(sites, codes, strict=True))
        )
    finally:
        with contextlib.redirect_stdout(io.StringIO()):
            for site in sites:
                site.close()


def main():
    print("| Code | Nodes x guests | Fresh nodes | CPU, of one core | Peak memory | Mean round ", end="")
    print("| Scrape: median, worst | Leases lost | Takeover |\n" + "|---" * 9 + "|")
    with tempfile.TemporaryDirectory() as folder:
        codes = codes_to_compare(Path(folder), "--release" in sys.argv)
        for count in [int(word) for word in sys.argv[1:] if word != "--release"] or (100, 1000):
            for name, line in zip(codes, asyncio.run(side_by_side(count, codes.values(), folder)), strict=True):
                print(f"| {name} {line}", flush=True)


if __name__ == "__main__":
    main()
