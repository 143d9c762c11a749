"""Each check of the gate, and the options that policies get."""

from dataclasses import replace

import pytest

from crsd.model.moves import Reason, Refusal, Work
from crsd.model.words.units import GIB
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.policies.base import Proposal
from crsd.scheduler.policies.movable import MovableUnits
from crsd.scheduler.policies.view import GatedView
from crsd.scheduler.state.assignment import Assignment
from crsd.scheduler.state.index import ClusterIndex
from crsd.scheduler.state.leader_state import LeaderState, Wait
from crsd.scheduler.whole_plan import plan
from tests.scheduler.world import ballast, cluster, node, random_cluster, route, rule, vm
from tests.support import settings

EVENNESS = Overrides(Work.EVENNESS)


def gate_for(given, leader_state=None, **tables):
    gate = Gate(ClusterIndex(given, settings(**tables)), leader_state or LeaderState())
    return gate, Assignment.at_present(gate.index)


def view_of(given):
    gate, assignment = gate_for(given)
    return GatedView(gate, assignment, gate.index.usage, gate.leader_state)


def verdict(given, overrides=EVENNESS, leader_state=None, **tables):
    """Why the first guest may not move to b."""
    gate, assignment = gate_for(given, leader_state, **tables)
    refusal = gate.refusal(assignment, assignment.unit(given.guests[0].sid), gate.index.number["b"], overrides)
    return refusal and refusal.reason


@pytest.mark.parametrize(
    ("guest", "target", "reason"),
    [
        ({}, {}, None),
        ({}, {"state": "maintenance"}, Reason.NODE_UNAVAILABLE),
        ({}, {"state": "offline"}, Reason.NODE_UNAVAILABLE),
        ({"cores": 17}, {}, Reason.CORES),
        ({}, {"mem": 80 * GIB}, None),
        ({}, {"mem": 80 * GIB + 1}, Reason.MEMORY),
        ({"memhost": 11 * GIB}, {"mem": 80 * GIB}, Reason.MEMORY),
        ({}, {"mem": 75 * GIB, "reserve": 6 * GIB}, Reason.MEMORY),
        ({}, {"mem": 99 * GIB, "arcsize": 20 * GIB}, None),
        ({"state": "stopped"}, {"mem": 99 * GIB}, None),
        ({"state": "unknown"}, {}, Reason.UNKNOWN_STATE),
        ({"lock": "backup"}, {}, Reason.LOCKED),
        ({"blockers": ("hostpci0",)}, {}, Reason.BLOCKED),
        ({"allowed_nodes": ("a", "c")}, {}, Reason.NOT_ALLOWED),
        ({"allowed_nodes": ()}, {}, Reason.NOT_ALLOWED),
        ({"cpu_model": "host"}, {"cpu_vendor": "AMD"}, Reason.CPU_VENDOR),
        ({"cpu_model": "host-passthrough"}, {"cpu_vendor": "AMD"}, Reason.CPU_VENDOR),
        ({"cpu_model": "host"}, {"cpu_vendor": "Intel"}, None),
        ({"cpu_model": "host"}, {}, None),
        ({"cpu_model": "x86-64-v2"}, {"cpu_vendor": "AMD"}, Reason.RISK),
        ({"migrating_to": "c"}, {}, Reason.MIGRATING),
        ({"resting": "parked"}, {}, Reason.PARKED),
    ],
)
def test_fit_and_mobility(guest, target, reason):
    nodes = [node("a", cpu_vendor="Intel"), node("b", **target), "c"]
    assert verdict(cluster(nodes, vm(1, "a", 10, **guest))) is reason


def test_the_footprint_decides_whatever_the_usage_view_is():
    given = cluster("ab", replace(vm(1, "a", 10), maxmem=500 * GIB))
    assert verdict(given, balancer={"usage": "static"}) is None


def test_a_configured_reserve_counts():
    assert verdict(cluster("ab", vm(1, "a", 10)), nodes={"b": {"reserve": "81GiB"}}) is Reason.MEMORY


@pytest.mark.parametrize("other", [{"on": "c", "migrating_to": "b"}, {"on": "b", "migrating_to": "c"}])
def test_a_migrating_guest_counts_on_both_nodes(other):
    assert verdict(cluster("abc", vm(1, "a", 10), vm(2, gib=85, **other))) is Reason.MEMORY
    assert verdict(cluster("abc", vm(1, "a"), vm(2, **other), rule("apart", 1, 2))) is Reason.RULE


def test_a_bundle_is_admitted_whole():
    together = rule("together", 1, 2)
    assert verdict(cluster("ab", vm(1, "a", 10), vm(2, "a", 10), ballast("b", 75), together)) is Reason.MEMORY
    assert verdict(cluster("ab", vm(1, "a"), vm(2, "a", lock="backup"), together)) is Reason.LOCKED
    assert verdict(cluster("ab", vm(1, "a"), vm(2, "a"), vm(3, "b"), together, rule("apart", 2, 3))) is Reason.RULE


def test_no_ceiling_is_raised_past_97_percent():
    given = cluster("ab", vm(1, "a", 10), ballast("b", 87.5))
    assert verdict(given, Overrides(Work.DRAIN, ceiling=1.0)) is Reason.MEMORY


def test_a_target_that_rests_takes_nothing_even_from_a_drain():
    leader_state = LeaderState(avoided_targets=frozenset("b"))
    assert verdict(cluster("ab", vm(1, "a")), Overrides(Work.DRAIN), leader_state) is Reason.TARGET_RESTING


