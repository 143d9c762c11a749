import pytest

from crsd.drivers.base import DriverError
from crsd.drivers.libvirt.domain import DomainJob, DomainState, Operation
from crsd.drivers.libvirt.host.storage import Place
from crsd.drivers.libvirt.migration.verdicts import excused, outcome, refusal
from crsd.model.hypervisor import MigrationSpec, Outcome
from crsd.model.moves import Reason
from tests.drivers.libvirt.domains import demands_of, domain

RUNNING, STOPPED, PAUSED = domain(), domain(DomainState.SHUT_OFF), domain(DomainState.PAUSED)
STUCK, LEFT_BEHIND, DEAF = domain(DomainState.PAUSED, 2), domain(DomainState.SHUT_OFF, 4), DriverError("no route")
DISK = "<disk type='file'><source file='/a'/><target dev='vda'/></disk>"
UEFI = "<os><nvram>/v</nvram></os>"
LOCAL = {"/a": Place("local"), "/v": Place("local")}


def refusal_of(here, state="running"):
    blockers = demands_of(here, migration={"local_disks": True}).blockers if here else ()
    return refusal(MigrationSpec("1", "vm:a", "n2", state), here, blockers)


@pytest.mark.parametrize(
    ("here", "state", "reason", "words"),
    [
        (None, "running", Reason.ABSENT, "not on this node"),
        (STOPPED, "running", Reason.UNKNOWN_STATE, "is stopped"),
        (STUCK, "running", Reason.MIGRATING, "already"),
        (domain(job=DomainJob(Operation.MIGRATION_OUT)), "running", Reason.MIGRATING, "already"),
        (domain(job=DomainJob(Operation.BACKUP)), "running", Reason.LOCKED, "backup"),
        (domain(job=DomainJob(Operation(99))), "running", Reason.LOCKED, "busy"),
        (domain(DomainState.PAUSED, 5), "running", Reason.LOCKED, "I/O error"),
        (domain(DomainState.PAUSED, 99), "running", Reason.LOCKED, "paused by an error"),
        (domain(DomainState.SUSPENDED), "running", Reason.LOCKED, "suspended"),
        (domain(unresponsive=True), "running", Reason.LOCKED, "unresponsive"),
        (
            domain(snapshots=2, checkpoints=1),
            "running",
            Reason.BLOCKED,
            "2 snapshots (see `virsh snapshot-delete`), 1 checkpoint",
        ),
        (domain(devices="<disk><mirror/></disk>"), "running", Reason.LOCKED, "block job"),
        (domain(devices=DISK), "running", Reason.BLOCKED, "not known to be shared"),
        (domain(DomainState.SHUT_OFF, devices=DISK, places=LOCAL), "stopped", Reason.BLOCKED, "local disk vda"),
        (domain(DomainState.SHUT_OFF, body=UEFI), "stopped", Reason.BLOCKED, "UEFI"),
        (domain(DomainState.SHUT_OFF, saved=True), "stopped", Reason.BLOCKED, "saved state"),
    ],
)
def test_refusals(here, state, reason, words):
    refused = refusal_of(here, state)
    assert (refused.result, refused.reason) == ("refused", reason)
    assert words in refused.detail


@pytest.mark.parametrize("here", [RUNNING, PAUSED, domain(devices=DISK, places=LOCAL, body=UEFI)])
def test_guests_that_may_leave(here):
    assert refusal_of(here) is None


@pytest.mark.parametrize(
    ("state", "here", "there", "error", "result"),
    [
        ("running", None, RUNNING, "", "succeeded"),
        ("running", None, PAUSED, "", "succeeded"),
        ("running", None, RUNNING, "connection lost", "succeeded"),
        ("running", STOPPED, RUNNING, None, "succeeded"),
        ("running", None, DEAF, "", "succeeded"),
        ("running", None, DEAF, None, "unknown"),
        ("running", None, DEAF, "connection lost", "unknown"),
        ("running", None, None, "", "unknown"),
        ("running", None, STOPPED, "", "unknown"),
        ("running", None, STUCK, None, "unknown"),
        ("running", STUCK, RUNNING, None, "unknown"),
        ("running", STUCK, None, "connection lost", "unknown"),
        ("running", LEFT_BEHIND, None, None, "unknown"),
        ("running", RUNNING, None, "", "failed"),
        ("running", RUNNING, DEAF, None, "failed"),
        ("running", STOPPED, None, "the guest shut down", "failed"),
        ("running", STOPPED, domain(uuid="a namesake"), None, "failed"),
        ("stopped", None, STOPPED, None, "succeeded"),
        ("stopped", STOPPED, STOPPED, None, "failed"),
        ("stopped", RUNNING, None, None, "failed"),
    ],
)
def test_where_the_guest_is_decides_the_outcome(state, here, there, error, result):
    assert outcome(MigrationSpec("1", "vm:a", "n2", state), here, there, error).result == result


@pytest.mark.parametrize(
    ("error", "unreachable", "result", "reason"),
    [
        ("Connection refused", True, "refused", Reason.NODE_UNAVAILABLE),
        ("cannot write: No space left on device", False, "refused", Reason.STORAGE),
        ("guest CPU doesn't match", False, "failed", Reason.HYPERVISOR),
    ],
)
def test_a_failure_that_is_the_targets_doing_is_a_refusal(error, unreachable, result, reason):
    found = excused(Outcome("failed", error), unreachable=unreachable)
    assert (found.result, found.reason, error in found.detail) == (result, reason, True)
