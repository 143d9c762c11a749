import random
from dataclasses import replace

import pytest

from crsd.model.cluster import Cluster, Guest, Node
from crsd.model.errors import InputError
from crsd.model.words.units import GIB
from crsd.scheduler.state.usage import UsageModel, imbalance_of

A = Node("a", 8, 32 * GIB, cpu=3, mem=20 * GIB, arcsize=4 * GIB)
B = Node("b", 16, 32 * GIB)
VM = Guest("vm:1", "a", 2, 16 * GIB, cpu=1, mem=6 * GIB, memhost=8 * GIB)
CT = Guest("ct:2", "b", 0, 4 * GIB, cpu=0.5, mem=GIB)
STOPPED = Guest("vm:3", "b", 4, 4 * GIB, state="stopped")


def model(usage="dynamic"):
    return UsageModel.from_cluster(Cluster((A, B), (VM, CT, STOPPED)), usage)


def uses(usage):
    return {name: usage.use(name) for name in usage.nodes}


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ("basic", {"a": (1, 1), "b": (1, 1)}),
        ("static", {"a": (2, 16 * GIB), "b": (16, 4 * GIB)}),
        ("dynamic", {"a": (3, 16 * GIB), "b": (0.5, GIB)}),
    ],
)
def test_the_three_views(usage, expected):
    assert uses(model(usage)) == expected


def test_an_unlimited_guest_weighs_as_much_as_its_node():
    usage = model("static")
    usage.move_guest("ct:2", "a")
    assert uses(usage) == {"a": (10, 20 * GIB), "b": (0, 0)}


def test_a_migrating_guest_counts_once_on_each_node():
    usage = model()
    usage.begin_move("vm:1", "b")
    usage.begin_move("vm:1", "b")
    assert uses(usage) == {"a": (3, 16 * GIB), "b": (1.5, 9 * GIB)}
    assert uses(usage) == uses(UsageModel.from_cluster(Cluster((A, B), (replace(VM, migrating_to="b"), CT))))
    assert [guest.sid for guest in usage.guests_on("b")] == ["ct:2", "vm:1", "vm:3"]
    usage.move_guest("vm:1", "b")
    assert uses(usage) == {"a": (2, 8 * GIB), "b": (1.5, 9 * GIB)}
    assert usage.guests["vm:1"] == replace(VM, node="b")


def test_a_move_takes_no_node_below_zero_and_its_reverse_leaves_no_trace():
    usage = UsageModel.from_cluster(Cluster((replace(A, cpu=0.1, mem=5 * GIB), B), (VM,)))
    before = uses(usage)
    usage.move_guest("vm:1", "b")
    assert usage.use("a") == (0, 0)
    usage.move_guest("vm:1", "a")
    assert uses(usage) == before


@pytest.mark.parametrize(("removed", "kept"), ["ab", "ba"])
def test_removing_a_node_leaves_a_migrating_guest_on_its_other_node(removed, kept):
    usage = model()
    usage.begin_move("vm:1", "b")
    before = usage.use(kept)
    usage.remove_node(removed)
    assert usage.guests["vm:1"] == replace(VM, node=kept)
    assert uses(usage) == {kept: before}
    assert ("ct:2" in usage.guests) == (kept == "b")


def test_removing_a_guest_takes_it_off_every_node():
    usage = model("static")
    usage.begin_move("vm:1", "b")
    usage.remove_guest("vm:1")
    assert uses(usage) == {"a": (0, 0), "b": (16, 4 * GIB)}


def test_a_measurement_changes_only_with_guests_that_it_does_not_reflect():
    usage = model()
    usage.add_guest(replace(VM, sid="vm:8"))
    assert usage.use("a") == (3, 16 * GIB)
    usage.add_guest(Guest("vm:9", "a", 2, GIB), measured=False)
    assert usage.use("a") == (5, 17 * GIB)
    usage.remove_guest("vm:1", measured=False)
    assert usage.use("a") == (4, 9 * GIB)


