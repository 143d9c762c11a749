"""Finds the nodes and looks at them. Changes nothing."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from crsd.certs.signing import host_name
from crsd.model.errors import InputError, UnavailableError
from crsd.model.errors import suggest_or_list as hint
from crsd.setup import checks
from crsd.setup.nodes import proxmox
from crsd.setup.nodes.facts import Facts
from crsd.setup.nodes.machine import Machine, UnreachableError
from crsd.setup.nodes.site import Site, at_once
from crsd.setup.wanted.roster import Member


@dataclass
class Census:
    here: Facts
    nodes: dict[str, Facts] = field(default_factory=dict)
    members: list[Member] = field(default_factory=list)
    """The names and addresses of `nodes`."""
    absent: dict[str, str] = field(default_factory=dict)
    """Why each other node cannot be worked on."""

    def leave_out(self, name: str, why: str) -> None:
        self.absent[name] = why
        del self.nodes[name]
        self.members = [member for member in self.members if member.name != name]


def look_here(site: Site) -> Facts:
    here = site.here.look()
    if why := checks.unfit(here):
        raise UnavailableError(f"{why.replace(' there', ' here')}; `crsd setup --output DIR` works anywhere")
    site.machines[here.name] = site.here
    return here


def check_addresses(words: Sequence[str]) -> None:
    """Raises InputError unless each is a host's name or address."""
    for word in words:
        if "@" in word:
            raise InputError(f"give '{word.rpartition('@')[2]}' without a user: setup logs in as root")
        if word.startswith("-"):
            raise InputError(f"'{word}' is not a host name or an address")
        try:
            host_name(word)
        except UnavailableError:
            raise InputError(f"'{word}' is not a host name or an address") from None


def named_nodes(site: Site, here: Facts, words: Sequence[str]) -> list[Member]:
    """The nodes that these words mean. A libvirt node's name is empty until it has been asked."""
    check_addresses(words)
    if here.hypervisor != "proxmox":
        return [Member(name=here.name if _is_here(word, here) else "", address=word) for word in words]
    known = {key: member for member in proxmox.members(site.root) for key in (member.name, member.address)}
    for word in words:
        if word not in known and word.partition(".")[0] not in known:
            names = {member.name for member in known.values()}
            raise InputError(f"'{word}' is not a node of this Proxmox VE cluster{hint(word, names)}")
    return [known.get(word) or known[word.partition(".")[0]] for word in words]


def _is_here(word: str, here: Facts) -> bool:
    return word in here.addresses or here.name in (word, word.partition(".")[0])


def take_census(site: Site, here: Facts, wanted: Sequence[Member]) -> Census:
    """Look at all of these at once. Where a node is named twice, the first counts."""
    unique: dict[str, Member] = {}
    for member in wanted:
        if member.name not in {other.name for other in unique.values()} - {""}:
            unique.setdefault(member.address, member)
    machines = {member: _machine(site, here, member) for member in unique.values()}
    looks = {member: functools.partial(_look, machine, here, member) for member, machine in machines.items()}
    found = Census(here)
    for member, facts in at_once(looks).items():
        label = member.name or member.address
        if isinstance(facts, UnreachableError):
            found.absent[label] = f"root's SSH does not get there without a password: {facts}"
        elif isinstance(facts, UnavailableError):
            found.absent[label] = str(facts)
        elif why := checks.unfit(facts):
            found.absent[label] = why
        elif member.name not in ("", facts.name):
            found.absent[label] = f"the machine at {member.address} calls itself {facts.name}"
        elif facts.name not in found.nodes:
            found.nodes[facts.name] = facts
            found.members.append(Member(name=facts.name, address=member.address))
            site.machines.setdefault(facts.name, machines[member])
        elif not facts.addresses & found.nodes[facts.name].addresses:
            found.absent[label] = f"another node calls itself {facts.name} too: give each a host name of its own"
    # A node may have answered at a new address.
    found.absent = {label: why for label, why in found.absent.items() if label not in found.nodes}
    return found


def _machine(site: Site, here: Facts, member: Member) -> Machine:
    if member.name == here.name:
        return site.here
    return site.reach(
        member.address, proxmox.ssh_options(site.root, member.name) if here.hypervisor == "proxmox" else ()
    )


def _look(machine: Machine, here: Facts, member: Member) -> Facts:
    return here if member.name == here.name else machine.look(here.crsd.version)
