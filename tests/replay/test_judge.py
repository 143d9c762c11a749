"""The defaults on a week of production load, scored by the referee that comes with the traces."""

import importlib
import json

import pytest

from tests.support import crsd, shared

AGREED = ("overload", "out_of_memory_minutes", "imbalance", "failed", "returns", "moved_gib")


@pytest.mark.timeout(1800)
def test_the_defaults_meet_every_target_and_agree_with_the_referee(tmp_path, monkeypatch):
    root, empty = shared("replay"), tmp_path / "crsd.toml"
    monkeypatch.syspath_prepend(root)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    judge, referee = map(importlib.import_module, ("judge", "referee"))
    baselines, results = json.loads((root / "baselines.json").read_text()), {}
    empty.touch()
    for name in baselines:
        done = crsd("simulate", root / name, "--config", empty, "--json", timeout=900)
        assert done.returncode == 0, done.stderr
        ours, scenario = json.loads(done.stdout), referee.load(root / name)
        results[name] = referee.score(scenario, ours["moves"])
        results[name]["failures_allowed"] = judge.MAX_ATTEMPTS * len(scenario.failing)
        for score, theirs in (
            (ours["figures"], results[name]),
            (ours["no_balancer"], baselines[name]["no_balancer"]),
        ):
            assert score["migrations"] == theirs["moves"]
            for key in AGREED:
                rounding = 0.5 if key == "moved_gib" else 0.05
                assert score[key] == pytest.approx(theirs[key], rel=0.01, abs=rounding), (name, key)
    assert list(judge.misses(results, baselines)) == []
