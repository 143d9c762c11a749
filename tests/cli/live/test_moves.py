"""Advice, approvals, moves by hand, pins and restores, through the command line."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.cli.live.stage import guest

APART = [{"type": "apart", "guests": ["vm:1", "vm:9"]}]


def crowded():
    """n1 is far beyond its CPU."""
    return [guest(f"vm:{number}", name=f"web{number}", cpu=1.5) for number in range(1, 7)] + [
        guest("vm:9", "n2", name="db")
    ]


def test_one_advised_move_is_approved_and_another_dismissed(stage):
    stage.start(crowded())
    first, second, *_ = advice = stage.json("advice")["advice"]
    assert (round(first["size"] / 2**30), first["work"], first["needs"]) == (4, "overload", [])
    assert first["duration_s"] > 0 and first["reason"].startswith("relieves n1")
    assert [move["id"] for move in stage.json("advice")["advice"]] == [move["id"] for move in advice]
    assert f"{first['id']}  {first['sid']} ({first['name']})  n1 → {first['target']}" in stage.crsd("advice").stdout

    assert [stage.json("dismiss", second["id"], "--reason", "not now")["changed"] for _ in range(2)] == [True, False]
    assert second["id"] not in [move["id"] for move in stage.json("advice")["advice"]]
    refused = stage.json("approve", second["id"], status=3)
    assert (refused["state"], [one["sid"] for one in refused["skipped"]]) == ("refused", [second["sid"]])

    before = stage.places()
    done = stage.json("approve", first["id"].upper(), "--wait")
    assert (done["state"], done["changed"], done["skipped"]) == ("done", True, [])
    assert [(one["sid"], one["work"], one["by"][:9]) for one in done["migrations"]] == [
        (first["sid"], "approved", "operator-")
    ]
    assert stage.places() == before | {first["sid"]: first["target"]}
    again = stage.json("approve", first["id"], "--wait")
    assert (again["state"], again["changed"]) == ("done", False)

    assert "Done: " in stage.crsd("approve", "--all", "--wait").stdout
    assert "no advised move has the id 'nonsense'" in stage.json("approve", "nonsense", status=2)["error"]


def test_a_guest_is_moved_by_name_but_not_against_a_rule_or_a_pin(stage):
    stage.start([*crowded(), guest("vm:7", name="bad", tags=["sim-fail"])], rules=APART)
    refused = stage.json("move", "web1", "n2", status=3)
    assert (refused["state"], refused["changed"], refused["refusal"]["code"]) == ("refused", False, "rule")
    assert "vm:9 (db)" in stage.crsd("move", "web1", "n2", status=3).stdout
    trial = stage.json("move", "1", "--dry-run")
    assert (trial["state"], trial["target"], trial["refusal"], stage.places()["vm:1"]) == ("planned", "n3", None, "n1")
    assert "would move from n1 to n3" in stage.crsd("move", "1", "--dry-run").stdout

    assert [stage.json("pin", "web1", "web2", "--reason", "[b]audit")["changed"] for _ in range(2)] == [True, False]
    until = datetime.now(UTC) + timedelta(days=3)
    assert stage.json("pin", "web2", "--until", until.isoformat())["sids"] == ["vm:2"]
    pins = stage.json("status")["pins"]
    assert (pins[0]["name"], pins[0]["until"]) == ("web1", None)
    assert abs(datetime.fromisoformat(pins[1]["until"]) - until) < timedelta(minutes=1)
    assert ": [b]audit" in stage.crsd("status").stdout
    assert stage.json("move", "web1", status=3)["refusal"]["code"] == "pinned"
    snapshot = json.loads(stage.crsd("snapshot").stdout)
    assert [one["sid"] for one in snapshot["guests"] if one.get("automation") == "drain-only"] == ["vm:1", "vm:2"]
    assert [stage.json("unpin", "web1")["changed"] for _ in range(2)] == [True, False]

    done = stage.json("move", "web1", "--wait", "--reason", "tidy up")
    assert (done["state"], done["target"], done["migrations"][0]["reason"]) == ("done", "n3", "tidy up")
    there = stage.json("move", "web1", "n3")
    assert (there["state"], there["changed"]) == ("done", False)

    failed = stage.json("move", "bad", "n3", "--wait", status=3)
    assert (failed["state"], [one["outcome"] for one in failed["migrations"]]) == ("failed", ["failed"])
    assert [stage.json("retry", "--all")["sids"] for _ in range(2)] == [["vm:7"], []]

    assert stage.json("pause", "--for", "1 month")["message"].startswith("Paused for 30d")
    assert "paused until `crsd resume`" not in stage.crsd("status").stdout
    assert stage.json("move", "web3", status=3)["refusal"]["code"] == "paused"


def test_a_restore_brings_back_what_can_return_and_names_the_rest(stage):
    stage.start([guest("vm:1"), guest("ct:2"), guest("vm:3"), guest("vm:4", "n2")])
    assert [stage.json("drain", "n1", "--wait")["changed"] for _ in range(2)] == [True, False]
    stage.describe([guest("vm:1"), guest("ct:2"), guest("vm:3", blockers=["usb0"]), guest("vm:4", "n2")])
    stage.until(lambda _: any(one.blockers for one in stage.ask("snapshot").cluster.guests))
    foreseen = stage.json("undrain", "n1", "--restore", status=3)
    assert (foreseen["state"], [one["code"] for one in foreseen["skipped"]]) == ("ordered", ["blocked"])
    assert foreseen["warnings"] == ["a running container restarts when it is moved: ct:2"]
    done = stage.json("undrain", "n1", "--restore", "--wait", status=3)
    assert [one["sid"] for one in done["skipped"]] == ["vm:3"]
    assert sorted(sid for sid, node in stage.places().items() if node == "n1") == ["ct:2", "vm:1"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (["approve"], "or --all"),
        (["retry", "vm:1", "--all"], "either a GUEST or --all"),
        (["pause", "--for", "0s"], "--for: must be longer"),
        (["pause", "--for", "2"], "--for:"),
        (["pin", "vm:1", "--for", "3M"], '"3mo" for months or "3m" for minutes'),
        (["history", "--since", "6M"], '"6mo" for months or "6m" for minutes'),
        (["pin", "vm:1", "--until", "1.3.2030"], "--until: '1.3.2030' is not a date"),
        (["pin", "vm:1", "--until", "2020-01-01"], "is in the past"),
        (["pin", "vm:1", "--until", "2030-01-01", "--for", "1d"], "leave out one"),
        (["move", "vm:1", "--wait", "--dry-run"], "nothing to wait for"),
        (["undrain", "n1", "--wait"], "without --restore"),
        (["pause", "--reason", "x" * 1001], "reason"),
    ],
)
def test_a_mistake_is_named_before_the_leader_is_asked(stage, line, cause):
    assert cause in stage.json(*line, status=2)["error"]
