import random
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from crsd.model.series import COARSE_S, Series
from crsd.model.words.units import GIB
from crsd.scheduler.capacity.peak import Recorded
from crsd.scheduler.capacity.report import capacity
from crsd.scheduler.state.history import History
from tests.replay.made import scenario_of
from tests.scheduler.capacity.oracle import Oracle
from tests.scheduler.capacity.test_headroom import headroom
from tests.scheduler.world import ballast, cluster, node, racked_cluster, random_cluster, rule, vm
from tests.support import settings

DEFAULTS = settings()


def loss_of(name, given, **arguments):
    return next(loss for loss in capacity(given, DEFAULTS, **arguments).losses if loss.name == name)


@pytest.mark.parametrize("make", [random_cluster, racked_cluster])
def test_each_loss_agrees_with_an_exhaustive_search(make):
    verdicts = []
    for seed in range(300):
        given = make(seed, 5, 10)
        oracle, result = Oracle(given), capacity(given, DEFAULTS)
        for loss in result.losses:
            assert loss.verdict == ("yes" if oracle.survives(loss.nodes) else "no"), (seed, loss)
            assert bool(loss.homeless) == (loss.verdict == "no")
            verdicts.append(loss.verdict)
        assert headroom(given) == result.survives, seed
    assert 0.2 < verdicts.count("yes") / len(verdicts) < 0.8


def test_how_many_more_fit_agrees_with_an_exhaustive_search():
    with_failover = 0
    for seed in range(150):
        given, gib = (racked_cluster if seed % 2 else random_cluster)(seed, 3, 6), random.Random(seed).randint(12, 30)
        given = replace(given, guests=tuple(replace(own, mem=own.mem // 2) for own in given.guests))
        given = replace(given, nodes=tuple(replace(own, mem=None, arcsize=0) for own in given.nodes))
        oracle, result = Oracle(given), capacity(given, DEFAULTS, 10, gib * GIB)
        slots = {
            name: int((90 * GIB - host.reserve - oracle.memory(oracle.start, name)) // (gib * GIB))
            for name, host in oracle.nodes.items()
            if host.state == "online" and host.maxcpu >= 10
        }
        assert result.fits == sum(slots.values()), seed

        def survives(counts, given=given, slots=slots, gib=gib):
            homes = [name for name, number in zip(slots, counts, strict=True) for _ in range(number)]
            new = (vm(f"vm:new{number}", name, gib, cores=10) for number, name in enumerate(homes))
            fuller = Oracle(replace(given, guests=(*given.guests, *new)))
            return all(fuller.survives({name}) for name, host in fuller.nodes.items() if host.state != "offline")

        ways = sorted(product(*(range(most + 1) for most in slots.values())), key=sum, reverse=True)
        most = next((sum(counts) for counts in ways if survives(counts)), 0)
        assert (result.fits_with_failover, result.fits_with_failover_at_most) == (most, most), seed
        with_failover += most > 0
    assert with_failover > 40


def test_it_says_which_guest_has_no_place_and_by_how_much():
    loss = loss_of("a", cluster("abc", vm(1, "a", 30, name="db"), vm(2, "a", 5), ballast("b", 70), ballast("c", 66)))
    (homeless,) = loss.homeless
    assert (loss.verdict, homeless.sid, homeless.name, homeless.short) == ("no", "vm:1", "db", 6 * GIB)
    assert homeless.reason == "it needs 30 GiB, 6 GiB more than is left on c"
    assert (loss.guests, loss.memory, loss.room) == (2, 35 * GIB, 44 * GIB)


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ([vm(1, "a", blockers=("hostpci0",))], "it is tied to its node by hostpci0"),
        ([vm(1, "a"), vm(2, "a", blockers=("usb0",)), rule("together", 1, 2)], "it stays together with vm:2"),
        ([vm(1, "a", allowed_nodes=("a",))], "vm:1 cannot run on b, only on a"),
        ([vm(1, "a", tags=("crsd-pin-a",))], "tag crsd-pin-a"),
        ([vm(1, "a"), vm(2, "b"), rule("apart", 1, 2)], "apart"),
    ],
)
def test_a_guest_that_could_run_nowhere_else_is_named_and_not_counted(parts, reason):
    loss = loss_of("a", cluster("ab", *parts))
    assert (loss.verdict, loss.memory, loss.tied[0].sid) == ("yes", 0, "vm:1")
    assert reason in loss.tied[0].reason


def test_a_rack_is_lost_whole():
    nodes = [node(name, domains={"rack": rack}) for name, rack in zip("abc", ("r1", "r1", "r2"), strict=True)]
    result = capacity(cluster(nodes, vm(1, "a", 40), vm(2, "b", 40), vm(3, "c", 20)), DEFAULTS)
    assert result.survives == dict.fromkeys("abc", True)
    racks = [(loss.name, loss.nodes, loss.verdict) for loss in result.losses if loss.scope == "rack"]
    assert racks == [("r1", ("a", "b"), "no"), ("r2", ("c",), "yes")]


@pytest.mark.parametrize(
    ("cores", "gib", "expected"),
    [(4, 20, (10, 7, 6, "memory")), (32, 20, (0, 0, 0, "cores")), (1, 95, (0, 0, 0, "memory"))],
)
def test_what_limits_more_guests(cores, gib, expected):
    result = capacity(cluster("abc", vm(1, "a", 50, cpu=8)), DEFAULTS, cores, gib * GIB)
    assert (result.fits, result.fits_without_overload, result.fits_with_failover, result.limited_by) == expected


def test_an_empty_cluster_has_no_room():
    result = capacity(cluster([node("a", state="offline")]), DEFAULTS, 1, GIB)
    assert (result.survives, result.fits, result.fits_with_failover) == ({}, 0, 0)


BUSY = cluster("abc", vm(1, "a", cpu=1), vm(2, "b", cpu=1), vm(3, "a", cpu=1, blockers=("usb0",)), vm(4, "c", cpu=2))
CORES = {"vm:1": (14, 1, 9), "vm:2": (1, 12, 16), "vm:3": (4, 4, 4)}
"""vm:4 has no history."""


def from_history():
    history = History()
    for sid, cores in CORES.items():
        history.backfill(Series(sid, (0, COARSE_S, 2 * COARSE_S), cores, (GIB,) * 3))
    return Recorded.of_history(history)


def from_scenario():
    stats = np.zeros((3, 7, 3))
    stats[:, :4, 0] = np.transpose([*CORES.values(), (2, 2, 2)])
    return Recorded.of_scenario(scenario_of(BUSY, COARSE_S, stats, start_s=0.0))


@pytest.mark.parametrize("recorded", [from_history, from_scenario])
def test_cpu_is_that_of_the_moment_at_which_the_guests_wanted_most_together(recorded):
    result = capacity(BUSY, DEFAULTS, recorded=recorded())
    assert result.history_s == 3 * COARSE_S
    assert "1970-01-01T00:30" <= result.peak_time < "1970-01-01T00:45"
    a, b, _ = result.losses
    assert (a.cpu, a.cores_left, a.cpu_short) == (27 / 32, 5, True)
    assert b.cores_left == 1
    assert (loss_of("a", BUSY).cores_left, loss_of("a", BUSY).cpu_short) == (28, False)
