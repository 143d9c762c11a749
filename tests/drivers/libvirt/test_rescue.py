import shlex

import pytest

from crsd.drivers.base import DriverError
from crsd.drivers.libvirt.domain import DomainJob, DomainState, Operation
from crsd.drivers.libvirt.migration.rescue import Copy, Rescue
from tests.drivers.libvirt.domains import domain

PAUSED, OFF = DomainState.PAUSED, DomainState.SHUT_OFF
URI = "qemu+ssh://n2/system?a=1&b='x'"


def stranding(here, there, ours=True):
    copy = Copy("n2", URI, there)
    return Rescue("n1", "qemu:///system", here, "--keep-nvram").stranding([copy], copy if ours else None)


def actions(found):
    """The verb of each line's last command, and the node on which that acts."""
    last = [shlex.split(line.rpartition("&& ")[2].rpartition("| ")[2], comments=True) for line in found.commands]
    return [f"{words[3]} {'n2' if words[2] == URI else 'n1'}" for words in last]


@pytest.mark.parametrize(
    ("here", "there", "ours", "expected"),
    [
        (domain(PAUSED, 2), None, True, ["resume n1"]),
        (domain(PAUSED, 2), None, False, ["domstate n1"]),
        (domain(PAUSED, 2), domain(), False, ["destroy n1", "undefine n1"]),
        (domain(PAUSED, 2), domain(persistent=False), True, ["destroy n1", "define n2", "undefine n1"]),
        (domain(PAUSED, 2, persistent=False), domain(), False, ["destroy n1"]),
        (domain(PAUSED, 2), domain(PAUSED, 2, persistent=False), True, ["destroy n2", "resume n1"]),
        (domain(PAUSED, 2, persistent=False), domain(PAUSED, 2), False, ["destroy n1", "resume n2"]),
        (domain(PAUSED, 2), domain(OFF), True, ["domstate n1", "domstate n2"]),
        (domain(PAUSED, 2), DriverError("down"), True, ["resume n1", "destroy n1", "undefine n1"]),
        (domain(PAUSED, 13), domain(reason=11), False, ["migrate n1"]),
        (domain(reason=11), domain(PAUSED, 13), False, ["domstate n2"]),
        (domain(OFF, 4), domain(), True, ["undefine n1"]),
    ],
)
def test_the_way_back(here, there, ours, expected):
    found = stranding(here, there, ours)
    assert actions(found) == expected
    assert all(line.endswith("  # on n1") for line in found.commands)


@pytest.mark.parametrize(
    ("here", "there", "ours"),
    [
        (domain(PAUSED, 2, job=DomainJob(Operation.MIGRATION_OUT)), domain(), True),
        (domain(PAUSED, 2, job=DomainJob(Operation.MIGRATION_IN)), domain(), False),
        (domain(PAUSED, 12, job=DomainJob(Operation.MIGRATION_OUT)), domain(reason=10), False),
        (domain(PAUSED, 2, unresponsive=True), None, True),
        (domain(PAUSED, 1), None, True),
        (domain(OFF, 4), domain(), False),
        (domain(OFF), None, True),
    ],
)
def test_no_false_alarm(here, there, ours):
    assert stranding(here, there, ours) is None
