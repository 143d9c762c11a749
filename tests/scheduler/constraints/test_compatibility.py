"""Safe, risky and impossible moves, in plans and in the leader's rounds."""

import random
from dataclasses import replace

import pytest

from crsd.files.cluster_file import dump_cluster, parse_cluster
from crsd.model.cluster import Objection, Stranding
from crsd.model.moves import Move, Reason, Work
from crsd.model.needs import DRAIN_RISKS, RISKS, last_refusal, objections
from crsd.model.words.units import GIB
from crsd.scheduler.planner import Planner
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import LeaderState, Pending
from crsd.scheduler.whole_plan import plan
from tests.scheduler.stage import Stage
from tests.scheduler.world import NO_BALANCING, ballast, cluster, node, reasons, route, rule, unbalanced_plan, vm
from tests.support import settings

POLICIES = pytest.mark.parametrize("policy", ["steady", "proxmox"])
INTEL, AMD = {"cpu_vendor": "GenuineIntel"}, {"cpu_vendor": "AuthenticAMD"}


def drained(given, **tables):
    return unbalanced_plan(given, ["a"], **tables)


def risky(kind, nodes=None):
    return (Objection("something is amiss", "put it right", kind, nodes),)


@pytest.mark.parametrize(
    ("need", "good", "bad", "words"),
    [
        ("network:vmbr1", "network:vmbr1", "network:vmbr0", "lacks the network vmbr1"),
        ("machine:pc-q35-9.2", "machine:pc-q35-9.2", "machine:pc-q35-8.1", "upgrade the target first"),
        ("threads:48", "threads:128", "threads:32", "lacks 48 CPU threads"),
        ("gpu:{a100}", "gpu:{a100}", "gpu:t4", "lacks gpu:{a100}"),
    ],
)
def test_a_guest_goes_only_where_its_needs_are_offered(need, good, bad, words):
    nodes, guest = [node("a", offers=(good,)), node("b", offers=(bad,))], vm(1, "a", needs=(need,))
    assert route(drained(cluster([*nodes, node("c", offers=(good,))], guest, ballast("c", 70))).moves) == "1>c"
    (left,) = drained(cluster(nodes, guest), limits={"accept_risks": RISKS}).skipped
    assert left.refusal.reason is Reason.NOT_ALLOWED and words in left.refusal.detail


def test_a_node_that_tells_of_no_offers_takes_any_guest():
    assert route(drained(cluster("ab", vm(1, "a", needs=("network:vmbr1",), takes={"storage:x": GIB}))).moves) == "1>b"


def test_what_cannot_be_seen_is_a_risk():
    given = cluster([node("a"), node("b", offers=(), unseen=("file",))], vm(1, "a", needs=("file:local:hook.pl",)))
    (move,) = drained(given).moves
    assert move.risks == ("file",) and "cannot see whether the target has the file local:hook.pl" in move.reason


@POLICIES
@pytest.mark.parametrize("kind", [*RISKS, "of-a-later-release"])
def test_balancing_takes_no_risk(policy, kind):
    given = cluster("ab", vm(1, "a", 45, objections=risky(kind)), ballast("a", 50))
    made = plan(given, settings(balancer={"policy": policy}))
    assert not made.moves
    refusal = next(entry.refusal for entry in made.skipped if entry.sid == "vm:1")
    assert refusal.reason is Reason.RISK
    way_out = f", or accept that with the tag crsd-accept-{kind}" if kind in RISKS else "; this release does not know"
    assert f"something is amiss; put it right{way_out}" in refusal.detail


def test_a_repair_takes_no_risk():
    guests = (vm(number, "a", objections=risky("file")) for number in (1, 2))
    assert reasons(unbalanced_plan(cluster("ab", *guests, rule("apart", 1, 2))).skipped)["vm:1"] is Reason.RISK


@pytest.mark.parametrize("kind", RISKS)
def test_a_drain_takes_some_risks_as_a_last_resort_and_says_so(kind):
    made = drained(cluster("ab", vm(1, "a", objections=risky(kind))))
    if kind in ("backup", "network", "cpu-flags"):
        assert (made.moves, reasons(made.skipped)) == ((), {"vm:1": Reason.RISK})
    else:
        assert made.moves[0].risks == (kind,) and len(made.warnings) == 1
        cause = made.moves[0].reason.partition("takes a risk: ")[2]
        assert made.warnings[0] == f"the risk {kind!r} is taken for vm:1: {cause}"


