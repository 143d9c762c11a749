"""The daemons under bad messages, floods and bad disks, with real Mosquitto and real etcd."""

import asyncio
import contextlib
import socket
import sqlite3
import subprocess

import pytest

from crsd.actions import AskEtcd
from crsd.model.errors import UnavailableError
from crsd.transport.clock import now
from crsd.transport.etcd import Etcd
from tests.support import crsd, settings, wait_for
from tests.system.processes import Process, require

pytestmark = pytest.mark.system


@pytest.fixture
def cluster(site, mosquitto):
    """Two simulated nodes, one of them empty, and a leader. None is started."""
    site.configure(agent={"sim": {"world_dir": site.folder / "world"}}, balancer={"steady": {"hold": "1s"}})
    return site.agent("n1"), site.agent("n4"), site.leader("n1")


def start(*daemons):
    for daemon in daemons:
        daemon.start()


def publisher(mosquitto, topic):
    require("mosquitto_pub")
    return ["mosquitto_pub", "-h", mosquitto.host, "-p", str(mosquitto.port), "-t", f"crsd/v1/test/{topic}"]


def test_bad_messages_are_counted_and_dropped(cluster, mosquitto):
    agent, _, leader = cluster
    start(agent, leader)
    wait_for(lambda: leader.metric("crsd_node_up", node="n1"), "the first report")
    for topic, payload in [
        ("node/n2/stats", b"\xff\x1b[2J"),
        ("node/n2/stats", b" " * 300_000),
        ("node/n2/stats", b'{"v": 2}'),
        ("node/n2/gossip", b"{}"),
        ("leader/leader-x/command/n1", b"[]"),
    ]:
        subprocess.run([*publisher(mosquitto, topic), "-s"], input=payload, check=True)
    wait_for(lambda: leader.metric("crsd_messages_dropped_total") == 4, "four drops")
    wait_for(lambda: agent.metric("crsd_messages_dropped_total", reason="malformed"), "the agent's drop")
    reasons = {event["reason"] for event in leader.events("message dropped")}
    assert reasons == {"malformed", "oversized", "unknown_version", "unknown_topic"}
    assert leader.healthy() and agent.healthy() and "Traceback" not in leader.log + agent.log


def test_a_flooding_node_is_muted_and_the_others_are_still_balanced(site, cluster, mosquitto):
    *_, leader = cluster
    start(*cluster)
    wait_for(lambda: leader.metric("crsd_node_up") == 2, "both nodes")
    command = [*publisher(mosquitto, "node/noisy/stats"), "-m", "{}", "--repeat", 200_000, "--repeat-delay", 0.0002]
    site.add(Process("flood", site.folder, command)).start()
    wait_for(lambda: leader.events("node muted", nodes=["noisy"]), "the flood to be muted")
    leader.reload(balancer={"mode": "auto"})
    wait_for(lambda: leader.metric("crsd_migrations_total", outcome="succeeded"), "a migration")
    assert leader.metric("crsd_messages_dropped_total", reason="too_fast") >= 1000


@contextlib.contextmanager
def small_disk(folder):
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder], check=False).returncode:
        pytest.skip("needs root, to mount a small disk")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize("fault", ["full", "read-only"])
def test_an_agent_that_cannot_write_its_journal_reports_but_does_not_migrate(cluster, fault):
    source, _, leader = cluster
    leader.configure(balancer={"mode": "auto"}, limits={"backoff": "1s"})
    disk = source.state_dir
    with small_disk(disk):
        if fault == "full":
            (disk / "ballast").write_bytes(bytes(2**20))
        else:
            subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
        start(*cluster)
        wait_for(lambda: leader.metric("crsd_refusals_total", reason="storage"), "the agent's refusal")
        assert not source.events("migration started") and source.get("/healthz").status_code == 503
        subprocess.run(["mount", "-o", "remount,rw,size=2m", disk], check=True)
        wait_for(lambda: leader.metric("crsd_migrations_total", outcome="succeeded"), "a migration")


def test_damaged_state_is_set_aside_and_a_newer_schema_is_refused(cluster):
    *_, leader = cluster
    leader.state_dir.mkdir()
    for name in ("leader.db", "history.db"):
        (leader.state_dir / name).write_text("scribble" * 999)
    leader.start()
    wait_for(lambda: leader.events("leading"), "the leader to lead")
    second = crsd("leader", "--config", leader.config_file)
    assert second.returncode == 1 and "another crsd leader" in second.stderr
    assert leader.terminate() == 0
    assert [file.read_text() for file in leader.state_dir.glob("*.corrupt-*")] == ["scribble" * 999] * 2
    with contextlib.closing(sqlite3.connect(leader.state_dir / "history.db")) as database:
        assert database.execute("SELECT count(*) FROM chunks").fetchone()[0]
        database.execute("PRAGMA user_version = 2")
    refused = crsd("leader", "--config", leader.config_file)
    assert refused.returncode == 2 and "history.db: it has schema 2" in refused.stderr


def test_systemd_hears_of_readiness_and_reloads_without_a_broker(site, monkeypatch):
    site.broker()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(site.folder / "notify"))
        systemd.settimeout(60)
        monkeypatch.setenv("NOTIFY_SOCKET", str(site.folder / "notify"))
        leader = site.leader("n1").start()
        assert systemd.recv(999) == b"READY=1\nWATCHDOG=1\nSTATUS=no broker is connected"
        leader.reload(cluster="renamed")
        wait_for(lambda: systemd.recv(999).startswith(b"RELOADING=1\nMONOTONIC_USEC="), "the reload")
        wait_for(lambda: leader.events("only at a restart", keys="cluster"), "the warning")


def test_etcd_grants_the_key_to_one_holder_and_only_with_a_quorum(site, etcd):
    async def granted(client, call):
        while True:
            with contextlib.suppress(UnavailableError):
                return await client.ask(call)
            await asyncio.sleep(0.1)

    async def story():
        client = Etcd(settings(leader={"lease": "12s", "etcd": {"endpoints": etcd.endpoints}}))
        grant = await granted(client, AskEtcd("first", 300, now()))
        assert await granted(client, AskEtcd("second", 300, now())) is None
        assert await granted(client, AskEtcd("second", 300, now(), grant.lease_id + 1)) is None
        assert await client.holder() == "first"
        etcd.members[0].kill()
        assert await granted(client, AskEtcd("first", 300, now(), grant.lease_id)) == grant
        etcd.members[1].kill()
        with pytest.raises(UnavailableError):
            await client.ask(AskEtcd("first", 300, now(), grant.lease_id))
        await client.close()

    asyncio.run(story())
