"""What can be asked without changing anything, on one lopsided cluster in advise mode."""

import contextlib
import json
import os
import signal
import time

import pytest

from crsd.daemon.store import Store
from crsd.files.cluster_file import load_cluster, parse_cluster
from crsd.files.scenario import load_scenario
from crsd.leader.requests import questions
from crsd.model.series import Series
from crsd.model.words.units import GIB
from crsd.scheduler.state.history import History
from tests.cli.live.stage import Stage, guest, read_until
from tests.system.site import merged, write_toml

GUESTS = [
    *(guest(f"vm:{number}", cpu=1.6) for number in range(100, 104)),
    guest("vm:110", blockers=["hostpci0"]),
    guest("ct:200", "n2"),
    guest("vm:120", "n2", state="stopped"),
]
RULES = [{"type": "apart", "guests": ["vm:100", "ct:200"]}]


def two_hours():
    history, now = History(), time.time()
    times = tuple(now - 7200 + 300 * step for step in range(24))
    history.record(parse_cluster({"nodes": [{"name": "n1", "maxcpu": 8, "maxmem": "64GiB"}]}), now, frozenset())
    for one in GUESTS[:-1]:
        history.backfill(Series(one["sid"], times, (one["cpu"],) * 24, (4 * GIB,) * 24))
    return history


@pytest.fixture(scope="module")
def lopsided(tmp_path_factory):
    with contextlib.closing(Stage(tmp_path_factory.mktemp("lopsided"))) as stage:
        for state in ("state0", "state1"):
            assert not Store(stage.folder / state / "history.db").save(two_hours().dump())
        stage.start(GUESTS, rules=RULES, leaders=2).until(lambda status: status.advice)
        yield stage
        assert stage.ask("history").records == ()


def test_status_shows_the_loads_and_what_crsd_would_do(lopsided):
    text, data = lopsided.crsd("status").stdout, lopsided.json("status")
    assert f"led by {data['leader']}" in text
    assert "Would do now" in text
    assert "vm:110  on n1  it is tied to its node by hostpci0" in text
    assert (data["mode"], data["paused"], data["idle"]["code"]) == ("advise", False, "mode")
    assert [(node["name"], node["guests"]) for node in data["nodes"]] == [("n1", 5), ("n2", 2), ("n3", 0)]
    assert data["nodes"][0]["cpu"] == pytest.approx(6.9 / 8, rel=0.06)
    assert data["advice"][0]["source"] == "n1"
    assert set(data["headroom"]) == {"n1", "n2", "n3"}
    assert {"sid": "vm:110", "code": "blocked"}.items() <= data["refusals"][-1].items()


