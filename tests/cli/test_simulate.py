import json

import pytest

from tests.replay.made import bursty, save
from tests.support import crsd


@pytest.fixture
def folder(tmp_path):
    save(bursty(hours=2, failing=frozenset({"vm:100"})), tmp_path / "week")
    (tmp_path / "empty.toml").touch()
    (tmp_path / "[red]$x$.toml").write_text("[limits]\nmoves_per_hour = 0\n")
    return tmp_path


def simulate(folder, *arguments):
    return crsd("simulate", "week", "--config", "empty.toml", *arguments, cwd=folder)


def test_json_holds_the_moves_and_every_configuration(folder):
    done = simulate(folder, "--compare", "[red]$x$.toml", "--json")
    result = json.loads(done.stdout)
    assert {"time", "sid", "source", "target", "reason"} <= set(result["moves"][0])
    assert len(result["moves"]) == result["figures"]["migrations"]
    assert result["figures"]["imbalance"] < result["no_balancer"]["imbalance"]
    (frozen,) = result["compared"]
    assert frozen["figures"] == pytest.approx(result["no_balancer"])
    assert "empty.toml: 50% replayed" in done.stderr


def test_what_if_says_where_the_overload_lay(folder):
    done = simulate(folder, "--set", "limits.moves_per_hour=0", "--scale", "150%", "--without", "n3")
    text = " ".join(done.stdout.split())
    assert "at 150% of their load, without n3" in text
    assert "Where the overload lay, under empty.toml and --set Node Short of From For Peak Overload Mostly n" in text
    assert "would pass the limit of 0 (limits.moves_per_hour)" in text


def test_the_table_and_the_plot_show_every_configuration(folder):
    done = simulate(folder, "--compare", "[red]$x$.toml", "--plot", "week.svg")
    assert done.returncode == 0
    assert "Warning" not in done.stderr
    for label in ("no balancer", "empty.toml", "[red]$x$.toml"):
        assert any(line.startswith(label) for line in done.stdout.splitlines())
        assert f"{label}: overload" in (folder / "week.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "trace.csv: line 2: the id 'vm:99' is not in the cluster file"),
        (("--plot", "week.doc"), "week.doc: a plot's name must end in .png"),
        (("--plot", "absent/week.png"), "its folder does not exist"),
        (("--scale", "1.2"), "--scale: '1.2' is not a percentage"),
        (("--compare", "absent.toml"), "absent.toml"),
    ],
)
def test_bad_input_gives_status_2(folder, arguments, message):
    (folder / "week" / "trace.csv").write_text("time,id,cpu,mem,memhost\n0,vm:99,1,1,\n")
    done = simulate(folder, "--json", *arguments)
    assert (done.returncode, list(json.loads(done.stdout))) == (2, ["error"])
    assert message in done.stderr
    assert "Traceback" not in done.stderr
