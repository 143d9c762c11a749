from dataclasses import replace

import pytest

from crsd.model.cluster import Rule
from crsd.model.series import Series
from crsd.scheduler.planner import Planner
from crsd.scheduler.policies.steady.policy import SteadyPolicy
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import LeaderState
from tests.scheduler.policies.steady.test_policy import START, cluster
from tests.support import settings

CALM = cluster(8, 8, cpu=1.5)
"""At 75% CPU and 50% memory."""


class Watched:
    """A leader's planner, and the times at which it asks its policy."""

    def __init__(self, monkeypatch):
        self.history, self.asked = History(), []
        self.planner = Planner(settings(balancer={"mode": "auto"}), self.history)
        decide = SteadyPolicy.decide
        monkeypatch.setattr(SteadyPolicy, "decide", lambda *given: self.asked.append(given[2]) or decide(*given))

    def round(self, given, now_s, state=None):
        self.history.record(given, START + now_s)
        return self.planner.round(given, state or LeaderState(), now_s)


@pytest.fixture
def watched(monkeypatch):
    return Watched(monkeypatch)


def first_guest(**changes):
    return replace(CALM, guests=(replace(CALM.guests[0], **changes), *CALM.guests[1:]))


def test_a_calm_cluster_is_weighed_twice_an_hour(watched):
    for now_s in range(0, 3700, 300):
        watched.round(first_guest(cpu=1.5 - now_s % 600 / 300), now_s)
    assert watched.asked == [0, 1800, 3600]


def test_an_overload_that_no_move_helps_is_weighed_twice_as_often(watched):
    for now_s in range(0, 3700, 300):
        watched.round(cluster(8, 8, cpu=1.7), now_s)
    assert watched.asked == [0, 900, 1800, 2700, 3600]


@pytest.mark.parametrize(
    ("given", "state"),
    [
        (first_guest(cpu=2.35), None),
        (cluster(8, 8, cpu=1), None),
        (first_guest(mem=8 * 2**30), None),
        (first_guest(lock="backup"), None),
        (first_guest(tags=("new",)), None),
        (replace(CALM, guests=CALM.guests[1:]), None),
        (cluster(8, 8, 0, cpu=1.5), None),
        (replace(CALM, rules=(Rule("apart", ("vm:1000", "vm:1008")),)), None),
        (CALM, LeaderState(avoided_targets=frozenset({"n000"}))),
    ],
    ids=["overload", "far less CPU", "more memory", "lock", "tag", "guest gone", "new node", "rule", "ledger"],
)
def test_a_change_ends_the_lull_at_once(watched, given, state):
    watched.round(CALM, 0)
    watched.round(given, 10, state)
    assert watched.asked == [0, 10]


def test_a_past_that_arrives_ends_the_lull(watched):
    watched.round(CALM, 0)
    watched.history.backfill(Series("vm:1000", (START - 3600,), (8.0,), (1e9,)))
    watched.round(CALM, 10)
    assert watched.asked == [0, 10]


def test_a_rise_that_is_first_taken_for_noise_is_not_slept_through(watched):
    even = replace(CALM, guests=tuple(replace(guest, cpu=0.5) for guest in CALM.guests))
    hot = replace(CALM, guests=tuple(replace(g, cpu=1.9 if g.node == "n000" else 0.5) for g in CALM.guests))
    watched.round(even, 10)
    assert any(watched.round(hot, now_s).start for now_s in range(20, 400, 10))
