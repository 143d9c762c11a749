"""`crsd setup` against the fake Proxmox VE."""

import contextlib

import pytest

from crsd.drivers.choose import open_driver
from crsd.drivers.proxmox.privileges import OF_ROLE
from crsd.model.errors import InputError, UnavailableError
from crsd.settings.load import load_settings
from tests.drivers.proxmox.fake.access import ManagedProxmox
from tests.setup.world import Interrupted, World
from tests.support import settings

NODES = ("pve1", "pve2", "pve3")


@pytest.fixture
def fake(tmp_path):
    with ManagedProxmox(tmp_path / "proxmox", "9.2", None, stats_every_s=5) as cluster:
        with cluster.changing():
            for name, node in cluster.nodes.items():
                node.address = f"192.0.2.{name[-1]}"
        yield cluster


@pytest.fixture
def pve(tmp_path, monkeypatch, fake):
    world = World(tmp_path / "world", monkeypatch, NODES, fake)
    for name in NODES:
        world[name].path("/etc").mkdir(exist_ok=True)
        world[name].path("/etc/pve").symlink_to(fake.root(name))
    return world


def complaints(world, name):
    """What the real driver says of the API, with the node's token."""
    table = world.proxmox.table(name, token_file=str(world[name].path("/etc/crsd/proxmox-token")))
    with contextlib.closing(open_driver(settings(node=name, agent={"driver": "proxmox", "proxmox": table}))) as driver:
        return [finding.detail for finding in driver.diagnose() if finding.level != "ok"]


def test_it_finds_the_nodes_and_gives_each_a_token_that_works(pve, fake):
    known = fake.root("pve1") / "nodes/pve2/ssh_known_hosts"
    known.parent.mkdir(parents=True)
    known.touch()
    done = pve.run("setup", "--yes")
    assert (done.exit_code, list(pve.units())) == (0, list(NODES))
    assert "Log in with your Proxmox VE account.\nThe console: https://192.0.2.1:9743/" in done.stdout
    assert pve.options == {
        "192.0.2.2": [
            "HostKeyAlias=pve2",
            f"UserKnownHostsFile={pve.here.path('/etc/pve/nodes/pve2/ssh_known_hosts')}",
            "GlobalKnownHostsFile=none",
        ],
        "192.0.2.3": ["HostKeyAlias=pve3"],
    }
    assert fake.roles["CRSD"] == set(OF_ROLE)
    assert [complaints(pve, name) for name in NODES] == [[]] * 3
    own = load_settings(pve["pve3"].config)
    assert (own.mqtt.brokers, own.web.cert_file, own.web.tokens) == (("mqtts://192.0.2.1:8883",), None, ())
    assert not any(secret in done.output + repr(pve.calls) for secret in fake.tokens.values())
    assert pve["pve2"].path("/etc/crsd/proxmox-token").stat().st_mode & 0o777 == 0o600
    pve.assert_settled()


def test_removal_restores_proxmoxs_access_as_it_was(pve, fake):
    before = fake.access
    pve.json("setup")
    pve.json("setup", "--remove")
    assert fake.access == before


def test_an_earlier_role_user_and_token_stay(pve, fake):
    for line in (
        "role add CRSD --privs Sys.Modify,VM.Audit",
        "user add crsd@pve",
        "user token add crsd@pve try",
        "acl modify / --users crsd@pve --roles CRSD",
        "acl modify / --tokens crsd@pve!try --roles CRSD",
    ):
        fake.command("pveum", *line.split())
    tokens, grants = dict(fake.tokens), set(fake.grants)
    pve.json("setup")
    assert fake.roles["CRSD"] == {"Sys.Modify", *OF_ROLE}
    pve.json("setup", "--remove")
    assert (fake.tokens, fake.grants, "crsd@pve" in fake.users) == (tokens, grants, True)


def test_a_token_with_all_its_users_privileges_neither_gains_the_role_nor_loses_it(pve, fake):
    for line in ("user add crsd@pve", "user token add crsd@pve graphs --privsep 0"):
        fake.command("pveum", *line.split())
    [problem] = pve.json("setup", status=3)["problems"]
    assert ("pveum user token modify crsd@pve graphs --privsep 1" in problem, pve.changes) == (True, [])
    for line in ("role add CRSD --privs VM.Audit", "acl modify / --users crsd@pve --roles CRSD"):
        fake.command("pveum", *line.split())
    pve.json("setup")
    pve.json("setup", "--remove")
    assert (list(fake.tokens), fake.grants) == (["crsd@pve!graphs"], {("crsd@pve", "CRSD")})


@pytest.mark.parametrize("last", ["token add crsd@pve agent-pve2", "write /etc/crsd/proxmox-token", "user add"])
def test_a_token_survives_an_interruption(pve, fake, monkeypatch, last):
    def note(node, line, is_change):
        if last in line:
            raise Interrupted

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(pve, "note", note)
        pve.run("setup", "--yes")
    pve.json("setup")
    assert [complaints(pve, name) for name in NODES[:2]] == [[]] * 2


def test_a_removed_node_loses_its_token_and_comes_back_only_by_name(pve, fake):
    pve.json("setup")
    with fake.changing():
        fake.add("vm:100", "pve3")
        fake.add("ct:101", "pve3", status="stopped")
    assert "pve3 still runs 1 guest (vm:100)" in pve.json("node", "remove", "pve3", status=3)["problems"][0]
    with fake.changing():
        fake.nodes["pve3"].online = pve["pve3"].is_up = False
    pve.json("node", "remove", "pve3")
    assert sorted(fake.tokens) == ["crsd@pve!agent-pve1", "crsd@pve!agent-pve2"]
    with fake.changing():
        fake.nodes["pve3"].online = pve["pve3"].is_up = True
    assert pve.json("setup")["changed"] is False
    pve.json("node", "add", "pve3.example.org")
    assert complaints(pve, "pve3") == []


def test_it_needs_a_quorum_and_a_node_of_the_cluster(pve, fake):
    with pytest.raises(InputError, match="'pve9' is not a node of this Proxmox VE cluster"):
        pve.run("setup", "--nodes", "pve1,pve9")
    with fake.changing():
        fake.quorate = False
    with pytest.raises(UnavailableError, match="no quorum"):
        pve.run("setup", "--yes")
    assert pve.changes == []


@pytest.mark.parametrize("enable", [0, 1, 1700000000])
def test_the_firewall_is_mentioned_if_it_is_on(pve, fake, enable):
    (fake.root("pve1") / "firewall").mkdir()
    (fake.root("pve1") / "firewall/cluster.fw").write_text(f"[OPTIONS]\n\nenable: {enable}\n")
    assert pve.run("setup", "--dry-run").stdout.count("must let the nodes reach TCP 8883 on pve1") == bool(enable)
