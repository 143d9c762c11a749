"""What a failed migration leaves behind, and the causes in the logs of real ones."""

import json
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from crsd.drivers.proxmox.migration.tasks import Task, cause_of_failure
from crsd.model.hypervisor import MigrationSpec
from tests.drivers.proxmox.helpers import informed
from tests.support import wait_for

STOP = "pvesh create /nodes/pve2/qemu/100/status/stop --skiplock 1 --migratedfrom pve1  # on pve1"
UNLOCK, RESUME = "qm unlock 100  # on pve1", "qm resume 100  # on pve1"
INCOMING = ["starting migration of VM 100 to node 'pve1' (10.0.0.1)", "starting online/live migration on unix:x"]


def commands(driver):
    stranded = driver.sample().guests[0].stranded
    return stranded.commands if stranded else ()


def test_a_failed_switch_over_is_reported_until_all_is_repaired(fake, connect):
    guest = fake.add("vm:100", "pve1")
    guest.script = ["no-quorum"]
    outcome = connect().migrate(MigrationSpec("m1", "vm:100", "pve2", "running", time.time()))
    assert outcome.result == "failed"
    assert outcome.detail.endswith(
        "1 --migratedfrom pve1` on pve1, then `qm unlock 100` on pve1, then `qm resume 100` on pve1"
    )

    restarted = connect(interval="0.2s", refresh="0.5s")
    wait_for(lambda: commands(restarted) == (STOP, UNLOCK, RESUME))
    (finding,) = (finding for finding in restarted.diagnose() if finding.level != "ok")
    assert (finding.level, finding.fix) == ("error", f"{STOP}\n{UNLOCK}\n{RESUME}")
    with fake.changing():
        fake.configure("vm:100", lock=None)
    wait_for(lambda: commands(restarted) == (STOP, RESUME))
    with fake.changing():
        guest.status = "running"
    restarted = connect(interval="0.2s", refresh="0.5s")
    wait_for(lambda: commands(restarted) == (STOP,))
    fake.workers.record("pve2", "qmstop", "vm:100", verdict="OK")
    wait_for(lambda: commands(restarted) == ())


def test_an_arrival_is_no_alarm_until_its_task_dies(fake, connect):
    fake.add("vm:100", "pve1", status="paused", lock="migrate")
    task = fake.workers.record("pve3", "qmigrate", "vm:100", INCOMING)
    driver = connect(interval="0.2s")
    assert informed(driver).guests[0].stranded is None
    assert {finding.level for finding in driver.diagnose()} == {"ok"}
    task.finish("unexpected status")
    wait_for(lambda: commands(driver) == (STOP.replace("pve2", "pve3"), UNLOCK, RESUME))


@pytest.mark.parametrize(
    ("state", "node"),
    [({"status": "paused"}, "pve2"), ({"status": "stopped", "lock": "migrate"}, "pve1")],
    ids=["paused by its owner", "sent to another cluster"],
)
def test_what_only_looks_stranded(fake, connect, state, node):
    fake.add("vm:100", "pve1", **state)
    fake.workers.record(node, "qmigrate", "vm:100", INCOMING, "OK")
    assert {finding.level for finding in connect().diagnose()} == {"ok"}


def test_a_container_that_was_shut_down_is_started_again(fake, connect):
    fake.add("ct:100", "pve1", status="stopped", lock="migrate")
    fake.workers.record("pve1", "vzmigrate", "ct:100", ["shutdown CT 100"], "unexpected status")
    driver = connect()
    wait_for(lambda: commands(driver) == ("pct unlock 100  # on pve1", "pct start 100  # on pve1"))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("failed-target-start", "[pve2] kvm: -chardev file,id=x,path=/opt/only/x: Could not open"),
        ("already-running", "[pve2] VM 132 already running; online migrate failure"),
        ("linked-clone", "as it's a clone of"),
    ],
)
def test_the_cause_is_given_once(name, words):
    recording = json.loads((Path(__file__).parent / f"recordings/task-qmigrate-{name}.json").read_text())
    api = SimpleNamespace(get=lambda path, **parameters: recording["log"]["data"])
    assert cause_of_failure(api, Task.parse(recording["status"]["data"]["upid"]), "failed").count(words) == 1