def test_status_keeps_to_ascii_where_it_must(lopsided):
    assert "n1 > n" in lopsided.crsd("status", env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout


def test_watching_gives_a_line_of_json_each_time_until_interrupted(lopsided):
    watch = lopsided.begin("status", "--watch", "--json")
    assert [json.loads(watch.stdout.readline())["cluster"] for _ in range(2)] == ["stage", "stage"]
    watch.send_signal(signal.SIGINT)
    assert "Traceback" not in watch.communicate()[1]
    assert watch.returncode == 0


def test_watching_ends_quietly_with_its_reader(lopsided):
    watch = lopsided.begin("status", "--watch")
    read_until(watch.stdout, "Imbalance")
    watch.stdout.close()
    watch.wait()
    assert "Error" not in watch.stderr.read()


def test_explain_goes_target_by_target(lopsided):
    data = lopsided.json("explain", "vm:100")
    refusals = {verdict["target"]: verdict["refusal"] for verdict in data["targets"]}
    assert (data["node"], refusals["n2"]["code"], refusals["n3"]) == ("n1", "rule", None)
    assert "vm:110 stays on n1: it is tied to its node by hostpci0" in lopsided.crsd("explain", "vm:110").stdout


def test_an_empty_history_is_no_error(lopsided):
    assert lopsided.crsd("history").stdout == "No migration is on record.\n"


@pytest.mark.parametrize("command", [["plan"], ["drain", "n3", "--dry-run"]], ids=" ".join)
def test_a_live_plan_says_which_of_a_files_settings_it_does_not_use(lopsided, tmp_path, command):
    def warnings(tables):
        file = write_toml(tmp_path / "trial.toml", tables)
        return " ".join(lopsided.json(*command, "--config", file)["warnings"])

    trial = merged(lopsided.tables, {"balancer": {"steady": {"eagerness": 5}}, "limits": {"cooldown": "1h"}})
    assert f"not with those that {tmp_path}/trial.toml has for balancer.steady; to try" in warnings(trial)
    assert warnings(lopsided.tables) == warnings({key: lopsided.tables[key] for key in ("cluster", "mqtt")}) == ""


def test_a_dry_run_plans_and_orders_nothing(lopsided):
    plan = lopsided.json("drain", "n2", "--dry-run")
    assert {move["sid"] for move in plan["moves"]} == {"ct:200", "vm:120"}
    assert "restarts" in plan["warnings"][0]
    assert "vm:110 on n1" in lopsided.crsd("drain", "n1", "--dry-run", status=3).stdout
    assert lopsided.until().drains == ()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["explain", "vm:1100"], "there is no guest 'vm:1100'; did you mean 'vm:1"),
        (["retry", "vm:200"], "did you mean 'ct:200'?"),
        (["drain", "n3", "N2"], "there is no node 'N2'; did you mean 'n2'?"),
        (["undrain", "node3"], "did you mean 'n3'?"),
        (["explain", "x" * 300], "sid"),
        (["drain", "n1", "--ceiling", "95"], '--ceiling: a share needs its unit: write "95%"'),
        (["drain", "n1", "--timeout", "soon"], "--timeout: 'soon' is not a duration"),
        (["drain", "n1", "--dry-run", "--wait"], "nothing to wait for"),
        (["snapshot", "--ca-file", "ca.pem"], "--ca-file: applies to --proxmox"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(lopsided, arguments, message):
    done = lopsided.crsd(*arguments, "--json", status=2)
    assert message in done.stderr
    assert message in json.loads(done.stdout)["error"]
    assert lopsided.until().drains == ()


def test_a_snapshot_is_a_cluster_file_that_plan_reads(lopsided, tmp_path):
    (file := tmp_path / "now.json").write_text(lopsided.crsd("snapshot").stdout)
    cluster = load_cluster(file)
    assert {one.sid: one.node for one in cluster.guests} == {one["sid"]: one["node"] for one in GUESTS}
    assert [rule.guests for rule in cluster.rules] == [("vm:100", "ct:200")]
    plan = lopsided.json("plan", file)
    assert plan["imbalance"] == pytest.approx(lopsided.until().imbalance, abs=3)
    assert plan["imbalance_after"] < plan["imbalance"] / 2


def test_saved_history_is_a_scenario_that_simulate_replays(lopsided, tmp_path, monkeypatch):
    everything = {series.id for series in lopsided.ask("past").series if series.times}
    # The leader runs in this process, and now gives one series in each reply.
    monkeypatch.setattr(questions, "POINTS_PER_PAGE", 1)
    assert len(lopsided.ask("past").series) == 1 < len(everything)
    saved = lopsided.json("snapshot", "--history", folder := tmp_path / "week")
    assert (saved["nodes"], saved["guests"]) == (3, 7)
    assert saved["series"] >= len(everything) >= 6
    assert "of history is on record" in saved["warnings"][0]
    assert len(load_scenario(folder).cluster.guests) == 7
    assert lopsided.json("simulate", folder)["moves"][0]["source"] == "n1"
    assert "already exists" in lopsided.crsd("snapshot", "--history", folder, status=2).stderr


def test_capacity_is_worked_out_by_the_leader_with_its_history(lopsided):
    data = lopsided.json("capacity", "--maxcpu", "1", "--maxmem", "8GiB")
    assert data["survives"] == lopsided.json("status")["headroom"]
    assert data["fits"] > data["fits_with_failover"] > 0
    assert data["history_s"] >= 5400
    assert [guest["sid"] for guest in data["losses"][0]["tied"]] == ["vm:110"]
    assert "A forecast needs 28 days of history, and has 0." in lopsided.crsd("capacity").stdout


def test_several_guests_are_placed_on_the_live_cluster(lopsided):
    data = lopsided.json("place", "--maxcpu", "1", "--maxmem", "1GiB", "--count", "3", "--tag", "crsd-apart-new")
    assert sorted(data["placements"]) == ["n1", "n2", "n3"]
