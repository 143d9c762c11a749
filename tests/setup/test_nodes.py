"""`crsd node add` and `crsd node remove`."""

import pytest
from cryptography import x509

from crsd.model.errors import InputError, UnavailableError
from crsd.settings.load import load_settings
from crsd.setup.nodes.facts import Package
from tests.setup.world import RELEASE


def revoked(world, files):
    """Those of a node's certificates that the broker's list names."""
    crl = x509.load_pem_x509_crl(world.here.files["broker/crl.pem"])
    serials = {name: x509.load_pem_x509_certificate(pem).serial_number for name, pem in files.items() if ".crt" in name}
    return {name for name, serial in serials.items() if crl.get_revoked_certificate_by_serial_number(serial)}


def test_a_new_node_gets_this_release_and_disturbs_no_leader(world):
    older = world["n4"].crsd = world["n2"].crsd = Package("0.9", "old")
    world.json("node", "add", "n4")
    assert (world["n4"].crsd, world["n2"].crsd, world.units()["n4"]) == (RELEASE, older, "agent")
    assert {line.split()[1] for _, line in world.changes if line.startswith("start")} == {"crsd-agent"}
    assert "n4" in load_settings(world["n2"].config).agent.libvirt.peers
    assert world.json("node", "add", "n4")["changed"] is False


@pytest.mark.parametrize("is_up", [True, False])
def test_a_removed_candidate_is_revoked_forgotten_and_replaced(world, is_up):
    world.json("node", "add", "n4")
    files, world["n2"].is_up = world["n2"].files, is_up
    result = world.json("node", "remove", "n2", "--reason", "sold")
    assert revoked(world, files) == {"agent.crt", "leader.crt", "operator.crt", "web.crt"}
    assert revoked(world, world["n3"].files) == set()
    assert world.told == ["clear n2 on n1", "forget n2 sold"]
    assert world.units() == {"n1": "agent broker leader web", "n3": "agent leader web", "n4": "agent leader web"}
    assert b"leader-n2" not in world.here.files["broker/acl"]
    assert sorted(load_settings(world["n3"].config).agent.libvirt.peers) == ["n1", "n4"]
    assert world["n2"].files == ({} if is_up else files)
    assert any("If it comes back" in warning for warning in result["warnings"]) != is_up
    world.assert_settled()
    assert world.json("node", "remove", "n2")["changed"] is False

    world["n2"].is_up = True
    world.json("node", "add", "n2")
    assert (world.units()["n2"], revoked(world, world["n2"].files)) == ("agent", set())
    world.assert_settled()


def test_a_node_that_runs_guests_is_refused(world):
    world["n2"].facts = {"libvirt_guests": ("db", "web")}
    [problem] = world.json("node", "remove", "n2", status=3)["problems"]
    assert (problem, world.changes) == ("n2 still runs 2 guests (db, web): run `crsd drain n2 --wait` first", [])


def test_a_node_that_reports_guests_is_refused_though_ssh_fails(world):
    world["n2"].failing, world.guests = {"look": "Permission denied"}, {"n2": ["vm:db"]}
    assert "still runs 1 guest" in world.json("node", "remove", "n2", status=3)["problems"][0]


def test_the_authoritys_own_node_can_be_lost(world):
    old = world.here
    old.is_up, world.here = False, world["n2"]
    result = world.json("node", "remove", "n1")
    assert any("the authority is new" in warning for warning in result["warnings"])
    assert world.units() == {"n2": "agent broker leader web", "n3": "agent leader web"}
    assert world["n3"].files["ca.crt"] != old.files["ca.crt"]
    world.assert_settled()

    # Back again, it can neither take the others back by mistake nor remove them.
    old.running.pop("crsd-leader")
    old.is_up, world.here = True, old
    assert "n2 was set up from n2" in world.json("setup", status=3)["problems"][0]
    world.json("setup", "--remove")
    assert {node for node, _ in world.changes} == {"n1"}


def test_three_brokers_become_one_when_a_third_node_goes(world):
    world.json("setup", "--brokers", 3)
    world.json("node", "remove", "n3")
    assert world.units() == {"n1": "agent broker leader web", "n2": "agent leader web"}
    world.json("node", "add", "n4")
    assert set(world.units().values()) == {"agent broker etcd leader web"}
    world.assert_settled()


@pytest.mark.parametrize(("name", "complaint"), [("n22", "did you mean 'n2'"), ("n1", "cannot remove itself")])
def test_a_wrong_name_is_refused(world, name, complaint):
    with pytest.raises(InputError, match=complaint):
        world.run("node", "remove", name, "--yes")


def test_a_node_is_added_only_where_setup_has_run(bare):
    with pytest.raises(UnavailableError, match="has not set this node up"):
        bare.run("node", "add", "n2")
