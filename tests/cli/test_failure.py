import contextlib
import json

import pytest
from typer.main import get_command

from crsd.cli.main import app
from tests.cli.live.stage import _run_here as run
from tests.system.processes import Port
from tests.system.site import write_toml


def commands(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            yield (*path, name)


def test_a_usage_error_of_any_command_is_also_json():
    for command in (*commands(get_command(app)), ("stauts",)):
        done = run([*command, "--no-such-option", "--json"])
        (cause,) = json.loads(done.stdout).values()
        assert (done.returncode, json.loads(done.stdout)) == (2, {"error": cause}), command
        assert cause.startswith("No such ")
        assert f"Error: {cause}" in done.stderr


@pytest.mark.parametrize("line", ["explain", "plan absent.json", "plan -- --json"])
def test_without_the_option_standard_output_stays_empty(line):
    done = run(line.split())
    assert (done.returncode, done.stdout) == (2, "")


def test_help_is_no_error():
    done = run(["status", "--json", "--help"])
    assert (done.returncode, '"error"' in done.stdout) == (0, False)


def test_a_bug_is_an_error_too(monkeypatch):
    monkeypatch.setattr("crsd.settings.load.load_settings", lambda _: 1 / 0)
    done = run(["check-config", "--json"])
    assert (done.returncode, "Traceback" in done.stderr) == (1, True)
    assert json.loads(done.stdout) == {"error": "an internal error: ZeroDivisionError('division by zero')"}


@pytest.mark.parametrize("more", ["--config absent.toml", "--no-such-option", "--config {} --watch", "--config {}"])
def test_a_check_that_cannot_be_made_is_unknown(more, tmp_path):
    with contextlib.closing(Port()) as closed:
        config = write_toml(tmp_path / "crsd.toml", {"mqtt": {"brokers": [f"mqtt://127.0.0.1:{closed.number}"]}})
        line = ["status", "--check", *more.format(config).split()]
        plain, as_json = run(line), run([*line, "--json"])
    assert (plain.returncode, as_json.returncode) == (3, 3)
    assert plain.stdout == f"CRSD UNKNOWN: {json.loads(as_json.stdout)['error']}\n"
