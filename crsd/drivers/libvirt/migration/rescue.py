"""Whether a failed migration has stranded a guest, and the commands that bring it back. Nothing here does I/O.

People run the commands later, when things may have changed. So each one that acts first checks that it still should.
"""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from crsd.drivers.base import DriverError
from crsd.drivers.libvirt.domain import Domain, DomainState
from crsd.drivers.libvirt.migration.verdicts import TargetView
from crsd.model.cluster import Stranding
from crsd.model.words.text import printable


@dataclass(frozen=True, slots=True)
class Copy:
    """What one node has of a guest, and the URI by which this node reaches it."""

    node: str
    uri: str
    domain: TargetView

    @property
    def active(self) -> Domain | None:
        return self.domain if isinstance(self.domain, Domain) and self.domain.active else None

    @property
    def virsh(self) -> str:
        return f"virsh -c {shlex.quote(self.uri)}"


class Rescue:
    """For one guest on this node. `keep` holds the options by which `virsh undefine` spares its shared state."""

    def __init__(self, node: str, uri: str, domain: Domain, keep: str) -> None:
        self._own = Copy(node, uri, domain)
        self._domain = domain
        self._uuid = shlex.quote(domain.uuid)
        self._keep = keep

    def stranding(self, others: Sequence[Copy], target: Copy | None) -> Stranding | None:
        """`target` is the node to which crsd has sent it, if it was crsd; `others` are all that were asked."""
        other = next((copy for copy in others if copy.active), target)
        if self._domain.torn:
            return self._torn(other)
        if self._domain.abandoned:
            return self._paused(other)
        # Only after a migration of crsd's: other people leave a definition behind on purpose.
        if target and not self._domain.active:
            return self._left_behind(target)
        return None

    def _torn(self, other: Copy | None) -> Stranding:
        problem = "is halted by a failed post-copy migration, with its memory on two nodes: never destroy either half"
        if other is None:
            hint = "repeat the `virsh migrate` on its source, with --postcopy-resume"
            return self._stranding(f"{problem}; {hint}", self._show(self._own))
        source, target = (self._own, other) if self._domain.state == DomainState.PAUSED else (other, self._own)
        if source is not self._own:
            # The source's libvirtd must reach this one, by a URI that only the source knows.
            return self._stranding(f"{problem}; `crsd doctor` on {source.node} has the command", self._show(source))
        flags = "--live --p2p --postcopy --postcopy-resume"
        flags += " --persistent --undefinesource" if self._domain.persistent else ""
        return self._stranding(problem, f"{source.virsh} migrate {flags} {self._uuid} {shlex.quote(target.uri)}")

    def _paused(self, other: Copy | None) -> Stranding:
        own = self._own
        problem = "was left paused by a migration"
        if other is None:
            hint = "crsd does not know where it was going: `virsh resume` it only if no other host has run it"
            return self._stranding(f"{problem}, and {hint}", self._show(own))
        if isinstance(other.domain, DriverError):
            problem += f", and {other.node} cannot be asked whether it runs there; the commands act once that answers"
            return self._stranding(problem, self._resume(own, other), *self._discard(other, "running"))
        if other.domain is None:
            return self._stranding(f"{problem}, and {other.node} does not have it", self._resume(own, other))
        if other.domain.abandoned and other.domain.persistent != self._domain.persistent:
            source, spare = (own, other) if self._domain.persistent else (other, own)
            destroy = (
                f"{self._is(source, 'paused')} && {self._is(spare, 'paused')} && {spare.virsh} destroy {self._uuid}"
            )
            return self._stranding(
                f"{problem}, and so was its copy on {other.node}", destroy, self._resume(source, spare)
            )
        if other.domain.active and not other.domain.lock:
            state = "paused" if other.domain.state == DomainState.PAUSED else "running"
            return self._stranding(
                f"{problem}, and is a leftover: it runs on {other.node}", *self._discard(other, state)
            )
        # Resuming it would corrupt its disks if it has run there since.
        hint = (
            f"`virsh resume` it only if the log on {other.node} shows that it never ran there; else `virsh destroy` it"
        )
        return self._stranding(f"{problem}, and {other.node} has it too: {hint}", self._show(own), self._show(other))

    def _left_behind(self, target: Copy) -> Stranding | None:
        problem = "is still defined after a migration, and starting it there would run it twice"
        if isinstance(target.domain, DriverError):
            return self._stranding(f"{problem} if it runs on {target.node}", *self._undefine(target, "running"))
        if target.active is None:
            return None
        state = "paused" if target.active.state == DomainState.PAUSED else "running"
        return self._stranding(f"{problem}: it runs on {target.node}", *self._undefine(target, state))

    def _resume(self, kept: Copy, gone: Copy) -> str:
        absent = f'all=$({gone.virsh} list --all --uuid) && ! echo "$all" | grep -q {self._uuid}'
        return f"{absent} && {kept.virsh} resume {self._uuid}"

    def _discard(self, kept: Copy, state: str) -> list[str]:
        own = self._own
        destroy = f"{self._is(kept, state)} && {self._is(own, 'paused')} && {own.virsh} destroy {self._uuid}"
        return [destroy, *self._undefine(kept, state)] if self._domain.persistent else [destroy]

    def _undefine(self, kept: Copy, state: str) -> list[str]:
        own = self._own
        runs = self._is(kept, state)
        defined = f"{kept.virsh} list --persistent --uuid | grep -q {self._uuid}"
        commands = [f"{defined} && {self._is(own, 'shut off')} && {own.virsh} undefine {self._keep} {self._uuid}"]
        if kept.active and not kept.active.persistent:
            stored = f"{own.virsh} dumpxml --inactive --security-info {self._uuid}"
            commands.insert(0, f"{runs} && {stored} | {kept.virsh} define /dev/stdin")
        return commands

    def _is(self, copy: Copy, state: str) -> str:
        return f'[ "$(LC_ALL=C {copy.virsh} domstate {self._uuid})" = {shlex.quote(state)} ]'

    def _show(self, copy: Copy) -> str:
        return f"{copy.virsh} domstate --reason {self._uuid}"

    def _stranding(self, problem: str, *commands: str) -> Stranding:
        node = printable(self._own.node)
        text = f"{self._domain.sid} on {node} {problem}"
        return Stranding(text[:1000], tuple(f"{command}  # on {node}" for command in commands))


def in_words(stranding: Stranding) -> str:
    """A stranding as the detail of an outcome."""
    return "\n".join((f"{stranding.problem}. Run:", *stranding.commands))
