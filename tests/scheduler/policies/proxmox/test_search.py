import random
from dataclasses import replace

import numpy as np
import pytest

from crsd.files.cluster_file import parse_cluster
from crsd.model.cluster import Cluster, Guest, Node
from crsd.model.words.units import GIB
from crsd.scheduler.policies.proxmox.policy import best_move
from crsd.scheduler.state.usage import UsageModel
from tests.scheduler.policies.proxmox import direct

each_method = pytest.mark.parametrize("method", ["bruteforce", "topsis"])
each_usage = pytest.mark.parametrize("usage", ["dynamic", "static"])


def fast(cluster, usage, options, method):
    best = best_move(UsageModel.from_cluster(cluster, usage), options, method)
    return best and (best[0][0].sid, best[1])


def random_cluster(rng, most_guests=30):
    """Half of these have only a few distinct figures, so that ties are common."""
    coarse = rng.random() < 0.5

    def part(whole):
        return whole * (rng.choice([0, 0.1, 0.2, 0.3]) if coarse else rng.random())

    nodes = []
    for number in range(rng.randint(1, 8)):
        node = Node(f"n{number}", rng.choice([16, 16, 16, 48]), rng.choice([64, 64, 64, 256]) * GIB)
        measured = not coarse and rng.random() < 0.5
        nodes.append(replace(node, cpu=part(node.maxcpu), mem=int(part(node.maxmem))) if measured else node)
    homes = nodes[: rng.randint(1, len(nodes))]
    guests = [
        Guest(f"vm:{sid}", rng.choice(homes).name, rng.choice([0, 1, 2, 2, 4]), 8 * GIB, part(2), int(part(10 * GIB)))
        for sid in rng.sample(range(1, 2000), rng.randint(0, most_guests))
    ]
    return Cluster(tuple(nodes), tuple(guests))


def random_options(rng, cluster):
    """Some bundles, some guests held, some targets full or forbidden."""
    units = []
    for guest in sorted(cluster.guests, key=lambda guest: (guest.node, guest.sid)):
        if units and units[-1][0].node == guest.node and rng.random() < 0.15:
            units[-1] += (guest,)
        else:
            units.append((guest,))
    options = direct.free_options(cluster, units)
    if rng.random() < 0.4:
        return options
    masks = [[row == 0 or rng.random() < 0.6 for _ in options.nodes] for row in range(4)]
    return replace(
        options,
        room=np.array([rng.choice([-np.inf, 2 * GIB, 99 * GIB, 99 * GIB]) for _ in options.nodes]),
        masks=np.array(masks),
        restriction=np.array([rng.randrange(4) for _ in units], np.intp),
    )


@each_usage
@each_method
def test_agrees_with_proxmox(usage, method):
    assert len(direct.VECTORS) == 60
    for vector in direct.VECTORS:
        cluster, expected = parse_cluster(vector["cluster"]), vector[usage][method]
        options, model = direct.free_options(cluster), UsageModel.from_cluster(cluster, usage)
        assert model.imbalance() == pytest.approx(vector[usage]["imbalance"], abs=1e-9)
        move = (expected["sid"], expected["target"])
        assert fast(cluster, usage, options, method) == direct.best_move(cluster, usage, options, method) == move
        model.move_guest(*move)
        assert model.imbalance() == pytest.approx(expected["imbalance_after"], abs=1e-9)


@each_usage
@each_method
def test_picks_what_the_direct_formula_picks(usage, method):
    for seed in range(300):
        rng = random.Random(seed)
        # Bounds rule units out only beyond the first few dozen.
        cluster = random_cluster(rng, 30 if seed % 4 else 200)
        options = random_options(rng, cluster)
        assert fast(cluster, usage, options, method) == direct.best_move(cluster, usage, options, method), seed


@each_usage
@each_method
def test_shuffling_the_input_changes_nothing(usage, method):
    for seed in range(60):
        rng = random.Random(seed)
        cluster = random_cluster(rng)
        shuffled = Cluster(*(tuple(rng.sample(part, len(part))) for part in (cluster.nodes, cluster.guests)))
        first, second = (fast(each, usage, direct.free_options(each), method) for each in (cluster, shuffled))
        assert first == second, seed


@each_method
@pytest.mark.parametrize("noisy", ["a", "b", "c", "d"])
@pytest.mark.parametrize("way", [0, 1])
def test_the_last_digit_picks_no_winner(method, noisy, way):
    def node(name, cpu):
        return Node(name, 1, GIB, cpu=float(np.nextafter(cpu, way)) if name == noisy else cpu, mem=0)

    nodes = (node("a", 0.9), node("b", 0.9), node("c", 0.3), node("d", 0.3))
    masks = np.array([[False, False, True, True]])
    cluster = Cluster(nodes, (Guest("vm:2", "a", 1, GIB, 0.2, 0), Guest("vm:1", "b", 1, GIB, 0.1 + 0.3 - 0.2, 0)))
    assert fast(cluster, "dynamic", replace(direct.free_options(cluster), masks=masks), method) == ("vm:1", "c")


def test_moves_that_reach_perfect_balance_tie():
    """Here the running sums cancel, and their rounding alone would be worth 1e-6 points of imbalance."""
    for seed in range(50):
        rng = random.Random(seed)
        level, gap = rng.uniform(0.3, 0.6), rng.uniform(0.05, 0.2)
        loads = {"a": level + gap, "b": level - gap, "c": level, "d": level}
        nodes = tuple(Node(name, 1, 2**50, cpu=load, mem=int(load * 2**50)) for name, load in loads.items())
        splits = [rng.uniform(0.9, 1.1) for _ in range(5)]
        guests = [Guest(f"vm:{i}", "a", 1, 0, x * gap, int((2 - x) * gap * 2**50)) for i, x in enumerate(splits)]
        cluster = Cluster(nodes, tuple(guests))
        assert fast(cluster, "dynamic", direct.free_options(cluster), "bruteforce") == ("vm:0", "b"), seed
