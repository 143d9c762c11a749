"""Planning drains and repairs under many rules, and what the gate adds to each of the leader's rounds."""

import json
import random
import tempfile
from dataclasses import replace
from pathlib import Path

from crsd.files.cluster_file import dump_cluster
from crsd.model.cluster import Cluster, Guest, Node, Rule
from crsd.model.moves import Work
from crsd.model.words.units import GIB
from crsd.scheduler.capacity.headroom import Headroom
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.planner import Planner
from crsd.scheduler.policies.movable import MovableUnits
from crsd.scheduler.state.assignment import Assignment
from crsd.scheduler.state.history import History
from crsd.scheduler.state.index import ClusterIndex
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.whole_plan import plan
from tests.benchmarks.bench_proxmox import command_seconds, mixed_cluster, row, show, timed
from tests.support import settings

UNBALANCED = settings(balancer={"usage": "basic"})


def ruled_cluster(nodes, guests, rules, fullness=0.7, broken=False):
    """Equally full nodes. Half the rules are `apart`, a quarter `together` and a quarter `nodes`."""
    rng, names = random.Random(nodes), [f"n{number:04}" for number in range(nodes)]
    made = []
    for number in range(guests):
        cores, size = rng.choice([1, 2, 4, 8]), rng.choice([2, 4, 8, 16, 32]) * GIB
        cpu, mem = cores * rng.uniform(0, 0.4), int(size * rng.uniform(0.5, 1))
        made.append(Guest(f"vm:{100 + number}", names[number % nodes], cores, size, cpu, mem))
    hosts = []
    for number, name in enumerate(names):
        cpu, mem = sum(guest.cpu for guest in made[number::nodes]), sum(guest.mem for guest in made[number::nodes])
        hosts.append(Node(name, max(round(cpu / 0.5), 8), int(mem / fullness), cpu, mem))

    free = {name: made[number::nodes] for number, name in enumerate(names)}
    stated = []
    for number in range(rules):
        kind = ("apart", "together", "apart", "nodes")[number % 4]
        homes = rng.sample(names, 3 if kind == "apart" else 2)
        if kind == "nodes":
            allowed = {*rng.sample(names, nodes // 4), homes[1]} - {homes[0]}
            stated.append(Rule(kind, (free[homes[not broken]].pop().sid,), nodes=dict.fromkeys(sorted(allowed), 0)))
            continue
        if (kind == "together") != broken:
            homes[1] = homes[0]
        stated.append(Rule(kind, tuple(free[home].pop().sid for home in homes)))
    return Cluster(tuple(hosts), tuple(made), tuple(stated))


def plan_row(what, cluster, drained, balance=False):
    drain = [node.name for node in cluster.nodes[:drained]]
    seconds, made = timed(lambda: plan(cluster, drain=drain, balance=balance), repeats=1 if balance else 3)
    left = sum(entry.node in drain for entry in made.skipped)
    aside = sum(move.makes_room for move in made.moves)
    return row(what, show(seconds), f"{len(made.moves):,}", f"{aside:,}", f"{left:,}")


def command_row(cluster):
    with tempfile.TemporaryDirectory() as folder:
        path, config = Path(folder, "cluster.json"), Path(folder, "crsd.toml")
        path.write_text(json.dumps(dump_cluster(cluster)))
        config.touch()
        seconds = command_seconds("plan", path, "--config", config, "--drain", cluster.nodes[0].name, "--json")
    return row("The same as `crsd plan --drain`, start-up included", show(seconds), "", "", "")


def round_row(nodes, guests, rules):
    """With `basic` usage the policy does nothing, so that the rest of the round is what is measured."""
    cluster, calm = ruled_cluster(nodes, guests, rules), LeaderState()
    draining, planner = LeaderState({cluster.nodes[0].name: None}), Planner(UNBALANCED, History())
    fresh = [timed(lambda own=own: planner.round(replace(cluster), own, 0))[0] for own in (draining, calm)]
    planner.round(cluster, calm, 0)
    unchanged = timed(lambda: [planner.round(cluster, calm, 0) for _ in range(100)])[0] / 100
    gate = Gate(ClusterIndex(cluster, UNBALANCED), calm)
    assignment = Assignment(gate.index)
    options = timed(lambda: MovableUnits(gate, assignment).options(Work.EVENNESS))[0]
    times = map(show, (fresh[1], fresh[0], options, timed(lambda: Headroom(gate, assignment).by_node())[0]))
    return row(f"{nodes:,} x {guests:,}, {rules:,} rules", *times, f"{unchanged * 1e6:.0f} µs")


def huge_rule_row(what, kind, guests, **fields):
    """One rule over thousands of guests, as a tag that clones inherit would make."""
    cluster = ruled_cluster(200, 10_000, 0)
    chosen = random.Random(1).sample(cluster.guests, guests)
    cluster = replace(cluster, rules=(Rule(kind, tuple(guest.sid for guest in chosen), **fields),))
    return row(what, show(timed(lambda: Planner(UNBALANCED, History()).round(cluster, LeaderState(), 0), repeats=1)[0]))


def main():
    usual, full = ruled_cluster(200, 10_000, 1_000), ruled_cluster(200, 10_000, 1_000, fullness=0.88)
    print(
        row("200 x 10,000 with 1,000 rules", "Time", "Moves", "To make room", "Left behind"), "|---" * 5 + "|", sep="\n"
    )
    print(plan_row("Drain 1 node; memory 70% full", usual, 1))
    print(plan_row("The same, then balance with `steady`", usual, 1, balance=True))
    print(command_row(usual))
    uneven = mixed_cluster(200, 10_000)
    print(plan_row("Drain 1 node of an uneven cluster with no rules, then balance it", uneven, 1, balance=True))
    print(plan_row("Drain 20 nodes; 70% full", usual, 20))
    print(plan_row("Drain 1 node; 88% full", full, 1))
    print(plan_row("Drain 20 nodes; 88% full, so most cannot go", full, 20))
    print(plan_row("Mend all 1,000 rules", ruled_cluster(200, 10_000, 1_000, broken=True), 0))
    headings = ("Round, less the policy", "New figures", "During a drain", "Options", "Headroom", "Nothing changed")
    print("", row(*headings), "|---" * 6 + "|", sep="\n")
    for size in [(16, 420, 0), (200, 10_000, 1_000), (1_000, 50_000, 1_000)]:
        print(round_row(*size))
    print("", row("One huge rule at 200 x 10,000", "First round, less the policy"), "|---" * 2 + "|", sep="\n")
    print(huge_rule_row("Soft `apart`, 3,000 guests", "apart", 3_000, strict=False))
    print(huge_rule_row("Strict `apart`, all guests", "apart", 10_000))
    print(huge_rule_row("Strict `together`, all guests", "together", 10_000))
    print(huge_rule_row("All guests pinned to one node", "nodes", 10_000, nodes={"n0000": 0}))


if __name__ == "__main__":
    main()