@pytest.mark.parametrize(
    ("tags", "tables"),
    [
        (("CRSD-accept-backup",), {}),
        ((), {"limits": {"accept_risks": ["backup"]}}),
        ((), {"guests": {"db": {"accept_risks": ["backup"]}}}),
    ],
)
def test_an_accepted_risk_counts_as_safe_and_is_passed_on_to_the_agent(tags, tables):
    guest = vm(1, "a", 45, name="db", tags=tags, objections=risky("backup"))
    (move,) = plan(cluster("ab", guest, ballast("a", 50)), settings(**tables)).moves
    assert (move.work, move.risks) == (Work.OVERLOAD, ("backup",))
    other = replace(guest, objections=risky("backup") + risky("network"))
    assert not plan(cluster("ab", other, ballast("a", 50)), settings(**tables)).moves


def test_a_drain_makes_room_rather_than_take_a_risk():
    nodes = node("a", **INTEL), node("b", **AMD), node("c", **INTEL), node("d", **INTEL)
    made = drained(cluster(nodes, vm(1, "a", 50), vm(2, "c", 20), ballast("c", 35), ballast("d", 60)))
    assert route(made.moves) == "2>d 1>c" and not made.warnings


def test_no_bystander_takes_a_risk_to_make_room():
    nodes = node("a", **INTEL), node("b", 40, **AMD), node("c", **INTEL)
    made = drained(cluster(nodes, vm(1, "a", 50), vm(2, "c", 20), ballast("c", 35)))
    assert not made.moves


def test_only_the_guests_without_a_safe_place_take_the_risk_in_plans_and_rounds_alike():
    nodes = node("a", **INTEL), node("b", **AMD), node("c", **INTEL)
    given = cluster(
        nodes, *(vm(number, "a", 25) for number in (1, 2, 3)), vm(4, "a", state="stopped"), ballast("c", 30)
    )
    stage = Stage(given, settings(balancer=NO_BALANCING), drain="a")
    stage.run()
    for moves in (drained(given).moves, stage.made):
        assert len(moves) == 4 and [move.target for move in moves if move.risks] == ["b"]


@pytest.mark.parametrize(("guest", "risks"), [(vm("ct:1", "a"), ()), (vm(1, "a"), ("cpu-vendor",))])
def test_only_a_live_move_minds_the_vendor(guest, risks):
    assert drained(cluster([node("a", **INTEL), node("b", **AMD)], guest)).moves[0].risks == risks


def test_a_guest_that_sees_its_hosts_cpu_keeps_every_flag():
    full, fewer = ("cpu-flag:avx", "cpu-flag:rtm"), ("cpu-flag:avx",)
    nodes = [node("a", offers=full), node("b", offers=fewer)]
    guest = vm(1, "a", cpu_model="host")
    assert route(drained(cluster([*nodes, node("c", offers=full)], guest, ballast("c", 70))).moves) == "1>c"
    assert "lacks rtm" in drained(cluster(nodes, guest)).skipped[0].refusal.detail
    for free in (replace(guest, state="stopped"), replace(guest, cpu_model="kvm64")):
        assert route(drained(cluster(nodes, free)).moves) == "1>b"


def test_the_rest_of_a_chain_loses_a_risk_that_is_no_longer_accepted():
    given = cluster("ab", vm(1, "a", objections=risky("backup")))
    move = Move("vm:1", "a", "b", Work.DRAIN, "", risks=("backup",))
    state = LeaderState({"a": None}, pending={"chain": Pending((move,), ready=True)})
    assert Planner(settings(), History()).round(given, state, 0).stuck["chain"].reason is Reason.RISK
    assert Planner(settings(limits={"accept_risks": ["backup"]}), History()).round(given, state, 0).resume == ("chain",)


@pytest.mark.parametrize(
    "sizes", [{"memhost": 12 * GIB, "mem": 38 * GIB}, {"memhost": GIB, "mem": 9 * GIB, "preallocated": 38 * GIB}]
)
def test_a_target_must_hold_what_arrives_and_the_source_gains_only_what_it_had(sizes):
    first, second = (replace(vm(number, "a", 48), **sizes) for number in (1, 2))
    made = drained(cluster([node("a"), node("b", 40), node("c")], first, second, ballast("c", 20)))
    assert route(made.moves) == "1>c" and reasons(made.skipped) == {"vm:2": Reason.MEMORY}
    assert [load.mem for load in made.after] == pytest.approx([second.memhost / GIB / 100, 0, 0.58])


@POLICIES
def test_balancing_passes_over_a_guest_that_would_swell(policy):
    merged = replace(vm(1, "a", 20, cpu=6), memhost=20 * GIB, mem=60 * GIB)
    given = cluster("ab", merged, vm(2, "a", 5, cpu=4), ballast("a", 40, cpu=6), ballast("b", 35))
    assert route(plan(given, settings(balancer={"policy": policy})).moves) == "2>b"


