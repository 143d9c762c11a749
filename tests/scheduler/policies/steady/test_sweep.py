"""Whole plans for clusters in which not every step weighs all moves."""

from dataclasses import replace

import numpy as np
import pytest

from crsd.model.cluster import Rule
from crsd.model.moves import Move, Work
from crsd.scheduler.policies.steady import search, sweep
from crsd.scheduler.policies.steady.cost import CostModel
from crsd.scheduler.state.history import History
from crsd.scheduler.state.usage import UsageModel
from crsd.scheduler.whole_plan import plan
from tests.benchmarks.bench_proxmox import mixed_cluster
from tests.scheduler.policies.steady.test_policy import cluster, scattered
from tests.scheduler.world import Judge, racked_cluster
from tests.support import settings


@pytest.mark.parametrize("usage", ["dynamic", "static"])
def test_a_shifted_model_is_the_one_that_would_be_built_afresh(usage):
    given = scattered(1)
    model, config = UsageModel.from_cluster(given, usage), settings().balancer.steady
    shifted = CostModel(model, History(), config, 1)
    moves = [Move(guest.sid, guest.node, "n0", Work.EVENNESS, "") for guest in given.guests[:25] if guest.node != "n0"]
    for move in moves:
        model.move_guest(move.sid, move.target)
    shifted.shift(moves)
    fresh = CostModel(model, History(), config, 1)
    nodes, demand = np.arange(6), fresh.demand([[guest] for guest in given.guests[:6]])
    assert shifted.change(nodes, demand) == pytest.approx(fresh.change(nodes, demand), abs=1e-3)
    assert (shifted.over == fresh.over).all()


@pytest.mark.parametrize(("nodes", "guests"), [(100, 2000), (6, 2000)])
def test_the_plan_is_as_good_as_one_that_weighs_all_moves_and_leaves_none_that_pays(monkeypatch, nodes, guests):
    given = mixed_cluster(nodes, guests)
    swept = plan(given)
    monkeypatch.setattr(sweep, "FEW_GUESTS", guests)
    monkeypatch.setattr(search, "FIRST_TARGETS", nodes + 1)
    thorough = plan(given)
    assert 20 < len(swept.moves) <= 1.05 * len(thorough.moves)
    assert swept.imbalance_after <= 1.05 * thorough.imbalance_after

    where = {move.sid: move.target for move in swept.moves}
    after = (replace(g, node=where[g.sid], automation="never") if g.sid in where else g for g in given.guests)
    assert not plan(replace(given, guests=tuple(after))).moves


def test_the_guests_weighed_grow_in_step_with_the_cluster(monkeypatch):
    weighed, demand = [], CostModel.demand
    monkeypatch.setattr(CostModel, "demand", lambda self, units: weighed.append(len(units)) or demand(self, units))

    def for_each_move(guests):
        weighed.clear()
        moves = plan(mixed_cluster(6, guests)).moves
        return sum(weighed) / len(moves)

    assert for_each_move(6000) < 1.5 * for_each_move(1500)


def test_a_guest_finds_its_only_target_behind_many_better_ones():
    given = cluster(14, 3, *[0] * (search.FIRST_TARGETS + 5), cpu=1.1)
    sids = tuple(guest.sid for guest in given.guests)
    moves = plan(replace(given, rules=(Rule("nodes", sids, nodes={"n000": 0, "n001": 0}),))).moves
    assert {move.target for move in moves} == {"n001"}


def test_every_prefix_is_safe_under_rules(monkeypatch):
    monkeypatch.setattr(sweep, "FEW_GUESTS", 0)
    monkeypatch.setattr(sweep, "MOST_SOURCES", 2)
    monkeypatch.setattr(sweep, "MOST_UNITS", 2)
    monkeypatch.setattr(search, "FIRST_TARGETS", 2)
    balanced = 0
    for seed in range(15):
        given = racked_cluster(seed, 9, 40)
        moves = plan(given).moves
        Judge(given, ceiling=0.97 if any(move.ceiling for move in moves) else 0.9).check(moves)
        balanced += sum(move.work is Work.EVENNESS for move in moves)
    assert balanced > 15
