"""`plan` and the leader take the strategies in one order."""

import pytest

from crsd.model.moves import Work
from crsd.scheduler.constraints.work import WORK_TABLE
from crsd.scheduler.planner import Planner
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.whole_plan import plan
from tests.scheduler.world import ballast, cluster, route, rule, vm
from tests.support import settings


def both(given, policy, drain=()):
    """The moves of a whole plan, and those that one round would make."""
    config = settings(balancer={"policy": policy, "steady": {"hold": "0s"}, "proxmox": {"hold": 0, "threshold": "0%"}})
    paused = LeaderState(dict.fromkeys(drain), paused=True)
    return plan(given, config, drain=drain).moves, Planner(config, History()).round(given, paused, 0).advice


@pytest.mark.parametrize("policy", ["steady", "proxmox"])
def test_the_last_room_goes_to_an_overloaded_node_and_not_to_a_soft_rule(policy):
    overloaded = vm(1, "a", 30, cpu=4), ballast("a", 66, cpu=11)
    partners = vm(2, "b", 30), vm(3, "b", 30), rule("apart", 2, 3, strict=False), ballast("b", 10)
    given = cluster("abc", *overloaded, *partners, ballast("c", 35))
    for moves in both(given, policy):
        assert (route(moves[:1]), moves[0].work) == ("1>c", Work.OVERLOAD)
        assert "c" not in {move.target for move in moves[1:]}


def test_each_kind_of_work_comes_in_its_turn():
    given = cluster(
        "abcdefgh",
        vm(1, "a"),
        *(vm(2, "b"), vm(3, "b"), rule("apart", 2, 3)),
        *(vm(4, "c", 10, cpu=5), ballast("c", 10, cpu=10)),
        *(vm(5, "d"), vm(6, "d"), rule("apart", 5, 6, strict=False)),
    )
    for moves in both(given, "steady", drain="a"):
        assert [move.work for move in moves[:4]] == [Work.DRAIN, Work.REPAIR, Work.OVERLOAD, Work.EVENNESS]
        assert moves[3].reason.startswith("heeds the soft apart rule")


def test_every_kind_of_work_has_a_row_in_the_work_table():
    assert set(WORK_TABLE) == set(Work)
