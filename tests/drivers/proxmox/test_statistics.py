import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from crsd.drivers.proxmox.migration.statistics import with_statistics
from crsd.drivers.proxmox.migration.tasks import Task, read_log
from crsd.model.hypervisor import Outcome
from crsd.model.words.units import GIB, KIB
from tests.drivers.proxmox.test_migrate import order


def figures(outcome):
    return outcome.result, outcome.transferred, outcome.downtime_s


def test_a_recorded_log():
    recording = json.loads((Path(__file__).parent / "recordings/task-qmigrate-ok-conntrack.json").read_text())
    api = SimpleNamespace(get=lambda path, **parameters: recording["log"]["data"])
    log = read_log(api, Task.parse(recording["status"]["data"]["upid"]))
    assert figures(with_statistics(Outcome("succeeded"), log)) == ("succeeded", round(1005.1 * KIB), 0.056)


def test_each_copied_disk_counts_once():
    log = [
        "drive-scsi0: transferred 1.0 GiB of 20.0 GiB (5.00%) in 3s",
        "drive-scsi0: transferred 20.0 GiB of 20.0 GiB (100.00%) in 1m 4s, ready",
        "mirror-virtio1: transferred 4.0 GiB of 4.0 GiB (100.00%) in 9s, ready",
        "migration completed, transferred 2.0 GiB VM-state",
    ]
    assert with_statistics(Outcome("succeeded"), log).transferred == 26 * GIB


@pytest.mark.parametrize(("sid", "told"), [("vm:100", (1.5 * GIB, 0.04)), ("ct:100", (None, None))])
def test_the_driver_tells_only_what_the_log_does(fake, connect, sid, told):
    fake.add(sid, "pve1")
    assert figures(connect().migrate(order(sid))) == ("succeeded", *told)
