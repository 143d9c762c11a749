"""The first release's daemons, command line and stored state, beside today's."""

import json
import subprocess

import pytest

from crsd.model.errors import UnavailableError
from crsd.settings.load import load_settings
from tests.release import RELEASE, unpack_release
from tests.support import CRSD, ask, wait_for
from tests.system.deployment import assert_no_daemon_stumbled
from tests.system.processes import require

pytestmark = pytest.mark.system

GUESTS = 3
"""Those of the built-in cluster's n3. Its n4 is empty."""


@pytest.fixture
def released(tmp_path):
    """The command that runs the release's `crsd`."""
    require("git", "tar")
    command = unpack_release(tmp_path / "release")
    return command or pytest.skip(f"needs commit {RELEASE}, which is not in this checkout's history")


def start(daemon, code):
    """Start a daemon from this code, on whatever state it has."""
    daemon.command = [*code, *daemon.command[-3:]]
    return daemon.start()


def run(site, code, command, *arguments):
    line = [*code, command, "--config", site.config_file, *arguments]
    done = subprocess.run(line, capture_output=True, text=True, timeout=90, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def led_by(site, leader, *, standby):
    def is_whole(status):
        live = [member for member in (*status.agents, *status.candidates) if member.live]
        return status.leader == leader.node and len(live) == len(site.agents) + 1 + standby

    return site.status(is_whole, f"{leader.name} to lead")


def orders(status):
    return status.paused, [drain.node for drain in status.drains]


def await_drain(site):
    site.status(lambda status: status.drains[0].state == "done" and not status.migrations, "the drain to end")


def migrations(site):
    records = site.ask("history").records
    return [(record.move.source, record.outcome) for record in records if record.outcome != "refused"]


def archived(site, *arguments):
    shown = json.loads(run(site, CRSD, "history", "--json", *arguments))["migrations"]
    return [(each["source"], each["outcome"]) for each in shown if each["outcome"] != "refused"]


def test_nodes_can_be_upgraded_one_at_a_time_and_taken_back(site, mosquitto, released):
    site.configure(agent={"sim": {"migration_time": "200ms"}}, limits={"moves_per_node": GUESTS, "backoff": "1s"})
    site.configure(leader={"lease": "3s"})
    old_agent = start(site.agent("n3"), released)
    new_agent = start(site.agent("n4"), CRSD)
    old = start(site.leader("n3"), released)
    wait_for(lambda: old.events("elected"), "the release to be elected")
    new = start(site.leader("n4"), CRSD)
    led_by(site, old, standby=True)

    # The release leads, and today's command line gives the orders.
    run(site, CRSD, "pause")
    site.ask("drain", nodes=["n3"])
    assert json.loads(run(site, CRSD, "status", "--json"))["paused"]
    with pytest.raises(UnavailableError, match="not know `dance`"):
        ask(load_settings(site.config_file), "dance")

    # Today's takes over, and the release's command line gives the orders. Guests go from the old agent to the new.
    old.kill()
    assert orders(led_by(site, new, standby=False)) == (True, ["n3"])
    start(old, released)
    run(site, released, "resume")
    await_drain(site)
    led_by(site, new, standby=True)
    site.ask("pause")
    run(site, released, "undrain", "n3")
    site.ask("drain", nodes=["n4"])
    assert json.loads(run(site, released, "status", "--json"))["leader"] == "n4"
    assert "upgrade crsd on n3" in site.crsd("config set", "balancer.mode", "auto").stderr
    assert not [warning for warning in site.status().warnings if "differ" in warning]

    # The release takes over again, and the guests go back.
    new.kill()
    assert orders(led_by(site, old, standby=False)) == (True, ["n4"])
    start(new, CRSD)
    site.ask("resume")
    await_drain(site)
    led_by(site, old, standby=True)
    site.ask("pause")
    made = migrations(site)
    assert made == [("n3", "succeeded")] * GUESTS + [("n4", "succeeded")] * GUESTS
    assert len(archived(site, "--node", "n4", "--since", "1h")) == len(made)
    assert_no_daemon_stumbled(site)

    # Each side opens the other's files. No broker or second candidate has a copy of the ledger to help it.
    for daemon in (old, new, old_agent, new_agent):
        assert daemon.terminate() == 0
    start(old_agent, CRSD)
    start(new_agent, released)
    for leader, code in ((old, CRSD), (new, released)):
        assert (leader.state_dir / "history.db").exists()
        mosquitto.kill()
        mosquitto.start()
        start(leader, code)
        assert orders(led_by(site, leader, standby=False)) == (True, ["n4"])
        assert migrations(site) == archived(site) == made
        leader.kill()

    for role in ("agent", "leader"):
        assert site.events(role, "damaged state") == site.events(role, "internal error") == []
        assert [event for event in site.events(role, "message dropped") if "/request" not in event["topic"]] == []
