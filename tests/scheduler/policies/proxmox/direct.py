"""The Proxmox formulas written out directly, with a walk over all nodes for each alternative: the tests' oracle.

Nothing here comes from crsd.scheduler but the type Options, in which the tests state what is allowed.
"""

import json
import math
from pathlib import Path

import numpy as np

from crsd.scheduler.policies.options import Options

VECTORS = [json.loads(line) for line in Path(__file__).with_name("vectors.jsonl").read_text().splitlines()]
"""The answers of proxmox-resource-scheduling 2.1.0 on 60 random clusters."""


def free_options(cluster, units=None):
    """Options that let every unit go to every other node."""
    nodes = tuple(sorted(node.name for node in cluster.nodes))
    index = {name: number for number, name in enumerate(nodes)}
    units = sorted(units or [(guest,) for guest in cluster.guests], key=lambda unit: unit[0].sid)
    return Options(
        nodes=nodes,
        room=np.full(len(nodes), 2.0**70),
        node_cores=np.ones(len(nodes)),
        units=tuple(units),
        source=np.array([index[unit[0].node] for unit in units], np.intp),
        footprint=np.array([sum(guest.footprint for guest in unit) for unit in units], float),
        arrival_size=np.zeros(len(units)),
        cores=np.zeros(len(units)),
        restriction=np.zeros(len(units), np.intp),
        masks=np.ones((1, len(nodes)), bool),
    )


def weight(guests, node, usage):
    if usage == "static":
        return math.fsum(guest.maxcpu or node.maxcpu for guest in guests), sum(guest.maxmem for guest in guests)
    return math.fsum(guest.cpu_used for guest in guests), sum(guest.footprint for guest in guests)


def use(cluster, node, usage):
    cpu, mem = weight([guest for guest in cluster.guests if guest.node == node.name], node, usage)
    if usage == "static":
        return cpu, mem
    return cpu if node.cpu is None else node.cpu, mem if node.mem is None else node.mem - node.arcsize


def imbalance(shares):
    loads = [(cpu + mem) / 2 for cpu, mem in shares]
    count = len(loads)
    mean = sum(loads) / count
    if count < 2 or not mean:
        return 0.0
    return 100 * math.sqrt(sum((load - mean) ** 2 for load in loads) / count) / mean / math.sqrt(count - 1)


def costs(shares):
    cpu, mem = zip(*shares, strict=True)
    root = math.sqrt(len(shares))
    return 1 + math.hypot(*cpu) / root, 1 + max(cpu), 1 + math.hypot(*mem) / root, 1 + max(mem)


def scores(rows):
    matrix = np.array(rows)
    matrix = matrix / np.sqrt((matrix**2).sum(axis=0)) * np.array([1, 2, 5, 10]) / 18
    # Costs that differ only by rounding are equal.
    matrix[:, np.ptp(matrix, axis=0) < 1e-15] = 0
    to_worst = np.linalg.norm(matrix - matrix.max(axis=0), axis=1)
    to_best = np.linalg.norm(matrix - matrix.min(axis=0), axis=1)
    return [worst / (worst + best) if worst + best else 0.0 for worst, best in zip(to_worst, to_best, strict=True)]


def best_move(cluster, usage, options, method):
    """The first sid and the target of the best move, or None."""
    by_name = {node.name: node for node in cluster.nodes}
    nodes = [by_name[name] for name in options.nodes]
    uses = [use(cluster, node, usage) for node in nodes]
    before = [(cpu / node.maxcpu, mem / node.maxmem) for (cpu, mem), node in zip(uses, nodes, strict=True)]
    moves, results = [], []
    for unit, target in zip(*np.nonzero(options.allowed(slice(None))), strict=True):
        shares, guests = before.copy(), options.units[unit]
        for index, sign in ((options.source[unit], -1), (target, 1)):
            node, (cpu, mem) = nodes[index], uses[index]
            more_cpu, more_mem = weight(guests, node, usage)
            shares[index] = max(cpu + sign * more_cpu, 0) / node.maxcpu, max(mem + sign * more_mem, 0) / node.maxmem
        moves.append((guests[0].sid, nodes[target].name))
        results.append(-imbalance(shares) if method == "bruteforce" else costs(shares))
    if not moves:
        return None
    merits = results if method == "bruteforce" else scores(results)
    best = max(merits)
    return min(move for move, merit in zip(moves, merits, strict=True) if merit >= best - 1e-9)
