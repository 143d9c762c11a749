"""What setup would do, and the doing of it."""

import functools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from crsd.model.errors import InputError, UnavailableError
from crsd.setup.nodes.machine import Machine
from crsd.setup.nodes.site import Site, at_once
from crsd.setup.results import LeftOut, NodeFinding, NodeRoles, NodeStep, SetupResult
from crsd.setup.steps import Step
from crsd.setup.wanted.parts import parts_of
from crsd.setup.wanted.roster import Roster


@dataclass(frozen=True, slots=True, kw_only=True)
class Proposal:
    steps: Sequence[Step] = ()
    roster: Roster | None = None
    problems: Sequence[str] = ()
    """With any of these, nothing may be done."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    awaited: Sequence[str] = ()
    """The agents and candidates that should report afterwards."""
    examined: Sequence[str] = ()
    """The nodes on which to run `crsd doctor` afterwards."""
    consoles: Sequence[str] = ()
    """The addresses at which people then log in."""
    login: str = ""
    """How they do that."""
    revokes: bool = False
    peers: Mapping[str, str] = field(default_factory=dict)
    """For some libvirt nodes, a URI that the agent should be able to open."""

    @property
    def result(self) -> SetupResult:
        """Before anything is done."""
        roster = self.roster
        return SetupResult(
            state="refused" if self.problems else "planned",
            nodes=tuple(_roles(roster)) if roster else (),
            steps=tuple(NodeStep(step.node, step.text) for step in self.steps),
            problems=tuple(self.problems),
            left_out=tuple(LeftOut(*pair) for pair in self.left_out.items()),
            warnings=tuple(self.warnings),
        )

    def result_with(self, findings: Sequence[NodeFinding]) -> SetupResult:
        """After all is done."""
        is_whole = not self.left_out and all(finding.level != "error" for finding in findings)
        return replace(
            self.result,
            state="done" if is_whole else "incomplete",
            changed=bool(self.steps),
            findings=tuple(findings),
            consoles=tuple(self.consoles),
        )


def _roles(roster: Roster) -> Iterator[NodeRoles]:
    for member in roster.members:
        roles = [part.role for part in parts_of(roster, member.name)]
        yield NodeRoles(member.name, member.address, (*(["authority"] if member.name == roster.home else []), *roles))


def carry_out(site: Site, steps: Sequence[Step], notify: Callable[[int, Step], None]) -> None:
    """Stops at the first step that fails. `notify` hears of each, and its number, before it begins."""
    for number, step in enumerate(steps, 1):
        notify(number, step)
        try:
            step.apply(site)
        except KeyboardInterrupt:
            raise UnavailableError("interrupted. Give the same command again: it does only what is missing") from None
        except (InputError, UnavailableError, OSError) as error:
            again = "Mend that, and give the same command again: it does only what is missing"
            raise UnavailableError(f"{step.node}: could not {step.text}: {str(error).rstrip('.')}. {again}") from None


def examine(site: Site, proposal: Proposal) -> list[NodeFinding]:
    """Wait for every daemon, and return what is then amiss."""
    findings = []
    if silent := site.cluster.await_members(proposal.awaited):
        findings.append(NodeFinding("cluster", "error", f"no leader hears {', '.join(silent)}", "crsd status", ()))
    jobs = {
        name: functools.partial(_amiss, site.machines[name], proposal.peers.get(name)) for name in proposal.examined
    }
    nodes_with: dict[tuple[str, ...], list[str]] = {}
    for name, found in at_once(jobs).items():
        for finding in [("doctor", "error", str(found), "")] if isinstance(found, UnavailableError) else found:
            nodes_with.setdefault(finding, []).append(name)
    for (check, level, detail, fix), nodes in nodes_with.items():
        findings.append(NodeFinding(check, "error" if level == "error" else "warning", detail, fix, tuple(nodes)))
    return findings


def _amiss(machine: Machine, peer: str | None) -> list[tuple[str, ...]]:
    try:
        report = json.loads(machine.call("doctor").splitlines()[-1])["findings"]
    except (ValueError, LookupError):
        raise UnavailableError("`crsd doctor` fails there") from None
    found = [(each["check"], each["level"], each["detail"], each["fix"]) for each in report if each["level"] != "ok"]
    if peer:
        try:
            machine.call("agents_peer", peer)
        except UnavailableError:
            detail = (
                "the user crsd cannot open the other nodes' libvirtd. Guests migrate all the same, "
                "but a target is judged by its last report, and autostart is not carried over"
            )
            found.append(("libvirt peers", "warning", detail, "see /usr/share/doc/crsd/docs/tasks/libvirt.md"))
    return list(found)
