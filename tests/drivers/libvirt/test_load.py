from dataclasses import replace

import pytest

from crsd.drivers.libvirt.domain import DomainJob, DomainState, Operation
from crsd.drivers.libvirt.host.facts import Host, pages_label
from crsd.drivers.libvirt.load import Counters, LoadMeter, host_memory
from crsd.model.words.units import GIB, KIB, MIB
from tests.drivers.libvirt.domains import domain
from tests.support import settings

MEMORY = {"total": 1000, "free": 100, "buffers": 50, "cached": 250}


def reading(at_s, *domains, busy=0, idle=0):
    return Counters(at_s, 8, {"user": busy, "kernel": 0, "idle": idle, "iowait": 0}, MEMORY, domains)


@pytest.fixture
def meter(tmp_path):
    return LoadMeter("n1", settings().agent, tmp_path)


def test_the_node_cpu_is_the_busy_share_since_the_last_reading(meter):
    assert meter.sample(reading(0, busy=900, idle=100)).node.cpu is None
    assert meter.sample(reading(10, busy=925, idle=175)).node.cpu == 2
    assert meter.sample(reading(10.01, busy=926, idle=175)).node.cpu == 2
    assert meter.sample(reading(20, busy=0, idle=0)).node.cpu == 2


def test_guest_cpu_starts_afresh_with_each_run(meter):
    def cpu(at_s, seconds, run):
        return meter.sample(reading(at_s, domain(id=run, stats={"cpu.time": int(seconds * 1e9)}))).guests[0].cpu

    assert [cpu(0, 100, 1), cpu(10, 115, 1), cpu(10.01, 115.02, 1), cpu(20, 120, 1)] == [None, 1.5, 1.5, 0.5]
    assert [cpu(30, 500, 2), cpu(40, 501, 2), cpu(50, 3, 2), cpu(60, 1e6, 2)] == [None, 0.1, None, 8]


def test_guest_memory(meter):
    def memory(**stats):
        stats = {f"balloon.{key}": kib for key, kib in ({"current": 400, "maximum": 500} | stats).items()}
        (guest,) = meter.sample(reading(0, domain(stats=stats))).guests
        return guest.mem and guest.mem // KIB, guest.memhost // KIB

    assert memory() == (None, 0)
    assert memory(rss=300, available=380, unused=200) == (180, 300)
    assert memory(rss=450) == (400, 450)
    assert memory() == (400, 450)
    assert memory(available=2**60, unused=0) == (500, 450)
    assert memory(available=0, unused=9) == (0, 450)


def test_arriving_guests_are_not_among_the_guests(meter):
    sample = meter.sample(
        reading(
            0,
            domain(
                DomainState.PAUSED, 2, name="copying", job=DomainJob(Operation.MIGRATION_IN), stats={"balloon.rss": 5}
            ),
            domain(DomainState.PAUSED, 11, name="starting", persistent=False),
            domain(DomainState.SHUT_OFF, 0, name="announced", persistent=False),
            domain(DomainState.PAUSED, 11, name="booting"),
        )
    )
    assert sample.arriving == {"vm:copying": 5 * KIB, "vm:starting": 0, "vm:announced": 0}
    assert [(guest.name, guest.state, guest.lock) for guest in sample.guests] == [("booting", "stopped", "start")]


def test_a_guest_that_we_are_moving_is_locked_until_it_is_gone(meter):
    assert meter.sample(reading(0, domain()), {"vm:a"}).guests[0].lock == "migrate"
    assert meter.sample(reading(1, domain(DomainState.SHUT_OFF, 4)), {"vm:a"}).guests == ()
    assert meter.sample(reading(2, domain(DomainState.SHUT_OFF, 4))).guests[0].state == "stopped"


@pytest.mark.parametrize(("total", "expected"), [(1000, (800 * KIB, 4096)), (2000, (600 * KIB, 0))])
def test_the_kernel_stats_count_only_on_the_same_machine(tmp_path, total, expected):
    (tmp_path / "meminfo").write_text(f"MemTotal:  {total} kB\nMemAvailable:  200 kB\n")
    (tmp_path / "spl/kstat/zfs").mkdir(parents=True)
    (tmp_path / "spl/kstat/zfs/arcstats").write_text("name type data\ndata_size   4    1\nsize   4    4096\n")
    assert host_memory(MEMORY, tmp_path) == expected


def test_a_pool_of_huge_pages_is_neither_used_nor_free_memory(meter):
    stats = {"balloon.rss": 50 * KIB, "balloon.maximum": 4 * MIB, "balloon.available": 4 * MIB, "balloon.unused": MIB}
    huge = domain(body="<memoryBacking><hugepages/><locked/></memoryBacking>", stats=stats)
    memory = {"total": 64 * MIB, "free": 12 * MIB}
    host = Host(huge_pages={2 * MIB: 48 * GIB})
    sample = meter.sample(replace(reading(0, huge), memory=memory, host=host, free_pages={2 * MIB: 44 * GIB}))
    assert (sample.node.maxmem, sample.node.mem) == (16 * GIB, 4 * GIB)
    assert sample.node.free == {pages_label(2 * MIB): 44 * GIB}
    assert (sample.guests[0].takes, sample.guests[0].arrival_size) == ({pages_label(2 * MIB): 4 * GIB}, 50 * MIB)


def test_guests_whose_pages_are_merged_arrive_at_their_whole_resident_size(meter):
    twins = [domain(name=name, uuid=name, stats={"balloon.rss": 500, "balloon.current": 600}) for name in "abc"]
    sample = meter.sample(reading(0, *twins))
    assert sample.node.mem == 600 * KIB
    assert [guest.arrival_size for guest in sample.guests] == [500 * KIB] * 3


@pytest.mark.parametrize(("swapped", "size"), [(0, 210), (10, 210), (100, 400), (900, 800)])
def test_pages_in_swap_arrive_too(meter, tmp_path, swapped, size):
    (tmp_path / "meminfo").write_text(f"MemTotal: 1000 kB\nSwapTotal: 900 kB\nSwapFree: {900 - swapped} kB\n")
    (guest,) = meter.sample(reading(0, domain(stats={"balloon.rss": 210, "balloon.current": 800}))).guests
    assert guest.arrival_size == size * KIB


def test_locked_memory_arrives_in_full(meter):
    locked = domain(body="<memoryBacking><locked/></memoryBacking>", stats={"balloon.rss": 1})
    assert meter.sample(reading(0, locked)).guests[0].arrival_size == 4 * GIB
