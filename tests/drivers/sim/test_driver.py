import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from crsd.drivers.base import DriverError
from crsd.drivers.sim.driver import SimDriver
from crsd.model.errors import InputError
from crsd.model.hypervisor import MigrationSpec
from crsd.model.moves import Reason
from crsd.model.words.units import GIB
from tests.support import settings, wait_for


@pytest.fixture
def write(tmp_path):
    def write(**first):
        guest = {"node": "a", "maxcpu": 4, "maxmem": "8GiB", "cpu": 2}
        nodes = [{"name": name, "maxcpu": 8, "maxmem": "64GiB"} for name in "ab"]
        nodes[0] |= {"cpu": 4.5, "mem": "18GiB"}
        guests = [{"sid": "vm:1", **guest, **first}, {"sid": "vm:2", **guest}]
        rules = [{"type": "nodes", "guests": ["vm:1"], "nodes": ["a", "b"]}]
        (tmp_path / "draft").write_text(json.dumps({"nodes": nodes, "guests": guests, "rules": rules}))
        (tmp_path / "draft").replace(tmp_path / "cluster.json")

    write()
    return write


@pytest.fixture
def driver(tmp_path, write):
    def driver(node, **changes):
        sim = {"cluster_file": tmp_path / "cluster.json", "migration_time": "50ms", "wander": "0%"} | changes
        made = SimDriver(settings(node=node, state_dir=tmp_path, agent={"sim": sim}))
        made.sample()
        return made

    return driver


def sids(driver):
    return [guest.sid for guest in driver.sample().guests]


def test_a_guest_takes_its_load_and_its_rules_along(driver):
    a, b = driver("a"), driver("b")
    outcome = a.migrate(MigrationSpec("1", "vm:1", "b"))
    assert (outcome.result, outcome.transferred, outcome.downtime_s) == ("succeeded", 8 * GIB, 0.0005)
    left, arrived = a.sample(), b.sample()
    assert (sids(a), sids(b)) == (["vm:2"], ["vm:1"])
    assert (left.node.cpu, left.node.mem, left.rules) == (2.5, 10 * GIB, ())
    assert (arrived.node.cpu, arrived.node.mem, len(arrived.rules)) == (2, 8 * GIB, 1)
    assert b.migrate(MigrationSpec("2", "vm:1", "a")).result == "succeeded"
    assert sids(a) == ["vm:1", "vm:2"]


def test_a_migration_shows_on_both_nodes_and_outlives_its_agent(driver):
    a, b, migration = driver("a", migration_time="2s"), driver("b"), MigrationSpec("1", "vm:1", "b")
    with ThreadPoolExecutor() as pool:
        pool.submit(a.migrate, migration)
        wait_for(lambda: b.sample().arriving.get("vm:1"))
        assert a.sample().guests[0].lock == "migrate"
        assert sids(b) == []
        assert a.migrate(MigrationSpec("2", "vm:1", "b")).reason == Reason.LOCKED
        assert driver("a").recover(migration).result == "succeeded"
    assert sids(b) == ["vm:1"]


def test_recovery_starts_nothing(driver):
    a, _ = driver("a"), driver("b")
    assert a.recover(MigrationSpec("1", "vm:1", "b")).result == "failed"
    assert sids(a) == ["vm:1", "vm:2"]


def test_a_tagged_guest_fails_until_the_tag_is_removed(driver, write):
    a, b = driver("a"), driver("b")
    write(tags=["sim-fail"])
    assert a.migrate(MigrationSpec("1", "vm:1", "b")).result == "failed"
    assert sids(b) == []
    write()
    assert a.migrate(MigrationSpec("2", "vm:1", "b")).result == "succeeded"


def test_absent_and_locked_guests_are_refused(driver, write):
    a, b = driver("a"), driver("b")
    write(lock="backup")
    assert a.migrate(MigrationSpec("1", "vm:1", "b")).reason == Reason.LOCKED
    assert b.migrate(MigrationSpec("2", "vm:2", "a")).reason == Reason.ABSENT
    assert a.migrate(MigrationSpec("3", "vm:9", "b")).reason == Reason.ABSENT


def test_a_guest_is_not_sent_out_of_the_world(driver, tmp_path):
    a, _ = driver("a"), driver("b", world_dir=tmp_path / "elsewhere")
    outcome = a.migrate(MigrationSpec("1", "vm:1", "b"))
    assert outcome.result == "refused"
    assert "agent.sim.world_dir" in outcome.detail


def test_loads_wander_within_their_bounds(driver, monkeypatch):
    a, seen = driver("a", wander="10%"), []
    for now in range(200):
        monkeypatch.setattr("time.time", lambda now=now: now)
        seen.append(a.sample().guests[0].cpu)
    assert 1.8 <= min(seen) < 1.9 < 2.1 < max(seen) <= 2.2


def test_bad_files_are_named(driver, write, tmp_path):
    with pytest.raises(InputError, match="there is no node 'aa'; did you mean 'a'"):
        driver("aa")
    a = driver("a")
    write(node="c")
    with pytest.raises(DriverError, match=r"cluster\.json.*no node 'c'"):
        a.sample()
    write()
    (tmp_path / "sim/world.json").write_text('{"format": 2}')
    with pytest.raises(DriverError, match="delete it"):
        a.sample()
    assert a.diagnose()[0].level == "error"


def test_any_node_joins_the_built_in_cluster_empty(tmp_path):
    first, other = (SimDriver(settings(node=node, state_dir=tmp_path)) for node in ("n1", "laptop"))
    assert sids(other) == []
    assert len(sids(first)) == 8


def test_it_imports_no_numpy():
    code = "import sys, crsd.drivers.sim.driver; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_last_check_refuses_a_risk_that_the_leader_has_not_agreed_to(driver, write):
    write(objections=[{"cause": "its backup runs on a alone", "risk": "backup"}])
    source, _ = driver("a"), driver("b")
    assert source.migrate(MigrationSpec("m", "vm:1", "b")).reason == Reason.RISK
    assert source.migrate(MigrationSpec("m", "vm:1", "b", risks=("backup",))).result == "succeeded"
