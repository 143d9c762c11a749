"""A real leader daemon tells a real HTTP receiver and a real SMTP server."""

import json
import socket

import pytest

from tests.receivers import mail_server, webhook
from tests.support import wait_for
from tests.system.deployment import assert_no_daemon_stumbled

pytestmark = pytest.mark.system

NAME = "<b>db|01</b>"


def test_a_parked_guest_and_its_release_are_each_told_once_across_a_failover(site, mosquitto, tmp_path):
    guests = [{"sid": "vm:1", "name": NAME, "node": "n1", "maxcpu": 1, "maxmem": "1GiB", "tags": ["sim-fail"]}]
    nodes = [{"name": name, "maxcpu": 8, "maxmem": "64GiB"} for name in ("n1", "n2")]
    (tmp_path / "cluster.json").write_text(json.dumps({"nodes": nodes, "guests": guests}))
    sim = {"cluster_file": tmp_path / "cluster.json", "migration_time": "100ms"}
    with webhook() as hook, mail_server() as mail, socket.create_server(("127.0.0.1", 0)) as mute:
        (tmp_path / "notify.url").write_text(f"{hook.url}\n")
        hanging = f"json://127.0.0.1:{mute.getsockname()[1]}/hunter2?rto=50"
        endpoints = [{"url": hanging}, {"url_file": tmp_path / "notify.url"}, {"url": mail.url}]
        site.configure(agent={"sim": sim}, limits={"max_attempts": 1}, notify=endpoints)
        for node in ("n1", "n2"):
            site.agent(node).start()
            site.leader(node).start()
        site.status(lambda status: sum(member.live for member in status.agents + status.candidates) == 4)
        assert site.crsd("status", "--check").returncode == 0

        site.ask("move", sid="vm:1", source="n1", nodes=["n2"])
        wait_for(lambda: len(site.events("leader", "notification sent")) == 2, "the first messages")
        check = site.crsd("status", "--check")
        assert (check.returncode, check.stdout.count("\n")) == (1, 1)
        assert check.stdout.startswith("CRSD WARNING: vm:1 (<b>db/01</b>) on n1 is parked")
        first = site.elected()
        assert first.metric("crsd_matters", kind="guest_parked") == 1

        first.kill()
        site.status(lambda status: status.leader != first.node)
        site.ask("retry", sid="vm:1")
        wait_for(
            lambda: (
                len(
                    site.events(
                        "leader",
                        "notification sent",
                        title=f"crsd test: vm:1 ({NAME}) is released, and no longer parked",
                    )
                )
                == 2
            ),
            "the release",
        )

    assert [message["type"] for message in hook.received] == ["warning", "success"]
    assert [message["Subject"] for message in mail.received] == [message["title"] for message in hook.received]
    assert f"vm:1 ({NAME}) on n1 is parked" in hook.received[0]["message"]
    assert mail.received[0].get_content_type() == "text/plain"
    assert f"vm:1 ({NAME}) on n1 is parked" in mail.received[0].get_content()
    assert "hunter2" not in "".join(process.log for process in site.processes)
    del site.leaders[first.node]
    assert_no_daemon_stumbled(site)
