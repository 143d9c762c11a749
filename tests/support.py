"""Helpers that tests of every package share."""

import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from crsd.client.api import BlockingClient
from crsd.settings.schema import Settings

ROOT = Path(__file__).resolve().parent.parent
CRSD = [sys.executable, "-m", "crsd"]


def shared(path):
    """A path in the folder of outside data beside the checkout. Skips the test where that is absent."""
    found = ROOT.parent / "shared" / path
    if not found.exists():
        pytest.skip(
            f"needs ../shared/{Path(path).parts[0]}, which belongs to others and is not part of this repository"
        )
    return found


def settings(**tables):
    """Settings from keywords written as in the file: settings(limits={"cooldown": "5m"})."""
    return Settings.model_validate(tables)


def crsd(*arguments, timeout=120, **options):
    """Run the command as a user would."""
    command = [*CRSD, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False, **options)


def ask(settings, verb, **fields):
    """The leader's reply as the protocol has it."""
    with BlockingClient(settings) as blocking:
        return blocking.call(lambda client: client._session.ask(verb, **fields))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, what="the condition", timeout=90):
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"waited {timeout} s for {what}")
        time.sleep(0.1)
    return result
