import sys
import threading
import time
from unittest.mock import Mock

import pytest

from crsd.drivers.libvirt import library
from crsd.drivers.libvirt.cached import Cached
from crsd.drivers.libvirt.diagnose import start_command
from crsd.drivers.libvirt.domain import DomainJob, Operation
from crsd.drivers.libvirt.host import watch
from crsd.drivers.libvirt.link import peer_uri
from crsd.drivers.libvirt.migration.call import call_for
from crsd.drivers.libvirt.migration.limits import JobLimits
from crsd.drivers.libvirt.migration.peer import PeerMigration
from crsd.model.errors import InputError
from crsd.model.hypervisor import MigrationSpec
from crsd.model.moves import Reason
from tests.drivers.libvirt.domains import demands_of, domain
from tests.support import settings


def test_a_missing_binding_is_named_with_its_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "libvirt", None)
    with pytest.raises(InputError, match=r"agent\.driver: .*pip install libvirt-python"):
        library.load_library.__wrapped__()


@pytest.mark.parametrize(
    ("node", "uri"),
    [
        ("kvm-2.example.org", "qemu+tls://kvm-2.example.org/system"),
        ("odd one", "qemu+ssh://odd/system"),
        ("kvm2/system?command=x", None),
        ("root@kvm2", None),
        ("-oProxyCommand", None),
    ],
)
def test_a_node_name_fills_in_the_host_and_nothing_else(node, uri):
    options = settings(agent={"libvirt": {"peers": {"odd one": "qemu+ssh://odd/system"}}}).agent.libvirt
    assert peer_uri(options, node) == uri


@pytest.mark.parametrize(
    ("files", "unit"),
    [
        (["usr/lib/systemd/system/libvirtd.service"], "libvirtd"),
        (["usr/lib/systemd/system/virtqemud.service"], "virtqemud.socket"),
        (["lib/systemd/system/libvirtd.service", "lib/systemd/system/virtqemud.service"], "libvirtd"),
        (
            ["lib/systemd/system/libvirtd.service", "etc/systemd/system/sockets.target.wants/virtqemud.socket"],
            "virtqemud.socket",
        ),
    ],
)
def test_the_daemon_to_start_is_the_one_that_the_host_uses(tmp_path, files, unit):
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    assert start_command(tmp_path) == f"systemctl start {unit}"


def test_a_reading_that_hangs_is_begun_once_and_the_last_value_stands():
    calls, release = [], threading.Event()

    def read():
        calls.append(None)
        return "first" if len(calls) == 1 else release.wait() and "second"

    cached = Cached(read, 3600)
    assert [cached.get(60), cached.get(60)] == ["first", "first"]
    assert {cached.get(0.01, afresh=True) for _ in range(5)} == {"first"}
    release.set()
    assert cached.get(60, afresh=True) == "second"
    assert len(calls) <= 3


def test_a_mount_that_hangs_or_is_missing_is_not_offered(tmp_path, monkeypatch):
    release, answers = threading.Event(), watch.answers
    monkeypatch.setattr(watch, "LibvirtLink", str)
    monkeypatch.setattr(watch, "answers", lambda folder: release.wait() if folder.name == "hung" else answers(folder))
    monkeypatch.setattr(watch, "STORAGE_ANSWER_S", 1.0)
    folders = [tmp_path, tmp_path / "hung", tmp_path / "missing"]
    options = settings(agent={"libvirt": {"shared_paths": folders}}).agent.libvirt
    labels = watch.HostWatch(options)._read_storage().labels
    release.set()
    assert [f"storage:{folder}" in labels for folder in folders] == [True, False, False]


def overruns(*jobs, **libvirt):
    limits = JobLimits(settings(agent={"libvirt": libvirt}).agent)
    return [limits.overrun(DomainJob(Operation.MIGRATION_OUT, *job)) for job in jobs]


def test_throttling_is_bounded_from_when_it_began():
    found = overruns((1000, 0), (1001, 20), (1300, 99), (1301, 99))
    assert found[:3] == ["", "", ""]
    assert found[3].endswith("slowed by 99%, and may be slowed for only 5m (agent.libvirt.max_throttle)")


def test_a_job_that_is_found_throttled_counts_as_slowed_from_its_start():
    assert "max_throttle" in overruns((301, 20))[0]
    assert overruns((299, 20), (3601, 0)) == ["", "aborted after 1h (agent.migration.timeout)"]


@pytest.mark.system
@pytest.mark.parametrize(("limit", "slowed"), [("5m", True), ("0s", False)])
def test_throttling_can_be_turned_off(limit, slowed):
    libvirt = library.load_library()
    call = call_for(domain(), demands_of(domain()), settings(agent={"libvirt": {"max_throttle": limit}}).agent)
    assert bool(call.flags & libvirt.VIR_MIGRATE_AUTO_CONVERGE) == slowed


@pytest.mark.system
@pytest.mark.parametrize(
    ("error", "result", "reason"),
    [
        ("Failed to connect to remote libvirt URI test:///n2: Connection refused", "refused", Reason.NODE_UNAVAILABLE),
        ("guest CPU doesn't match", "failed", Reason.HYPERVISOR),
    ],
)
def test_a_target_that_dies_after_the_last_check_is_a_refusal(tmp_path, monkeypatch, error, result, reason):
    libvirt = library.load_library()
    options = settings(state_dir=tmp_path, agent={"libvirt": {"uri": "test:///n1", "peers": {"n2": "test:///n2"}}})
    migration = PeerMigration(options, MigrationSpec("1", "vm:a", "n2", "running"))
    monkeypatch.setattr(migration, "_here", domain)
    monkeypatch.setattr(migration, "_overrun", str)
    handle = Mock(**{"migrateToURI3.side_effect": libvirt.libvirtError(error)})
    said, _ = migration._run(handle, Mock(), time.monotonic() + 60)
    outcome = migration._conclude(said, 1)
    assert (outcome.result, outcome.reason) == (result, reason)
