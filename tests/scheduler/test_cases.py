"""Small clusters modelled on operators' bug reports against other balancers, run through `crsd plan`.

Each file in cases/ has a `cluster`, perhaps nodes to `drain` and a `config`, and what any good plan must do.
"""

import json
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from crsd.cli.main import app
from crsd.files.cluster_file import parse_cluster
from tests.scheduler.capacity.oracle import Oracle
from tests.scheduler.world import Judge, holds

CASES = sorted((Path(__file__).parent / "cases").glob("*.json"))


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(path, tmp_path):
    case = json.loads(path.read_text())
    expect, drain = case["expect"], case.get("drain", [])
    (tmp_path / "cluster.json").write_text(json.dumps(case["cluster"]))
    (tmp_path / "crsd.toml").write_text(case.get("config", ""))
    drains = [word for node in drain for word in ("--drain", node)]
    words = ["plan", str(tmp_path / "cluster.json"), "--config", str(tmp_path / "crsd.toml"), "--json", *drains]
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    assert done.exit_code == expect.get("exit", 0), done.output
    plan = json.loads(done.stdout)

    judge = Judge(parse_cluster(case["cluster"]), drain, expect.get("memory_ceiling", 0.9))
    moves = [SimpleNamespace(**{"bundle": "not told"} | move) for move in plan["moves"]]
    where, moved = judge.check(moves), {move.sid for move in moves}
    assert expect.get("min_moves", 0) <= len(moves) <= expect.get("max_moves", len(moves))
    assert moved >= set(expect.get("move", []))
    assert moved.isdisjoint(expect.get("stay", []))
    assert {move.target for move in moves}.isdisjoint(expect.get("avoid", []))
    kept = [rule for rule in judge.rules if expect.get("rules_hold") or holds(rule, judge.start, judge.nodes)]
    assert all(holds(rule, where, judge.nodes) for rule in kept)
    crowds = Counter(where[sid] for sid in expect.get("group", []))
    assert all(crowd <= expect["most_on_a_node"] for crowd in crowds.values())
    assert all(where[one] != where[other] for one, other in expect.get("apart", []))

    assert all(Oracle(parse_cluster(case["cluster"])).survives({name}, where) for name in expect.get("survives", []))

    left = {sid for sid, node in where.items() if node in drain}
    assert len(left) <= expect.get("max_left", 0)
    assert {entry["sid"] for entry in plan["skipped"] if entry["reason"]} >= left | set(expect.get("explained", []))
    for name, node in judge.nodes.items():
        if node.state == "online":
            cpu = sum(judge.guests[sid].cpu or 0 for sid in where if where[sid] == name)
            assert cpu / node.maxcpu <= expect.get("max_cpu", 99)
            assert judge.memory_share(where, name) <= expect.get("max_memory", 99)
