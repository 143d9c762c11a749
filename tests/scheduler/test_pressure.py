"""Pressure as overload, and `balancer.resources`."""

import pytest

from crsd.model.cluster import Pressure
from crsd.model.errors import InputError
from crsd.model.moves import Reason, Work
from crsd.model.words.units import GIB
from crsd.scheduler.placement import place
from crsd.scheduler.planner import Planner
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.whole_plan import plan
from crsd.settings.digest import shared_settings
from crsd.settings.load import parse_settings
from tests.scheduler.world import ballast, cluster, node, route, vm
from tests.support import settings

ONLY_OVERLOAD = {"steady": {"eagerness": 1}}
POLICIES = [{"policy": "steady"}, {"policy": "proxmox"}, {"policy": "proxmox", "proxmox": {"method": "topsis"}}]


def busy(pressure, cores=0.75, gib=1):
    """Sixteen guests on a, beside two nodes at 62%."""
    guests = [vm(number, "a", gib, cores) for number in range(16)]
    return cluster([node("a", pressure=pressure), "b", "c"], *guests, ballast("b", 40, 10), ballast("c", 40, 10))


@pytest.mark.parametrize(
    ("given", "scarce", "words"),
    [
        (busy(Pressure(45, 0)), "cpu", "short of CPU (its tasks wait for CPU 45% of the time): CPU use goes from 75%"),
        (busy(Pressure(None, 30), 0.1, 4.7), "memory", "short of memory (its tasks wait for memory 30% of the time)"),
    ],
)
def test_a_busy_node_under_pressure_is_relieved_until_it_is_no_longer_busy(given, scarce, words):
    made = plan(given, settings(balancer=ONLY_OVERLOAD))
    assert made.before[0].measured.overloaded == made.before[0].measured.pressed == (scarce,)
    assert [(move.source, move.work) for move in made.moves] == [("a", Work.OVERLOAD)] * 2
    assert words in made.moves[0].reason
    assert made.after[0].measured.overloaded == ()


@pytest.mark.parametrize(
    ("given", "balancer"),
    [
        (busy(Pressure(20, 0)), ONLY_OVERLOAD),
        (busy(Pressure(0, 90)), ONLY_OVERLOAD),
        (busy(Pressure(90, 0), cores=0.69), ONLY_OVERLOAD),
        (busy(Pressure(100, 0)), {"steady": {"eagerness": 1, "pressure_high": "100%"}}),
        (busy(Pressure(90, 0)), ONLY_OVERLOAD | {"resources": ["memory"]}),
    ],
    ids=["at the threshold", "for the idle resource", "below 70% use", "turned off", "not balanced"],
)
def test_other_pressure_is_no_overload(given, balancer):
    made = plan(given, settings(balancer=balancer))
    assert (made.before[0].measured.overloaded, made.moves) == ((), ())


def lopsided(pressure):
    """b is short of memory, and a has room for it."""
    guests = [vm(number, "b", 19, 0.1) for number in range(5)]
    return cluster([node("a", pressure=pressure), "b"], ballast("a", 1, 11.5), *guests)


@pytest.mark.parametrize("balancer", POLICIES, ids=str)
def test_balancing_sends_it_nothing_but_a_drain_may(balancer):
    config = settings(balancer=balancer | {"proxmox": balancer.get("proxmox", {}) | {"threshold": "1%"}})
    assert plan(lopsided(None), config).moves
    pressed = lopsided(Pressure(45))
    assert plan(pressed, config).moves == ()
    refusal = Planner(config, History()).explain(pressed, LeaderState(), "vm:1").refusal
    assert refusal.reason is Reason.PRESSURE
    assert str(refusal) == "a is under pressure: its tasks wait for CPU 45% of the time (balancer.steady.pressure_high)"
    assert len(plan(pressed, config, drain=["b"]).moves) == 4


def test_a_drain_prefers_a_node_without_pressure():
    def target(pressure):
        nodes = [node("a", pressure=pressure), "b", "c"]
        given = cluster(nodes, ballast("a", 10, 11.5), ballast("b", 10, 12), vm(1, "c"))
        return route(plan(given, drain=["c"], balance=False).moves)

    assert (target(None), target(Pressure(45))) == ("1>a", "1>b")


def test_a_relieved_node_is_filled_again_only_for_an_overload():
    relieved = LeaderState(relieved=frozenset("a"))
    uneven = cluster("ab", *(vm(number, "b", 10, 1) for number in range(6)))
    assert plan(uneven).moves
    assert plan(uneven, standing=relieved).moves == ()
    assert {move.work for move in plan(lopsided(None), standing=relieved).moves} == {Work.OVERLOAD}


def uneven_in(resource):
    gib, cores = (12, 0.01) if resource == "memory" else (0.1, 2)
    return cluster("ab", *(vm(number, "a", gib, cores) for number in range(6)), ballast("b", 1, 0.1))


@pytest.mark.parametrize("balancer", POLICIES, ids=str)
@pytest.mark.parametrize(("resource", "other"), [("cpu", "memory"), ("memory", "cpu")])
def test_only_the_chosen_resource_is_evened_out(balancer, resource, other):
    config = settings(balancer=balancer | {"resources": [resource]})
    made = plan(uneven_in(resource), config)
    assert 2 <= len(made.moves) <= 3 and made.imbalance_after < 40 < made.imbalance
    assert plan(uneven_in(other), config).moves == ()


def test_memory_overloads_a_node_and_must_fit_even_if_it_is_not_balanced():
    config = settings(balancer={"resources": ["cpu"]})
    full = cluster("ab", *(vm(number, "a", 19, 1) for number in range(5)), ballast("b", 1, 5))
    assert [move.work for move in plan(full, config).moves] == [Work.OVERLOAD]
    no_room = cluster("ab", *(vm(number, "a", 10, 3) for number in range(5)), ballast("b", 85, 0.1))
    assert plan(no_room, config).moves == ()


def test_a_new_guest_is_placed_by_the_chosen_resource():
    given = cluster("ab", ballast("a", 10, 15), ballast("b", 15, 1))
    best = [place(given, 2, GIB, settings(balancer={"resources": [one]}))[0].name for one in ("memory", "cpu")]
    assert best == ["a", "b"]


@pytest.mark.parametrize(("resources", "message"), [([], "to balance nothing"), (["ram"], "memory")])
def test_wrong_resources_are_refused(resources, message):
    with pytest.raises(InputError, match=message):
        parse_settings({"balancer": {"resources": resources}})


def test_the_defaults_agree_with_a_release_that_lacks_these_keys():
    plain = shared_settings(settings(balancer={"resources": ["memory", "cpu", "cpu"]}))
    assert "balancer.resources" not in plain
    assert plain["balancer.steady"] == "b089f447"
    assert shared_settings(settings(balancer={"steady": {"pressure_high": "30%"}})) != plain