@pytest.mark.parametrize(
    "change",
    [
        lambda usage: usage.add_node(A),
        lambda usage: usage.add_guest(VM),
        lambda usage: usage.add_guest(Guest("vm:9", "x")),
        lambda usage: usage.add_guest(Guest("vm:9", "a", 1, GIB, migrating_to="x")),
        lambda usage: usage.add_guest(Guest("vm:9", "x", 1, GIB, migrating_to="a")),
        lambda usage: usage.move_guest("vm:1", "x"),
        lambda usage: usage.begin_move("vm:9", "a"),
        lambda usage: usage.remove_guest("vm:9"),
        lambda usage: usage.remove_node("x"),
        lambda usage: UsageModel("measured"),
    ],
)
def test_a_refused_change_changes_nothing(change):
    usage = model()
    with pytest.raises(InputError):
        change(usage)
    assert (uses(usage), usage.guests) == (uses(model()), model().guests)


def test_a_copy_is_independent():
    usage = model()
    twin = usage.copy()
    twin.move_guest("vm:1", "b")
    twin.remove_node("a")
    assert (uses(usage), usage.guests) == (uses(model()), model().guests)


@pytest.mark.parametrize(("loads", "percent"), [([], 0), ([0.5], 0), ([0, 0], 0), ([0.3] * 3, 0), ([0, 0, 0.4], 100)])
def test_imbalance_at_its_ends(loads, percent):
    assert imbalance_of(loads) == pytest.approx(percent, abs=1e-12)


def test_only_online_nodes_count_towards_the_imbalance():
    usage = model()
    usage.add_node(Node("c", 8, GIB, state="maintenance"))
    usage.add_node(Node("d", state="offline"))
    assert usage.imbalance() == model().imbalance() != usage.imbalance("abc")
    assert usage.shares("d") == (0, 0)


@pytest.mark.parametrize("view", ["basic", "static", "dynamic"])
@pytest.mark.parametrize("seed", range(10))
def test_any_sequence_of_changes_equals_a_model_built_afresh(view, seed):
    """To the last digit. A move shifts weight between measurements, so only every other seed has measured nodes."""
    rng, usage, nodes, guests = random.Random(seed), UsageModel(view), {}, {}
    moving = seed % 2
    for step in range(200):
        action, name, sid = rng.random(), f"n{rng.randrange(6)}", f"vm:{rng.randrange(30)}"
        if name not in nodes:
            figures = () if moving else (rng.random(), rng.randrange(GIB))
            usage.add_node(nodes.setdefault(name, Node(name, 4 + step, 64 * GIB, *figures)))
        elif action < 0.05:
            usage.remove_node(nodes.pop(name).name)
            for guest in [guest for guest in guests.values() if name in (guest.node, guest.migrating_to)]:
                del guests[guest.sid]
                for other in {guest.node, guest.migrating_to} - {name, None}:
                    guests[guest.sid] = replace(guest, node=other, migrating_to=None)
        elif sid not in guests:
            state = rng.choice(["running", "running", "stopped"])
            guests[sid] = Guest(sid, name, rng.randrange(3), GIB, rng.random(), rng.randrange(GIB), state=state)
            usage.add_guest(guests[sid])
        elif action < 0.4 or not moving:
            usage.remove_guest(guests.pop(sid).sid)
        elif action < 0.7 and name != guests[sid].node:
            usage.begin_move(sid, name)
            guests[sid] = replace(guests[sid], migrating_to=name)
        else:
            usage.move_guest(sid, name)
            guests[sid] = replace(guests[sid], node=name, migrating_to=None)
        shuffled = (tuple(rng.sample(list(part.values()), len(part))) for part in (nodes, guests))
        afresh = UsageModel.from_cluster(Cluster(*shuffled), view)
        assert (usage.guests, uses(usage), usage.imbalance()) == (guests, uses(afresh), afresh.imbalance())
