"""One meaning of "overloaded": measured use, with the reserve, above a threshold, in every view."""

import pytest

from crsd.model.moves import Reason, Work
from crsd.model.words.units import GIB
from crsd.scheduler.planner import Planner
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.whole_plan import plan
from tests.scheduler.world import ballast, cluster, node, reasons, vm
from tests.support import settings

VIEWS = pytest.mark.parametrize("usage", ["basic", "static", "dynamic"])


def decide(given, **tables):
    return Planner(settings(**tables), History()).round(given, LeaderState(), 0)


def measured(loads):
    return {load.name: load.measured for load in loads}


@VIEWS
def test_configured_sizes_and_numbers_of_guests_overload_no_node(usage):
    idle = [vm(number, "a", 10, cpu=0.4, cores=16) for number in range(4)]
    load = measured(decide(cluster("ab", *idle), balancer={"usage": usage}).loads)["a"]
    assert (load.cpu, load.mem, load.overloaded, load.near) == (0.1, 0.4, (), ())


@VIEWS
def test_a_hosts_own_load_counts_and_its_zfs_cache_does_not(usage):
    nodes = node("a", cpu=14, mem=95 * GIB, arcsize=10 * GIB), node("b")
    load = measured(decide(cluster(nodes, vm(1, "a"), vm(2, "b"), vm(3, "b")), balancer={"usage": usage}).loads)["a"]
    assert (load.mem, load.overloaded, load.near) == (0.85, ("cpu",), ("cpu", "memory"))


def test_the_reserve_counts_as_used():
    decided = decide(cluster("ab", ballast("a", 80), ballast("b", 80)), nodes={"a": {"reserve": "15GiB"}})
    loads = measured(decided.loads)
    assert (loads["a"].mem, loads["a"].overloaded, loads["b"].overloaded) == (0.8, ("memory",), ())
    assert reasons(decided.refusals) == {"vm:ballast-a": Reason.AUTOMATION}


def test_a_node_exactly_at_its_thresholds_is_not_overloaded():
    assert measured(decide(cluster("ab", vm(1, "a", 90, cpu=12.8))).loads)["a"].overloaded == ()


@pytest.mark.parametrize(("reserve", "work"), [("0GiB", Work.EVENNESS), ("15GiB", Work.OVERLOAD)])
@pytest.mark.parametrize("policy", ["steady", "proxmox"])
def test_both_policies_agree_with_the_plans_loads(policy, reserve, work):
    given = cluster("ab", vm(1, "a", 40), ballast("a", 40))
    made = plan(given, settings(balancer={"policy": policy}, nodes={"a": {"reserve": reserve}}))
    assert [move.work for move in made.moves] == [work]
    assert bool(measured(made.before)["a"].overloaded) == (work is Work.OVERLOAD)
    assert not measured(made.after)["a"].overloaded


def test_the_proxmox_policy_does_not_take_overcommitted_sizes_for_overload():
    given = cluster("ab", *(vm(number, "a", 10, cores=16) for number in range(4)))
    made = plan(given, settings(balancer={"policy": "proxmox", "usage": "static"}))
    assert {move.work for move in made.moves} == {Work.EVENNESS}
