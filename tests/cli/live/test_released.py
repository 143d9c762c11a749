"""Every released flag, and every released key of each command's JSON. The demo's keys are checked with the demo."""

import json

import typer

from crsd.cli.main import app
from tests.cli.live.stage import guest
from tests.cli.released import RELEASED, assert_released_keys, parameters_of
from tests.replay.made import bursty, save
from tests.support import crsd


def test_the_released_flags_remain():
    group = typer.main.get_command(app)
    commands = {"crsd": group, **group.commands}
    for name, released in RELEASED["flags"].items():
        today = parameters_of(commands[name])
        # What was required may become optional.
        assert [one for one in released if one not in today and one.replace(" required", "") not in today] == [], name


def test_the_keys_of_questions_and_orders(stage):
    guests = [guest(f"vm:{number}", cpu=1.8) for number in range(1, 5)]
    guests += [guest("vm:8", blockers=["usb0"]), guest("ct:9", "n2")]
    stage.start(guests, rules=[{"type": "apart", "guests": ["vm:1", "ct:9"]}])
    stage.until(lambda status: status.advice and status.refusals)
    for label, exit_status, *command in [
        ("status with advice", 0, "status"),
        ("explain", 0, "explain", "vm:1"),
        ("explain a blocked guest", 0, "explain", "vm:8"),
        ("plan", 3, "plan", "--drain", "n1"),
        ("place", 0, "place", "--maxcpu", 1, "--maxmem", "1GiB"),
        ("snapshot", 0, "snapshot"),
        ("snapshot --history", 0, "snapshot", "--history", stage.folder / "week"),
        ("check-config", 0, "check-config"),
        ("pause", 0, "pause"),
        ("resume", 0, "resume"),
        ("retry", 0, "retry", "vm:1"),
        ("drain --dry-run", 3, "drain", "n1", "--dry-run"),
        ("drain --wait", 3, "drain", "n1", "--wait"),
        ("drain", 3, "drain", "n1"),
        ("status with a drain", 0, "status"),
        ("history", 0, "history"),
        ("explain a moved guest", 0, "explain", "vm:1"),
        ("undrain", 0, "undrain", "n1"),
    ]:
        assert_released_keys(label, stage.json(*command, status=exit_status))


def test_the_keys_of_a_running_migration(stage):
    stage.start([guest("vm:1")], agent={"sim": {"migration_time": "1h"}}).ask("drain", nodes=("n1",))
    stage.until(lambda status: status.migrations)
    assert_released_keys("status with a migration", stage.json("status"))


def test_the_keys_of_doctor(stage):
    stage.stop("broker")
    assert_released_keys("doctor", stage.json("doctor", status=1))


def test_the_keys_of_simulate(tmp_path):
    save(bursty(hours=1), tmp_path / "week")
    for name in ("a.toml", "b.toml"):
        (tmp_path / name).touch()
    done = crsd("simulate", "week", "--config", "a.toml", "--compare", "b.toml", "--json", cwd=tmp_path)
    assert_released_keys("simulate", json.loads(done.stdout))
