import random
from itertools import product

import pytest

from crsd.model.moves import Reason, Refusal
from crsd.model.words.units import GIB
from crsd.scheduler.planner import Planner
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import LeaderState
from tests.scheduler.world import NO_BALANCING, ballast, cluster, node, rule, vm
from tests.support import settings


def headroom(given, **leader_state):
    return Planner(settings(balancer=NO_BALANCING), History()).round(given, LeaderState(**leader_state), 0).headroom


@pytest.mark.parametrize(
    ("parts", "enough"),
    [
        ([vm(1, "a", 20), vm(2, "a", 20)], True),
        ([vm(1, "a", 21)], False),
        ([vm(1, "a", 15), vm(2, "a", 15), vm(3, "a", 10)], False),
        ([vm(1, "a", 50, state="stopped")], True),
        ([vm(1, "a", lock="backup", automation="never", cpu_model="host"), vm("ct:2", "a")], True),
        ([vm(1, "a", 30, blockers=("hostpci0",)), vm(2, "a", 20)], True),
        ([vm(1, "a", blockers=("hostpci0",)), vm(2, "a", 21)], False),
        ([vm(1, "a", blockers=("hostpci0",)), vm(2, "a", 21), rule("together", 1, 2)], True),
        ([vm(1, "a", 30, tags=("crsd-pin-a",)), vm(2, "a", 30, allowed_nodes=("a",))], True),
        ([vm(1, "a", 30, tags=("crsd-pin-a", "crsd-pin-b"))], False),
        ([vm(1, "a", cores=32)], False),
        ([vm(1, "a", 15, allowed_nodes=("a", "b")), vm(2, "a", 15, allowed_nodes=("a", "b"))], False),
        ([vm(1, "a", 15), vm(2, "a", 15), rule("together", 1, 2)], False),
        ([vm(1, "a"), rule("apart", 1, "vm:ballast-b", "vm:ballast-c")], True),
        ([vm(1, "a"), rule("apart", 1, "vm:ballast-b", "vm:ballast-c", strict=False)], True),
        ([vm(1, "a"), vm(2, "a"), rule("apart", 1, 2, "vm:ballast-b")], False),
    ],
)
def test_whether_the_others_could_hold_a_nodes_guests(parts, enough):
    nodes = [node("a", cpu_vendor="Intel"), node("b", cpu_vendor="AMD"), node("c", cpu_vendor="AMD")]
    assert headroom(cluster(nodes, ballast("b", 70), ballast("c", 70), *parts))["a"] is enough


def test_nodes_out_of_service_hold_nothing():
    nodes = ["a", "b", node("c", state="maintenance"), node("d", state="offline"), node("e", reserve=90 * GIB)]
    assert headroom(cluster(nodes, vm(1, "a")), draining={"b": None}) == {"a": False, "b": True, "c": True, "e": True}


def test_a_guest_whose_only_other_node_is_offline_has_no_headroom():
    given = cluster(["a", "b", node("c", state="offline")], vm(1, "a", allowed_nodes=("a", "c")))
    assert headroom(given)["a"] is False


def test_a_yes_is_always_true_and_a_no_nearly_always():
    possible = missed = 0
    for seed in range(300):
        rng = random.Random(seed)
        sizes, rooms = [rng.randint(1, 18) for _ in range(5)], [rng.randint(1, 35) for _ in range(3)]
        guests = [vm(number, "a", size) for number, size in enumerate(sizes)]
        told = headroom(cluster("abcd", *guests, *map(ballast, "bcd", (90 - room for room in rooms))))["a"]
        fits = any(
            all(sum(size for size, at in zip(sizes, places, strict=True) if at == n) <= rooms[n] for n in range(3))
            for places in product(range(3), repeat=5)
        )
        assert fits or not told, seed
        possible, missed = possible + fits, missed + (fits and not told)
    assert missed < possible / 20


def test_it_follows_the_figures_within_a_minute_and_a_nodes_state_at_once():
    planner, calm = Planner(settings(), History()), LeaderState()
    light, heavy = cluster("ab", vm(1, "a", 10), ballast("b", 70)), cluster("ab", vm(1, "a", 30), ballast("b", 70))
    rounds = [
        (light, calm, 0),
        (heavy, calm, 10),
        (heavy, calm, 60),
        (light, calm, 120),
        (light, LeaderState({"b": None}), 130),
    ]
    shown = [planner.with_true_reason(planner.round(*given), given[2]) for given in rounds]
    assert [decision.headroom["a"] for decision in shown] == [True, True, False, True, False]


def test_pins_and_dismissals_do_not_hold_a_restart_back():
    no = Refusal(Reason.DISMISSED, "an operator said so")
    orders = {"dismissed": {"vm:1": {"b": no}}, "pins": {"vm:1": no}}
    assert headroom(cluster("ab", vm(1, "a", 20), ballast("b", 70)), **orders)["a"] is True
    assert headroom(cluster("ab", vm(1, "a", 21), ballast("b", 70)), **orders)["a"] is False
