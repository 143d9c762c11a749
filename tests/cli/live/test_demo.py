"""`crsd demo`, as a user runs it."""

import asyncio
import contextlib
import io
import json
import os
import signal
import subprocess
import sys

import pytest
from rich.console import Console

from crsd.cli.views.demo import DemoView
from crsd.client.results import EndedMigration, StatusResult
from crsd.demo.state import DemoState
from crsd.model.moves import Move, NodeLoad, Work
from crsd.protocol.ledger import Record
from crsd.protocol.operator import Status
from crsd.transport.credentials import Login
from crsd.transport.mqtt import connect
from tests.cli.live.stage import read_until
from tests.cli.released import assert_released_keys
from tests.support import CRSD, crsd


@contextlib.contextmanager
def running_demo(scratch, *arguments, **variables):
    """Until the test ends it. Its temporary files must then be gone."""
    scratch.mkdir()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command, environment = [*CRSD, "demo", "--duration", "2m", *arguments], os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, env=environment | variables, **pipes) as demo:
        try:
            yield demo
        finally:
            demo.kill()
    assert list(scratch.iterdir()) == []


def test_it_evens_the_cluster_out_and_leaves_it_alone(tmp_path):
    with running_demo(tmp_path / "tmp", "--json") as demo:
        config = read_until(demo.stderr, "Try: crsd status").split()[-1]
        progress = read_until(demo.stderr, r"Left alone for \d\ds")
        status = json.loads(crsd("status", "--json", "--config", config).stdout)
        demo.send_signal(signal.SIGINT)
        printed, errors = demo.communicate()
    result = json.loads(printed)
    assert (demo.returncode, "Traceback" in progress + errors, "\x1b" in progress + errors) == (0, False, False)
    assert_released_keys("demo", result)
    assert result["imbalance"] > 40
    assert result["imbalance_after"] < 10
    assert max(node["cpu"] for node in result["before"]) > 0.8 > 0.6 > max(node["cpu"] for node in result["after"])
    moved = [move["sid"] for move in result["moves"] if move["outcome"] == "succeeded"]
    assert len(set(moved)) == len(moved) == result["migrations"] == progress.count("succeeded in") <= 8
    assert (status["cluster"], status["mode"], status["migrations"]) == (result["cluster"], "auto", [])


def test_on_anothers_broker_it_keeps_to_its_own_name_and_leaves_nothing(stage, tmp_path):
    async def retained():
        topics, end = [], asyncio.Event()

        def deliver(topic, payload, retained):
            topics.append(topic) if retained else end.set() if topic == "end" else None

        async with connect(stage.url, Login("test"), ["crsd/#", "end"], deliver) as connection:
            connection.publish("end", b"1", 1)
            await end.wait()
        return topics

    terminal = {"FORCE_COLOR": "1", "TERM": "xterm"}
    with running_demo(tmp_path / "tmp", "--broker", stage.url, "--config", stage.config, **terminal) as demo:
        read_until(demo.stdout, "Imbalance")
        (name,) = {topic.split("/")[2] for topic in asyncio.run(retained())}
        demo.terminate()
        printed, errors = demo.communicate()
    assert name.startswith("demo-")
    assert (demo.returncode, errors) == (0, "")
    assert "\x1b[?25h" in printed, "the cursor stays hidden"
    assert asyncio.run(retained()) == []
    assert not (tmp_path / "state").exists()


def test_bad_options_and_an_absent_broker_are_named(stage):
    stage.stop("broker")
    absent = stage.crsd("demo", "--broker", stage.url, status=1, timeout=60)
    assert f"cannot reach the broker {stage.url}" in absent.stderr
    assert "--broker: 'nowhere' is not a valid address" in stage.crsd("demo", "--broker", "nowhere", status=2).stderr
    assert 'write "60s"' in stage.crsd("demo", "--duration", "60", status=2).stderr
    assert "a longer --duration" in stage.crsd("demo", "--duration", "100ms", status=1, timeout=60).stderr


def test_without_its_extra_it_says_what_to_install():
    code = "import sys; sys.modules['amqtt'] = None; from crsd.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "demo"], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert "`demo` extra" in done.stderr


@pytest.mark.parametrize(("columns", "lines"), [(80, 24), (45, 24), (80, 13), (200, 60)])
def test_the_live_view_fits_the_terminal(columns, lines, tmp_path):
    loads = tuple(NodeLoad(f"n{number}", 0.5, 0.5, 4) for number in range(4))
    move = Move("vm:100", "n1", "n2", Work.OVERLOAD, "relieves n1: CPU use goes from 91% to 70%", name="postgres")
    records = tuple(EndedMigration.of(Record(str(number), 1, move, 0, 1, "succeeded")) for number in range(12))
    state = DemoState("demo", 60, tmp_path.anchor + "tmp/crsd-demo-12345678/crsd.toml")
    for second in range(1, 60):
        status = Status("demo", "n1", 1, True, "auto", "steady", False, 50 / second, "busy", nodes=loads)
        state.update(StatusResult.of(status), records, second)
    out = Console(file=io.StringIO(), width=columns, height=lines)
    out.print(DemoView(state, plain=False))
    frame = out.file.getvalue()
    assert len(frame.splitlines()) < lines
    assert sum(line.count("50%") == 4 for line in frame.splitlines()) == 4
    assert "Busy." in frame
    assert ("vm:100 (postgres)" in frame) == (lines > 13)
