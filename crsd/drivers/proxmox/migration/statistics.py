"""What a migration's log tells of the bytes that it copied, and of how long the guest stood still."""

import re
from collections.abc import Iterable
from dataclasses import replace

from crsd.model.hypervisor import Outcome
from crsd.model.words.units import parse_size

_SIZE = r"([0-9]{1,4}(?:\.[0-9]{1,4})? (?:[KMGT]i)?B)"
_MEMORY = re.compile(rf"migration completed, transferred {_SIZE} VM-state")
_DISK = re.compile(rf"((?:drive|mirror)-\w+): transferred {_SIZE} of ")
_DOWNTIME = re.compile(r"average migration speed: .* - downtime ([0-9]{1,9}) ms")


def with_statistics(outcome: Outcome, log: Iterable[str]) -> Outcome:
    """The outcome, with what the log has. Only a live migration logs either, and older releases only the downtime."""
    memory = downtime_s = None
    disks: dict[str, int] = {}
    for line in log:
        if found := _MEMORY.match(line):
            memory = parse_size(found[1])
        elif found := _DISK.match(line):
            disks[found[1]] = parse_size(found[2])
        elif found := _DOWNTIME.match(line):
            downtime_s = int(found[1]) / 1000
    transferred = None if memory is None else memory + sum(disks.values())
    return replace(outcome, transferred=transferred, downtime_s=downtime_s)
