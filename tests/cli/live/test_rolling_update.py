"""`crsd roll --run`, and a drain that waits for a backup, on the real daemons."""

import json

import pytest

from tests.cli.live.stage import guest, read_until

GUESTS = [guest("vm:1", name="db"), guest("ct:2", "n2"), guest("vm:3", "n2", state="stopped", blockers=["hostpci0"])]
HOME = {"vm:1": "n1", "ct:2": "n2", "vm:3": "n2"}


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


def states(result):
    return [result["state"], *(node["state"] for node in result["nodes"])]


def test_a_roll_stops_at_a_failure_and_a_resume_remembers_its_command(stage):
    stage.start(GUESTS, ("n1", "n2"))
    assert "does not allow updates" in stage.crsd("roll", status=3).stdout
    dry = stage.crsd("roll", "--dry-run", "--run", "touch ran")
    assert "4 migrations there and back" in dry.stdout and "1 guest is stopped and will stay" in dry.stdout
    assert "restarts when it leaves, and when it returns: ct:2" in dry.stderr

    command = 'echo "$CRSD_NODE" | tee -a ran; test "$CRSD_NODE" = n1 -o -e mended'
    failed = json.loads(stage.crsd("roll", "--json", "--run", command, status=3, cwd=stage.folder).stdout)
    assert (states(failed), len(failed["migrations"])) == (["failed", "done", "failed"], 3)
    assert "n2 (2 of 2): its update has failed: the command ended with status 1" in stage.crsd("status").stdout
    assert "roll_failed" in [matter["kind"] for matter in stage.json("status")["matters"]]

    (stage.folder / "mended").touch()
    assert "The roll of 2 nodes is done, after 4 migrations." in stage.crsd("roll", "--resume").stdout
    assert ((stage.folder / "ran").read_text().split(), stage.places()) == (["n1", "n2", "n2"], HOME)
    assert list((stage.folder / "home/crsd").iterdir()) == []
    assert stage.json("roll", "--abort")["changed"] is False


def test_ctrl_c_leaves_the_roll_to_be_aborted(stage):
    stage.start(GUESTS, ("n1", "n2"))
    assert states(stage.json("roll", "--resume", status=3)) == ["refused"]
    # As a terminal would, this interrupts both crsd and the command.
    roll = stage.begin("roll", "--run", "kill -INT $PPID $$")
    assert "`crsd roll --resume` takes it up again" in roll.communicate(timeout=60)[0]
    assert "how its update has ended is unknown" in stage.until().roll.summary
    aborted = stage.json("roll", "--abort")
    assert (states(aborted), aborted["changed"], stage.places()) == (["aborted", "aborted", "waiting"], True, HOME)


def test_a_command_that_was_killed_may_have_left_its_update_running(stage):
    stage.start([], ("n1", "n2"))
    assert stage.json("roll", "n2", "--run", "kill -KILL $$", status=3)["nodes"][0]["update"] == "unknown"


@pytest.mark.parametrize(
    "words",
    [["--abort", "--resume"], ["--resume", "n1"], ["--abort", "--dry-run"], ["--run", " "], ["--timeout", "0s"]],
)
def test_options_that_make_no_sense_are_refused(stage, words):
    assert words[0] in stage.crsd("roll", *words, status=2).stderr


def test_a_drain_with_a_timeout_waits_for_a_backup_and_says_so(stage):
    stage.start([guest("vm:1", name="db", lock="backup")], ("n1", "n2"))
    assert stage.json("drain", "n1", "--wait", status=3)["state"] == "stuck"
    drain = stage.begin("drain", "n1", "--timeout", "1m")
    read_until(drain.stdout, r"Waiting for vm:1 \(db\): it is locked \(backup\)")
    stage.describe([guest("vm:1", name="db")], ("n1", "n2"))
    assert (drain.wait(60), stage.places()) == (0, {"vm:1": "n2"})