PEOPLES = {Work.DRAIN, Work.MANUAL, Work.APPROVED, Work.RESTORE, Work.OUTSIDE}


@pytest.mark.parametrize(
    ("reason", "quarter_over", "passing"),
    [
        (Reason.COOLDOWN, False, PEOPLES),
        (Reason.COOLDOWN, True, {*PEOPLES, Work.REPAIR, Work.OVERLOAD}),
        (Reason.BACKOFF, True, set()),
        (Reason.PARKED, True, set()),
        (Reason.FROZEN, True, set()),
    ],
)
def test_which_work_overrides_a_rest(reason, quarter_over, passing):
    leader_state = LeaderState(waits={"vm:1": Wait(Refusal(reason, ""), quarter_over)})
    assert {work for work in Work if not verdict(cluster("ab", vm(1, "a")), Overrides(work), leader_state)} == passing


@pytest.mark.parametrize("guest", [vm("ct:1", "a"), vm(1, "a", automation="drain-only")])
def test_containers_and_drain_only_guests_move_only_for_a_drain_and_a_container_by_hand(guest):
    given = cluster("ab", guest)
    passing = {Work.DRAIN, Work.RESTORE, *[Work.MANUAL] * guest.is_container}
    assert {work for work in Work if not verdict(given, Overrides(work))} == passing
    assert verdict(given, Overrides(Work.DRAIN, makes_room=True))
    assert (verdict(given, limits={"move_containers": True}) is None) == guest.is_container


def admitted(options):
    allowed = options.allowed(slice(None))
    pairs = zip(*allowed.nonzero(), strict=True)
    return {(tuple(guest.sid for guest in options.units[unit]), options.nodes[target]) for unit, target in pairs}


def test_the_options_are_exactly_what_the_gate_admits_also_after_moves():
    offered = 0
    for seed in range(60):
        gate, assignment = gate_for(random_cluster(seed, 6, 24, oddness=0.12), LeaderState({"n1": None}))
        movable, index = MovableUnits(gate, assignment), gate.index
        for _ in range(3):
            running = (g for g in index.guests.values() if g.state == "running")
            expected = {
                (tuple(guest.sid for guest in unit), name)
                for unit in assignment.units(running, soft=True)
                for number, name in enumerate(index.names)
                if all(guest.sid not in assignment.moved for guest in unit)
                and gate.in_service[index.number[unit[0].node]]
                and name != unit[0].node
                and not gate.refusal(assignment, unit, number, EVENNESS)
            }
            options = movable.options(Work.EVENNESS)
            assert admitted(options) == expected, seed
            assert list(options.units) == sorted(options.units, key=lambda unit: unit[0].sid), seed
            offered += len(expected)
            for sids, name in sorted(expected)[:1]:
                for sid in sids:
                    assignment.move(index.guests[sid], index.number[name])
                movable.note_moves(sids)
    assert offered > 1000


def test_a_swap_is_admitted_in_order_and_whole():
    def swap(room_on_a):
        gate, assignment = gate_for(cluster("ab", vm(1, "a", 10), vm(2, "b", 15), ballast("a", 80 - room_on_a)))
        view = GatedView(gate, assignment, gate.index.usage, gate.leader_state)
        return view.admit(Proposal("vm:1", "b", Work.EVENNESS, "swaps", back="vm:2"))

    assert route(swap(5)) == "1>b 2>a"
    assert swap(4).reason is Reason.MEMORY


def test_only_a_node_that_is_out_of_memory_is_relieved_past_the_ceiling():
    others = [ballast("b", 88), vm(2, "c", 4), ballast("c", 91), vm(3, "c", 1)]
    given = cluster("abc", vm(1, "a", 4), ballast("a", 95.5), *others)
    options = view_of(given).options(Work.OVERLOAD)
    assert admitted(options) == {(("vm:1",), "b"), (("vm:3",), "b")}
    (move,) = plan(cluster("ab", vm(1, "a", 4), ballast("a", 95.5), ballast("b", 88))).moves
    assert (move.target, move.work, move.ceiling) == ("b", Work.OVERLOAD, 0.97)


def test_the_ceiling_stands_while_moves_within_it_can_bring_relief():
    given = cluster("ab", vm(1, "a", 4), vm(2, "a", 2), ballast("a", 92), ballast("b", 88))
    assert admitted(view_of(given).options(Work.OVERLOAD)) == {(("vm:2",), "b")}


def test_a_soft_rule_yields_to_an_overload_that_nothing_else_relieves_and_never_to_evenness():
    def moves(cpu, *more):
        guests = [vm(1, "a", cpu=5), ballast("a", 1, cpu), vm(2, "b", automation="never"), *more]
        return route(plan(cluster("ab", *guests, rule("apart", 1, 2, strict=False))).moves)

    assert moves(7) == ""
    assert moves(10.5) == "1>b"
    assert moves(5.5, vm(3, "a", cpu=5)) == "3>b"


def test_failback_binds_even_an_overload():
    guests = [vm(1, "a", cpu=5), ballast("a", 1, 10.5)]
    for failback, moves in ((True, ""), (False, "1>b")):
        stated = rule("nodes", 1, nodes={"a": 2, "b": 1}, strict=False, failback=failback)
        assert route(plan(cluster("ab", *guests, stated)).moves) == moves
