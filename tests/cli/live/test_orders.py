"""Orders, and what the cluster then does."""

import json
import signal
from datetime import UTC, datetime

from tests.cli.live.stage import guest, read_until

SLOW = {"agent": {"sim": {"migration_time": "2s"}}, "limits": {"moves_per_node": 1}}
ENDLESS = {"agent": {"sim": {"migration_time": "1h"}}, "limits": {"moves_per_node": 1}}


def test_a_drain_empties_nodes_until_it_is_undone(stage):
    guests = [guest("vm:1"), guest("ct:2"), guest("vm:3", state="template"), guest("vm:4", "n2")]
    stage.start(guests)
    done = stage.crsd("drain", "n1", "n2", "n1", "--wait")
    assert "restarts when it is moved: ct:2" in done.stderr
    assert "vm:1  n1 → n3  succeeded in" in done.stdout
    assert "n1, n2 are empty: 4 migrations" in done.stdout
    assert set(stage.places().values()) == {"n3"}

    again = stage.json("drain", "n1", "--wait")
    assert (again["state"], again["complete"], again["migrations"], again["warnings"]) == ("done", True, [], [])
    assert "n1 is drained" in stage.crsd("status").stdout

    moved = [record for record in stage.json("history")["migrations"] if record["outcome"] == "succeeded"]
    assert sorted((one["sid"], one["target"], one["work"]) for one in moved) == [
        (sid, "n3", "drain") for sid in ("ct:2", "vm:1", "vm:3", "vm:4")
    ]
    assert 0 < (datetime.now(UTC) - datetime.fromisoformat(moved[0]["time"])).total_seconds() < 300
    assert moved[0]["imbalance_measured"] is not None
    assert len(stage.crsd("history", "--last", 2).stdout.splitlines()) == 3
    assert "drains n2" in stage.crsd("explain", "vm:4").stdout

    for _ in range(2):
        assert stage.json("undrain", "n1")["nodes"] == ["n1"]
        assert [drain.node for drain in stage.until().drains] == ["n2"]


def test_each_guest_that_stays_is_listed_and_a_retry_frees_a_parked_one(stage):
    guests = [guest("vm:1"), guest("vm:2", blockers=["usb0"]), guest("vm:3", tags=["sim-fail"])]
    stage.start(guests, limits={"max_attempts": 2})
    result = stage.json("drain", "n1", "--wait", status=3)
    assert (result["state"], result["complete"]) == ("stuck", False)
    assert [(entry["sid"], entry["code"]) for entry in result["skipped"]] == [("vm:2", "blocked"), ("vm:3", "parked")]
    assert [record["outcome"] for record in result["migrations"]].count("failed") == 2
    foreseen = stage.crsd("drain", "n1", status=3).stdout
    assert "2 guests will stay" in foreseen
    assert "vm:3  on n1  it is parked after 2 failed migrations" in foreseen

    stage.describe([guest("vm:1"), guest("vm:2"), guest("vm:3")])
    assert "Released vm:3, which was parked after 2 failed migrations" in stage.crsd("retry", "vm:3").stdout
    assert "vm:3 has no failures" in stage.crsd("retry", "vm:3").stdout
    stage.crsd("drain", "n1", "--wait")
    assert "n1" not in stage.places().values()


def test_a_pause_holds_a_drain_and_a_ceiling_lets_it_through(stage):
    stage.start([guest("vm:1"), guest("vm:2", "n2", maxmem="55GiB")], nodes=("n1", "n2"))
    for _ in range(2):
        assert stage.json("pause")["order"] == "pause"
    assert "paused until `crsd resume`" in stage.crsd("status").stdout
    held = stage.json("drain", "n1", "--wait", "--ceiling", "95%", status=3)
    assert [entry["code"] for entry in held["skipped"]] == ["paused"]
    assert "paused" in held["warnings"][0]

    assert "Left behind\n  vm:1 on n1" in stage.crsd("drain", "n1", "--dry-run", status=3).stdout
    tight = stage.crsd("drain", "n1", "--wait", status=3).stdout
    assert ("limits.memory_ceiling" in tight, "With --ceiling" in tight) == (True, True)
    for _ in range(2):
        stage.crsd("resume")
    assert stage.places()["vm:1"] == "n1"
    assert stage.json("drain", "n1", "--ceiling", "95%")["state"] == "ordered"
    stage.until(lambda status: status.drains[0].state == "done")


def test_a_wait_can_time_out_be_interrupted_or_be_called_off(stage):
    stage.start([guest("vm:1"), guest("vm:2")], **ENDLESS)
    interrupted = stage.begin("drain", "n1", "--wait")
    read_until(interrupted.stdout, "started")
    interrupted.send_signal(signal.SIGINT)
    assert "The drain goes on" in interrupted.communicate()[0]
    assert interrupted.returncode == 130

    assert "1 move planned, besides 1 under way" in stage.crsd("drain", "n1").stdout
    result = stage.json("drain", "n1", "--timeout", "1s", status=3)
    assert result["state"] == "timeout"
    assert sorted(entry["code"] for entry in result["skipped"]) == ["migrating", "moves_per_node"]

    waiting = stage.begin("drain", "n1", "--wait", "--json")
    read_until(waiting.stderr, "Draining n1")
    stage.ask("undrain", nodes=("n1",))
    assert json.loads(waiting.communicate()[0])["state"] == "cancelled"
    assert waiting.returncode == 3


def test_a_wait_outlasts_a_failover_and_the_brokers_restart(stage):
    stage.start([guest(f"vm:{number}") for number in range(3)], leaders=2, **SLOW)
    waiting = stage.begin("drain", "n1", "--wait")
    read_until(waiting.stdout, "started")
    stage.stop(f"leader {stage.until().leader}")
    stage.stop("broker")
    read_until(waiting.stdout, "still waiting")
    stage.restart_broker()
    later = waiting.stdout.read()
    assert waiting.wait() == 0, later
    assert "carries on" in later
    assert "n1 is empty: 3 migrations" in later
    assert "n1" not in stage.places().values()