@POLICIES
@pytest.mark.parametrize("drain", [["a"], []])
def test_local_disks_add_up_on_the_target(policy, drain):
    nodes = node("a"), node("b", free={"storage:local": 50 * GIB})
    guests = [vm(number, "a", 15, cpu=2.6, takes={"storage:local": 30 * GIB}) for number in range(4)]
    made = plan(cluster(nodes, *guests, vm(9, "a", 12, cpu=2)), settings(balancer={"policy": policy}), drain=drain)
    moved = {move.sid for move in made.moves}
    assert len(moved) == 2 and "vm:9" in moved
    assert any("no room for 30 GiB in storage local" in entry.refusal.detail for entry in made.skipped)


def test_a_stranded_guest_stays_even_in_a_drain():
    given = cluster("ab", vm(1, "a", stranded=Stranding("it is frozen", ("qm resume 1  # on a",))))
    assert reasons(drained(given).skipped) == {"vm:1": Reason.STRANDED}


def test_headroom_counts_needs_and_ignores_what_binds_only_a_migration():
    def survives(guest):
        nodes = node("a"), node("b", offers=("network:x",), **AMD), node("c", offers=())
        given = cluster(nodes, guest, ballast("b", 80))
        return Planner(settings(), History()).round(given, LeaderState(), 0).headroom["a"]

    assert not survives(vm(1, "a", 30, needs=("network:x",)))
    assert survives(vm(1, "a", 30, needs=("machine:new",), objections=risky("backup")))


def test_the_last_check_passes_only_the_risks_that_the_leader_named():
    def refused(kind, risks):
        return bool(last_refusal(vm(1, "a", objections=risky(kind)), node("a"), node("b"), risks))

    assert [refused("backup", risks) for risks in (("backup",), ("file",), (), None)] == [False, True, True, True]
    assert [refused("file", risks) for risks in ((), None)] == [True, False]
    assert refused("", RISKS)


def odd_cluster(seed):
    rng = random.Random(seed)
    labels = ["network:x", "storage:y", "cpu-flag:z", "file:f"]

    def some(items, chance):
        return tuple(item for item in items if rng.random() < chance)

    nodes = [
        node(name, offers=some(labels, 0.8), unseen=some(["file"], 0.5), **rng.choice([INTEL, INTEL, AMD]))
        for name in "abcd"
    ]
    nodes = [replace(own, free={"storage:l": rng.randint(0, 9) * GIB}) for own in nodes]
    guests = [
        vm(
            number,
            rng.choice("aabcd"),
            rng.randint(2, 20),
            cpu=rng.uniform(0, 5),
            needs=some(labels, 0.2),
            cpu_model=rng.choice(["", "", "host"]),
            takes=rng.choice([None, None, {"storage:l": 4 * GIB}]),
            objections=some(risky(rng.choice(["", *RISKS]), rng.choice([None, ("b",)])), 0.2),
            preallocated=rng.choice([0, 0, 30 * GIB]),
        )
        for number in range(10)
    ]
    return cluster(nodes, *(replace(own, maxmem=max(own.maxmem, own.preallocated)) for own in guests))


@POLICIES
def test_no_plan_makes_a_move_that_the_last_check_would_refuse(policy):
    taken = set()
    for seed in range(60):
        given = odd_cluster(seed)
        assert parse_cluster(dump_cluster(given)) == given
        nodes, guests = {own.name: own for own in given.nodes}, {own.sid: own for own in given.guests}
        used = {name: sum(own.footprint for own in given.guests if own.node == name) for name in nodes}
        disks = dict.fromkeys(nodes, 0)
        for move in plan(given, settings(balancer={"policy": policy}), drain=["a"] * (seed % 2)).moves:
            guest, target = guests[move.sid], nodes[move.target]
            assert not last_refusal(guest, nodes[move.source], target, move.risks), (seed, move)
            assert set(move.risks) == {own.risk for own in objections(guest, nodes[move.source], target)}
            assert set(move.risks) <= (DRAIN_RISKS if move.work is Work.DRAIN and not move.makes_room else set())
            used[move.source] -= guest.footprint if move.source == guest.node else guest.arrival_size
            used[move.target] += guest.arrival_size
            disks[move.target] += sum((guest.takes or {}).values())
            assert used[move.target] <= (move.ceiling or 0.9) * target.maxmem + 1, (seed, move)
            assert disks[move.target] <= target.free["storage:l"], (seed, move)
            taken.update(move.risks)
    assert taken == DRAIN_RISKS
