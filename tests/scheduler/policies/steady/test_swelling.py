"""Guests that take more memory on a target than they free on their node."""

from dataclasses import replace

from crsd.model.moves import Reason
from crsd.model.words.units import GIB
from crsd.scheduler.planner import Planner
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.whole_plan import plan
from tests.scheduler.world import ballast, cluster, route, vm
from tests.support import settings


def merged(number, on, frees, takes, cpu=0.1):
    return replace(vm(number, on, takes, cpu), memhost=frees * GIB)


def test_evening_out_does_not_overload_the_target():
    given = cluster("ab", merged(1, "a", 15, 69), ballast("a", 55), ballast("b", 20))
    assert not plan(given).moves
    explained = Planner(settings(), History()).explain(given, LeaderState(), "vm:1")
    assert explained.targets[0].refusal.reason is Reason.NO_GAIN


def test_relief_takes_the_guest_that_does_not_swell():
    given = cluster("ab", merged(1, "a", 25, 64), vm(2, "a", 15), ballast("a", 52), ballast("b", 25))
    assert route(plan(given).moves) == "2>b"
