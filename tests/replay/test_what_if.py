"""Changed settings, load and nodes, and where a replay's overload lay."""

from dataclasses import replace

import numpy as np
import pytest

from crsd.model.errors import InputError
from crsd.model.words.doubts import warnings_to
from crsd.model.words.options import parse_scale
from crsd.model.words.units import GIB
from crsd.replay.run import replay
from crsd.replay.what_if import WhatIf
from tests.replay.made import HOUR, bursty, scenario_of
from tests.scheduler.world import cluster, rule, vm
from tests.support import settings


def busy_hour(given, cores):
    """Three hours, in the second of which the first guests keep these cores busy."""
    stats = np.zeros((3, len(given.guests) + len(given.nodes), 3))
    stats[:, : len(given.guests), :2] = [(guest.cpu, guest.mem) for guest in given.guests]
    stats[1, : len(cores), 0] = cores
    return scenario_of(given, HOUR, stats)


PAIR = cluster("ab", vm(1, "a", cores=8), vm(2, "a", cores=8), vm(3, "b", 2))
TIED = cluster("ab", vm(1, "a", name="gpu", blockers=("hostpci0",)), vm(2, "b"))


@pytest.mark.parametrize(
    ("given", "cores", "changes", "code", "words"),
    [
        (TIED, [16], (), "blocked", "for vm:1 (gpu): it is tied to its node by hostpci0"),
        (PAIR, [8, 8, 12], (), "cluster_full", "the whole cluster was short of CPU"),
        (PAIR, [8, 8], ("limits.moves_per_hour=0",), "moves_per_hour", "would pass the limit of 0"),
        (PAIR, [8, 8], ("limits.blackout=Mon", "limits.timezone=UTC"), "blackout", "Mon"),
        (PAIR, [8, 8], ("balancer.steady.hold=20m",), "hold", "hold time"),
        (PAIR, [8, 8], ("balancer.resources=memory",), "threshold", "was not short of CPU"),
        (PAIR, [16, 0], (), "no_gain", "would have gained enough"),
    ],
)
def test_it_says_where_and_when_overload_lay_and_what_stood_in_the_way(given, cores, changes, code, words):
    replayed = replay(*WhatIf(("balancer.steady.eagerness=1", *changes)).apply(busy_hour(given, cores), settings()))
    (spell,) = replayed.overloads
    assert (spell.node, spell.resource, spell.start, spell.obstacles[0].code) == ("a", "cpu", HOUR, code)
    assert spell.end == 2 * HOUR or code == "hold"
    assert spell.peak >= 1
    assert words in spell.obstacles[0].reason


def test_the_spells_add_up_to_the_score():
    replayed = replay(*WhatIf(scale=1.7).apply(bursty(hours=4), settings()))
    assert len(replayed.overloads) > 1
    parts = [obstacle.overload for spell in replayed.overloads for obstacle in spell.obstacles]
    assert sum(parts) == pytest.approx(replayed.score.overload)


def test_scale_multiplies_the_guests_load_and_not_the_nodes_own():
    scenario = bursty(hours=1)
    scaled = WhatIf(scale=1.5).scenario(scenario, settings())
    ratios = scaled.trace.stats[:, :2] / scenario.trace.stats[:, :2]
    assert np.allclose(ratios[scenario.trace.ids < 32], 1.5)
    assert np.allclose(ratios[scenario.trace.ids >= 32], 1)
    assert scaled.cluster.guests[0].maxmem == 12 * GIB


def test_a_lost_nodes_guests_restart_under_their_rules_or_stay_down():
    parts = [vm(1, "a", 30), vm(2, "a", 20), vm(3, "a", 5), vm(4, "a", name="gpu", blockers=("hostpci0",))]
    given = cluster("abc", *parts, vm(5, "b"), vm(6, "c", 10), rule("apart", 1, 5), rule("together", 2, 3))
    warnings = []
    with warnings_to(warnings.append):
        scenario = WhatIf(without=("a",)).scenario(busy_hour(given, []), settings())
    assert [guest.node for guest in scenario.cluster.guests] == list("cbbabc")
    assert warnings == ["without a, no node can run 1 guest, whose load is left out: vm:4 (gpu)"]
    replayed = replay(scenario, settings())
    assert replayed.nodes == ("b", "c")
    assert replayed.peaks[0, :, 1].tolist() == pytest.approx([0.26, 0.4])
    assert "a" not in {move.target for move in replayed.moves}


def test_guests_restart_even_without_room_so_that_the_lack_shows():
    scenario = busy_hour(cluster("ab", vm(1, "a", 60), vm(2, "b", 60)), [])
    assert replay(*WhatIf(without=("b",)).apply(scenario, settings())).score.out_of_memory_minutes == 180


def test_set_lies_above_the_file():
    changed = WhatIf(("limits.cooldown = 2h", "nodes.a.reserve=4GiB")).settings(settings(limits={"moves_per_hour": 5}))
    assert (changed.limits.cooldown, changed.limits.moves_per_hour, changed.nodes["a"].reserve) == (7200, 5, 4 * GIB)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"set": ("limits.cooldown",)}, "has no value"),
        ({"set": ("limits.cooldwn=2h",)}, "cooldown"),
        ({"set": ("balancer.steady.eagerness=9",)}, "balancer.steady.eagerness"),
        ({"scale": 0}, "--scale"),
        ({"scale": float("nan")}, "--scale"),
        ({"without": ("z",)}, "'z'"),
        ({"without": ("a", "b")}, "leaves no node online"),
    ],
)
def test_a_change_that_cannot_be_made_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        replace(WhatIf(), **change).apply(busy_hour(PAIR, []), settings())


def test_a_rise_is_not_read_as_a_share():
    assert parse_scale("20 %") == 0.2
    with pytest.raises(ValueError, match="write it like 120%"):
        parse_scale("+20%")
