from dataclasses import replace

import numpy as np
import pytest

from crsd.model.cluster import Cluster, Guest, Node
from crsd.model.moves import Reason
from crsd.model.words.units import GIB
from crsd.scheduler.policies.steady.chains import SwapSearch
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.whole_plan import plan
from tests.scheduler.policies.steady.test_policy import leader, past, scattered, working


def made(**homes):
    """Nodes of 16 cores and 100 GiB. A guest is its GiB and its cores, and is tied if its GiB are negative."""
    guests = [(node, *guest) for node, own in homes.items() for guest in own]
    return Cluster(
        tuple(Node(name, 16, 100 * GIB) for name in homes),
        tuple(
            Guest(f"vm:{i}", node, 8, abs(gib) * GIB, cpu, abs(gib) * GIB, automation="never" if gib < 0 else "auto")
            for i, (node, gib, cpu) in enumerate(guests, 1)
        ),
    )


def route(moves):
    return [f"{move.sid}>{move.target}" for move in moves]


def test_a_swap_begins_with_the_partner_if_the_target_is_full():
    moves = plan(made(a=[(10, 7), (-10, 7.5)], b=[(10, 2), (-75, 2)])).moves
    assert route(moves) == ["vm:3>a", "vm:1>b"]
    assert moves[0].reason.startswith("makes room for vm:1: relieves a, which is short of CPU")


def short_of_memory(tied_gib=74):
    return made(a=[(24, 1), (-tied_gib, 1)], b=[(8, 1), (8, 1), (-64, 1)], c=[(-80, 1)], d=[(-80, 1)])


def test_room_is_made_for_a_guest_that_fits_nowhere():
    result = plan(short_of_memory())
    assert route(result.moves) == ["vm:4>c", "vm:3>d", "vm:1>b"]
    assert [node.mem for node in result.after] == [0.74, 0.88, 0.88, 0.88]


def test_no_room_is_made_for_an_overload_that_is_not_worth_three_moves():
    given = short_of_memory(66)
    first, *others = given.nodes
    assert not plan(replace(given, nodes=(replace(first, reserve=GIB // 100), *others))).moves


def test_only_a_node_that_is_out_of_memory_skips_the_hold_time():
    assert leader().round(short_of_memory(70), LeaderState(), 0).idle.reason is Reason.HOLD
    (chain,) = leader().round(short_of_memory(74), LeaderState(), 0).start
    assert chain[-1].sid == "vm:1"


def test_a_brief_overload_must_gain_more_than_one_that_has_lasted():
    def moves(history):
        return plan(busy, history=history).moves

    busy = made(a=[(4, 0.15), (-30, 12.8)], b=[(-34, 11)])
    quiet = working(busy, 0.15, 12.4, 11)
    assert not moves(past(busy, quiet))
    assert route(moves(past(quiet, busy))) == ["vm:1>b"]


@pytest.mark.parametrize("seed", range(4))
def test_the_bound_on_swaps_hides_none(seed, monkeypatch):
    given = scattered(seed, guests=90)
    history = past(given, working(given, *reversed([guest.cpu for guest in given.guests])))
    monkeypatch.setattr("crsd.scheduler.policies.steady.chains.MOST_COSTED", 10**6)
    bounded = plan(given, history=history).moves
    monkeypatch.setattr(SwapSearch, "_most_gain", lambda *_: np.float32(1000))
    assert bounded == plan(given, history=history).moves
