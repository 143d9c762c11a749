import pytest

from crsd.model.errors import InputError
from crsd.model.moves import Reason
from crsd.scheduler.planner import Planner
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import LeaderState
from tests.scheduler.world import ballast, cluster, node, random_cluster, rule, vm
from tests.support import settings


def explain(given, sid="vm:1", mode="auto", policy="steady", **leader_state):
    return Planner(settings(balancer={"mode": mode, "policy": policy}), History()).explain(
        given, LeaderState(**leader_state), sid
    )


def test_each_target_has_its_figures_and_the_setting_that_decided():
    nodes = ["a", "b", "c", node("d", cores=1), node("e", state="offline"), "f"]
    told = explain(cluster(nodes, vm(1, "a", 10), ballast("b", 85), vm(2, "c"), rule("apart", 1, 2)), policy="proxmox")
    assert [(own.target, own.refusal.reason, own.refusal.setting) for own in told.targets] == [
        ("f", Reason.NO_GAIN, "balancer.proxmox.margin"),
        ("b", Reason.MEMORY, "limits.memory_ceiling"),
        ("c", Reason.RULE, ""),
        ("d", Reason.CORES, ""),
        ("e", Reason.NODE_UNAVAILABLE, ""),
    ]
    assert told.targets[1].detail == "10 GiB more would fill b to 95.0%, above the ceiling of 90%"
    assert (told.refusal.reason, told.rules) == (Reason.NO_GAIN, ("the apart rule for vm:1, vm:2",))


@pytest.mark.parametrize(
    ("guest", "reason"),
    [
        (vm(1, "a", lock="backup"), Reason.LOCKED),
        (vm(1, "a", resting="cooldown"), Reason.COOLDOWN),
        (vm(1, "a", migrating_to="b"), Reason.MIGRATING),
        (vm(1, "a", state="stopped"), Reason.NO_GAIN),
        (vm(1, "a", allowed_nodes=("a",)), Reason.NOT_ALLOWED),
    ],
)
def test_why_a_guest_stays(guest, reason):
    assert explain(cluster("ab", guest)).refusal.reason is reason


def test_a_move_that_is_due_is_told_with_what_holds_it_up():
    given = cluster("ab", vm(1, "a"), vm(2, "a", 2), rule("apart", 1, 2))
    assert explain(given).summary == "vm:1 is about to move to b (repairs the apart rule for vm:1, vm:2)"
    assert explain(given, mode="advise").refusal.setting == "balancer.mode"
    assert explain(given, busy={"b": 2}).refusal.reason is Reason.MOVES_PER_NODE


def test_a_drain_is_explained_on_its_own_terms():
    given = cluster("ab", vm("ct:1", "a", 10, resting="cooldown"), ballast("b", 87))
    assert explain(given, "ct:1", draining={"a": 0.95}).refusal.setting == "--ceiling"


def test_a_guest_is_asked_for_and_shown_by_name():
    given = cluster("a", vm(100, "a", name="web"), vm(277, "a"))
    found = explain(given, "WEB")
    assert (found.sid, found.name) == ("vm:100", "web")
    assert found.summary.startswith("vm:100 (web) stays on a")
    with pytest.raises(InputError, match="did you mean 'vm:100'"):
        explain(given, "vm:1000")


@pytest.mark.parametrize("policy", ["steady", "proxmox"])
def test_every_guest_has_an_explanation_that_agrees_with_the_round(policy):
    config = settings(balancer={"mode": "auto", "policy": policy, "steady": {"hold": "0s"}, "proxmox": {"hold": 0}})
    for seed in range(25):
        given, planner = random_cluster(seed, 5, 12, oddness=0.15), Planner(config, History())
        leader_state = LeaderState({"n0": None} if seed % 2 else {})
        moving = {moves[0].sid for moves in planner.round(given, leader_state, 0).start}
        for guest in given.guests:
            told = planner.explain(given, leader_state, guest.sid)
            assert (told.refusal is None) == (guest.sid in moving), seed
            assert len(told.targets) == len(given.nodes) - 1
