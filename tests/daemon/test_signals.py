"""A SIGHUP ends no daemon, from crsd's first import to its exit, and is not lost. No broker is needed for that."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest

CLUSTER = {"nodes": [{"name": "a", "maxcpu": 8, "maxmem": "8GiB"}]}


@pytest.fixture
def config(tmp_path):
    (tmp_path / "cluster.json").write_text(json.dumps(CLUSTER))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        (tmp_path / "crsd.toml").write_text(
            f'node = "a"\nstate_dir = "{tmp_path}"\nmqtt.brokers = ["mqtt://127.0.0.1:{deaf.getsockname()[1]}"]\n'
            'leader.listen = ""\nlog.format = "json"\nlimits.memory_ceiling = "0.9%"\n'
            f'[agent]\nlisten = ""\ndriver = "sim"\nsim.cluster_file = "{tmp_path}/cluster.json"\n'
            f'sim.world_dir = "{tmp_path}/world"\n'
        )
        yield tmp_path / "crsd.toml"


def read_until(process, text):
    seen = ""
    for line in process.stdout:
        seen += line
        if text in line:
            return seen
    raise AssertionError(f"exit {process.wait()} before {text!r}: {seen[-500:]}")


@pytest.mark.parametrize(
    ("kind", "program"),
    [("leader", ["-m", "crsd"]), ("agent", [os.path.join(os.path.dirname(sys.executable), "crsd")])],  # noqa: PTH118, PTH120
)
def test_a_sighup_at_any_moment_ends_no_daemon(config, kind, program):
    command = [sys.executable, "-X", "importtime", *program, kind, "--config", config]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as daemon:
        try:
            read_until(daemon, " crsd.startup")
            daemon.send_signal(signal.SIGHUP)
            assert read_until(daemon, "configuration reloaded").count("less than one percent") == 2
            daemon.terminate()
            deadline = time.monotonic() + 60
            while daemon.poll() is None and time.monotonic() < deadline:
                daemon.send_signal(signal.SIGHUP)
                time.sleep(0.005)
                os.set_blocking(daemon.stdout.fileno(), False)
                daemon.stdout.buffer.read()
            assert daemon.returncode == 0
        finally:
            daemon.kill()


def test_a_program_that_imports_crsd_keeps_its_signals():
    code = "import signal, crsd; print(signal.SIGHUP in signal.pthread_sigmask(signal.SIG_BLOCK, ()))"
    assert subprocess.check_output([sys.executable, "-c", code, "agent"], text=True) == "False\n"
