"""No broker, no leader, no agent, and names that a terminal would act on."""

import json

from tests.cli.live.stage import guest

COMMANDS = ("status", "history", "explain vm:1", "drain n1 --wait", "undrain n1", "pause", "retry vm:1", "snapshot")
NODE, SID = "[red]a/#+\x1b[2J{0}", "vm:\x1b]0;x\x07[/b]\n:smile:\u202eноль"


def test_without_a_broker_every_command_says_so(stage):
    stage.stop("broker")
    for command in COMMANDS:
        done = stage.crsd(*command.split(), "--json", status=1)
        assert done.stderr == f"crsd: {json.loads(done.stdout)['error']}\n"
        assert done.stderr.startswith(f"crsd: cannot reach the broker {stage.url}")
        assert len(done.stderr.splitlines()) == 1


def test_an_order_that_reaches_no_leader_never_takes_effect(stage):
    assert "no leader of cluster 'stage' answers" in stage.crsd("pause", status=1).stderr
    stage.describe([])
    stage.start_daemon("leader", "n1")
    assert not stage.until().paused
    assert "no agent has reported" in stage.crsd("status").stdout
    assert "no agent has reported" in stage.crsd("snapshot", status=1).stderr


def test_a_silent_node_is_shown_and_its_drain_is_never_done(stage):
    stage.start([guest("vm:1")]).stop("agent n1")
    stage.until(lambda status: status.nodes[0].state == "offline")
    assert "node n1: no stats for" in stage.crsd("status").stdout
    assert [entry["sid"] for entry in stage.json("drain", "n1", "--wait", status=3)["skipped"]] == ["vm:1"]


def test_names_stay_text(stage, monkeypatch):
    stage.start([guest(SID, NODE), guest(f"{SID}2", NODE, blockers=[SID])], nodes=(NODE, "n2"))
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "400"}.items():
        monkeypatch.setenv(name, value)
    for status, *command in [
        (3, "drain", NODE, "--wait"),
        (0, "status"),
        (0, "history"),
        (0, "explain", SID),
        (2, "explain", SID[:-1]),
        (0, "retry", SID),
        (0, "undrain", NODE),
    ]:
        done = stage.crsd(*command, status=status)
        text = done.stdout + done.stderr
        assert not any(raw in text for raw in ("\x1b[2J", "\x1b]0", "\x07", "\u202e")), command
        assert r"[red]a/#+\x1b[2J{0}" in text or r"[/b]\n:smile:\u202eноль" in text, command
    saved = stage.crsd("snapshot").stdout
    assert saved.isascii()
    assert json.loads(saved)["guests"][0]["sid"] == SID
