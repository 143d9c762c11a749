"""`crsd doctor` against real Mosquitto, real etcd and a running cluster."""

import json

import pytest

from crsd.doctor.cluster import check_etcd
from crsd.doctor.examine import examine
from crsd.settings.load import load_settings
from tests.support import crsd
from tests.system.secured import certs, secured
from tests.system.site import merged, write_toml

pytestmark = pytest.mark.system

ABSENT = {"cert_file": "{}/absent.crt", "key_file": "{}/absent.key"}


def config(site, without=(), **tables):
    absent = {kind: {key: name.format(site.folder) for key, name in ABSENT.items()} for kind in without}
    own = {"mqtt": absent, "agent": {"proxmox": {"root": site.folder / "no-pve"}}}
    return write_toml(site.folder / "doctor.toml", merged(merged(site.tables, own), tables))


def faults(site, check, **tables):
    """What one check finds wrong."""
    found = []
    for finding in examine(load_settings(config(site, **tables))):
        if finding.check == check and finding.level != "ok":
            assert finding.fix
            found.append(f"{finding.level}: {finding.detail}")
    return found


@pytest.fixture
def impatient(monkeypatch):
    """With no daemons there is no point in waiting long for a leader."""
    monkeypatch.setattr("crsd.doctor.broker.SHORTEST_WAIT_S", 0)


@pytest.fixture
def idle(tmp_path, impatient):
    with secured(tmp_path) as site:
        site.configure(leader={"lease": "1s"})
        yield site


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with secured(tmp_path_factory.mktemp("running")) as site:
        yield site.start_cluster()


def test_a_sound_cluster_gets_a_clean_bill_and_notices_nothing(running):
    before, agent, leader = running.status(), running.agents["n1"], running.leaders["n1"]
    local = {"agent": {"listen": agent.listen}, "leader": {"listen": leader.listen}, "state_dir": agent.state_dir}
    result = crsd("doctor", "--json", "--config", config(running, **local))
    report = json.loads(result.stdout)
    assert [finding for finding in report["findings"] if finding["level"] != "ok"] == []
    assert (result.returncode, result.stderr, report["ok"], report["errors"]) == (0, "", True, 0)
    checks = [finding["check"] for finding in report["findings"]]
    assert checks.count("access list") == 3
    assert {"driver", "state", "agent service", "TLS", "heartbeat", "agents", "versions", "settings"} <= set(checks)

    assert running.status().epoch == before.epoch
    for daemon in (*running.agents.values(), *running.leaders.values()):
        assert daemon.metric("crsd_messages_dropped_total") == 0
        assert len(daemon.events("connected to the broker")) == 1


@pytest.mark.parametrize(
    ("without", "seen", "unseen"),
    [(("leader", "operator"), "heartbeat", "settings"), (("agent", "leader"), "settings", "state")],
)
def test_one_kind_of_credentials_is_enough(running, without, seen, unseen):
    findings = list(examine(load_settings(config(running, without))))
    assert [finding for finding in findings if finding.level != "ok"] == []
    checks = [finding.check for finding in findings]
    assert (checks.count("access list"), seen in checks, unseen in checks) == (1, True, False)


def test_it_names_a_missing_agent_and_a_setting_that_differs(running):
    result = crsd("doctor", "--config", config(running, nodes={"n7": {}}, limits={"cooldown": "2h"}))
    assert result.returncode == 1
    assert "error   agents: no agent reports from n7\n          systemctl enable --now crsd-agent" in result.stdout
    assert "limits.cooldown, nodes: one value on leader-n1, leader-n2, n1, n4; another on this file" in result.stdout
    assert result.stdout.endswith("\n1 error, 1 warning.\n")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("pattern write crsd/v1/test/node/%u/stats", "", ["error: {} n1 may not publish stats"]),
        ("pattern read crsd/v1/test/leader/+/command/%u", "", ["error: {} n1 may not read command"]),
        ("topic read crsd/v1/test/operator/+/+", "", ["error: {} leader-n1 may not read request"]),
        ("user leader-n1", "user n1\ntopic read crsd/v1/test/leader/+/command/+\nuser leader-n1",
         ["warning: {} n1 may read more than it needs: command"]),
        ("user leader-n1", "user n1\ntopic write crsd/v1/test/leader/#\nuser leader-n1",
         ["error: {} n1 may publish command, lease, ledger, presence, reply in another's name"]),
    ],
)  # fmt: skip
def test_it_finds_each_flaw_in_the_access_list(idle, old, new, expected):
    assert old in idle.acl.read_text()
    idle.acl.write_text(idle.acl.read_text().replace(old, new))
    idle.mosquitto.start()
    assert faults(idle, "access list") == [text.format(f"on {idle.url},") for text in expected]


def test_it_tells_the_faults_of_tls_apart(idle):
    assert "cannot be reached: Connection refused" in faults(idle, "broker")[0]
    idle.certs("revoke", "leader-n1")
    idle.certs("-t", "5", "broker", idle.host)
    idle.mosquitto.start()
    certs(idle.folder / "other", "agent", "n1")

    (revoked,) = faults(idle, "broker")
    assert revoked.startswith(f"error: {idle.url} does not let in leader-n1")
    assert "expires in 5 days" in faults(idle, "TLS")[0]
    assert "cannot be trusted" in faults(idle, "TLS", mqtt={"ca_file": idle.folder / "other/nodes/n1/ca.crt"})[0]
    assert "mismatch" in faults(idle, "TLS", mqtt={"brokers": [f"mqtts://localhost:{idle.mosquitto.port}"]})[0]
    assert "does not let in n1" in faults(idle, "broker", mqtt={"brokers": [idle.mosquitto.url]})[0]


def test_it_finds_a_wrong_password_and_an_open_door(tmp_path, impatient):
    with secured(tmp_path, "passwords") as site:
        site.mosquitto.configure(site.broker_config.replace("allow_anonymous false", "allow_anonymous true"))
        site.mosquitto.start()
        (site.pki / "operator-alice").write_text("guess")
        site.configure(leader={"lease": "1s"})
        assert faults(site, "broker") == [
            f"error: {site.url} does not let in operator-alice: not authorized",
            f"warning: {site.url} also lets in a client with no credentials",
        ]


def test_an_open_broker_with_no_leader(site, mosquitto, impatient):
    site.configure(node="n1", leader={"lease": "1s"})
    found = {f.check: f for f in examine(load_settings(config(site))) if f.level != "ok"}
    assert {check: finding.level for check, finding in found.items()} == {
        "access list": "warning",
        "heartbeat": "error",
    }
    assert "systemctl enable --now crsd-leader" in found["heartbeat"].fix
    (plain,) = faults(site, "TLS", mqtt={"brokers": [mosquitto.url.replace("mqtt:", "mqtts:")]})
    assert "does not speak TLS" in plain


def test_it_tells_a_lost_etcd_member_from_a_lost_cluster(site, etcd):
    site.broker()
    settings = load_settings(config(site, leader={"lease": "15s"}))
    assert [finding.level for finding in check_etcd(settings)] == ["ok"]
    follower = next(member for member in etcd.members if member is not etcd.leader())
    follower.kill()
    (finding,) = check_etcd(settings)
    assert (finding.level, follower.url in finding.detail) == ("warning", True)
    for member in etcd.members:
        member.kill()
    assert [finding.level for finding in check_etcd(settings)] == ["error"]
