"""What a roll learns of a node: its guests, the quorum, HA and Ceph."""

import pytest

from crsd.drivers.base import DriverError
from crsd.model.survey import Survey
from tests.drivers.proxmox.fake.ceph import FakeCeph
from tests.drivers.proxmox.helpers import node_affinity


@pytest.fixture
def ceph(fake):
    fake.ceph = FakeCeph(tuple(fake.nodes))
    return fake.ceph


@pytest.fixture
def survey(fake, connect):
    driver = connect()

    def take(thorough=True):
        fake.publish(stats=True)
        return driver.survey(thorough=thorough)

    return take


def corosync(*votes, more=""):
    nodes = "".join(f"  node {{\n    name: pve{n}\n    quorum_votes: {own}\n  }}\n" for n, own in enumerate(votes, 1))
    return f"nodelist {{\n{nodes}}}\nquorum {{\n  provider: corosync_votequorum\n{more}}}\n"


def test_without_ceph_or_ha_it_lists_the_guests_that_are_not_stopped(fake, survey):
    assert survey() == Survey()
    for sid, node, status in [
        ("vm:100", "pve1", "paused"),
        ("ct:101", "pve1", "running"),
        ("vm:102", "pve1", "stopped"),
    ]:
        fake.add(sid, node, status=status)
    fake.add("vm:103", "pve2")
    assert survey() == Survey(guests=("vm:100", "ct:101"))
    fake.privileges.remove("VM.Audit")
    with pytest.raises(DriverError, match=r"VM\.Audit"):
        survey()


def test_the_others_must_keep_the_quorum(fake, survey):
    device = "  device {\n    model: net\n    net {\n      algorithm: ffsplit\n    }\n    votes: 1\n  }\n"
    fake.corosync = corosync(1, 1, 1)
    assert survey().objections == ()
    fake.corosync = corosync(2, 1, 1)
    assert "the cluster has 2 votes, and its quorum takes 3" in survey().objections[0]
    del fake.nodes["pve3"]
    for fake.corosync, fake.qdevice, is_kept in [
        (corosync(1, 1), "", False),
        (corosync(1, 1, more=device), "Connected", True),
        (corosync(1, 1, more=device), "Connect failed", False),
        (corosync(1, 1, more="  two_node: 1\n"), "", True),
    ]:
        assert (survey().objections == ()) == is_kept, fake.corosync
    fake.quorate = False
    assert "quorum" in survey().faults[0]


def test_each_of_its_own_ceph_daemons_must_be_ok_to_stop(fake, ceph, survey):
    assert survey() == Survey(noout=False, has_osds=True)
    asked = [(p["service"], p["id"]) for _, path, p in fake.requests if path == "/nodes/pve1/ceph/cmd-safety"]
    assert asked == [("mon", "pve1"), ("mds", "pve1"), ("osd", "0"), ("osd", "1")]
    ceph.needed = {"osd.2"}
    assert survey().objections == ()
    ceph.needed = {"osd.1"}
    assert survey().objections[0].startswith("Ceph cannot do without osd.1: unsafe to stop osd(s)")
    assert survey(thorough=False).objections == ()


def test_cephs_errors_stop_a_roll_and_only_warnings_about_copies_hold_it(fake, ceph, survey):
    ceph.flags |= {"noout", "noscrub"}
    ceph.warn("PG_NOT_DEEP_SCRUBBED", "3 pgs not deep-scrubbed in time")
    ceph.warn("OSD_NEARFULL", "1 nearfull osd(s)", muted=True)
    ceph.groups = {"active+clean+scrubbing": 100, "active+remapped+backfilling": 29}
    assert survey() == Survey(noout=True, has_osds=True)
    ceph.groups["active+undersized+degraded"] = 7
    assert survey().recoveries == ("Ceph has 7 placement groups that are active+undersized+degraded",)
    ceph.flags.add("norecover")
    ceph.warn("OSD_DOWN", "1 osds down")
    assert [each.split()[3] for each in survey().recoveries] == ["OSDMAP_FLAGS:", "OSD_DOWN:"]
    ceph.warn("PG_DAMAGED", "Possible data damage: 1 pg inconsistent", "HEALTH_ERR")
    assert survey().faults == ("Ceph reports HEALTH_ERR: Possible data damage: 1 pg inconsistent",)
    fake.trap("ceph/status", 500, "got timeout")
    assert survey().faults[0].startswith("Ceph does not answer")


def test_the_token_switches_noout_only_with_sys_modify(fake, ceph, connect):
    driver = connect()
    assert (driver.switch_noout(True), ceph.flags) == (False, set())
    fake.privileges.add("Sys.Modify")
    assert (driver.survey(thorough=False).sets_noout, driver.switch_noout(True), ceph.flags) == (True, True, {"noout"})
    assert (driver.switch_noout(False), ceph.flags) == (True, set())


def test_it_follows_has_maintenance_and_names_the_guests_that_failback_holds(fake, survey):
    fake.add("vm:100", "pve1", ha={})
    fake.add("vm:101", "pve1", ha={})
    fake.rules = [node_affinity("home", "pve1:2,pve2:1", "vm:100")]
    assert (survey().maintenance, survey().ha_moves) == ("off", ("vm:100",))
    fake.other_commands = "enable-node-maintenance pve1\n"
    assert survey().maintenance == "entering"
    fake.other_commands, fake.nodes["pve1"].ha_state = "", "maintenance"
    assert survey().maintenance == "on"
    fake.nodes["pve1"].ha_state, fake.disarm = "online", "freeze"
    assert survey().maintenance == ""
