"""Looks, checks and plans, for `crsd setup` and `crsd node`. Changes nothing."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from crsd.certs.access import check_names
from crsd.model.errors import InputError, UnavailableError, suggest_or_list
from crsd.model.words.text import listed
from crsd.settings.addresses import is_loopback, parse_listen
from crsd.setup import by_hand, checks
from crsd.setup.nodes import libvirt, proxmox
from crsd.setup.nodes.census import Census, look_here, named_nodes, take_census
from crsd.setup.nodes.facts import Facts
from crsd.setup.nodes.running import identities
from crsd.setup.nodes.site import Site, at_once
from crsd.setup.plan import Situation, base_config, is_outdated, missing_packages, plan
from crsd.setup.proposal import Proposal
from crsd.setup.wanted import places
from crsd.setup.wanted.config import ConfigFile, console_keys
from crsd.setup.wanted.parts import BROKER, ETCD_CLIENT_PORT, ETCD_PEER_PORT, LEADER, WEB_PORT, authorities
from crsd.setup.wanted.roster import Member, Roster


@dataclass(frozen=True, slots=True, kw_only=True)
class Wish:
    """What the admin asked for."""

    nodes: Sequence[str] = ()
    removed: str = ""
    whole: bool = True
    """False for `crsd node`, which finds no further nodes and upgrades only those that it adds."""
    brokers: int | None = None
    console: bool | None = None
    take_over: bool = False
    template: ConfigFile | None = None
    reason: str = ""


def propose(site: Site, wish: Wish) -> Proposal:
    """Raises InputError for a wrong wish, and UnavailableError if this node cannot set anything up."""
    here = look_here(site)
    if not here.crsd.build:
        raise UnavailableError("setup needs crsd's Debian package on this node; without it, use `--output DIR`")
    old = here.roster
    if old is None and not wish.whole:
        how = "see docs/tasks/broker.md, or `crsd setup --take-over`" if here.set_up_by_hand else "run it first"
        raise UnavailableError(f"`crsd setup` has not set this node up: {how}")
    if here.set_up_by_hand and not wish.take_over:
        return by_hand.propose_upgrade(site, here, wish.nodes, wish.brokers)
    removed = _name_to_remove(old, here, wish.removed) if old and wish.removed else ""
    if old and old.home not in (here.name, removed) and not wish.take_over:
        lost = f"If {old.home} is lost, run `crsd node remove {old.home}` here"
        return Proposal(problems=[f"{old.home} holds the certificate authority: run this there. {lost}"])

    found = take_census(site, here, _nodes_to_see(site, here, wish))
    for name, facts in list(found.nodes.items()):
        if not facts.crsd.build and name != removed and (why := checks.other_system(facts, here)):
            found.leave_out(name, why)
    roster = _next_roster(found, wish, removed)
    situation = _situation(site, found, roster, wish)
    problems = list(checks.problems(situation, take_over=wish.take_over))
    if removed and old and removed in old.names:
        problems += _guests_problems(site, found, removed)
    if not problems:
        new_peers, problems = _try_out(site, situation)
        situation = replace(situation, new_peers=new_peers)
    leaving = {member.name for member in roster.leaving}
    proof = "your Proxmox VE account" if roster.is_proxmox else f"the token in {places.WEB_TOKEN} on that node"
    return Proposal(
        steps=() if problems else plan(situation),
        roster=roster,
        problems=problems,
        left_out={name: _way_in(name, why, roster) for name, why in found.absent.items() if name not in leaving},
        consoles=[_console_url(situation, name) for name in roster.consoles if name in situation.members],
        login=f"Log in with {proof}.",
        warnings=list(_warnings(site, found, situation, wish)),
        awaited=identities(roster, situation.members),
        examined=list(situation.members) if not removed else (),
        peers={name: uri for name in situation.members if (uri := _a_peer(situation, name))},
    )


def _way_in(name: str, why: str, roster: Roster) -> str:
    later = (
        "Run `crsd setup` again when it is back"
        if name in roster.names
        else f"Add it later with `crsd node add {name}`"
    )
    return f"{why.rstrip('.')}. {later}"


def _a_peer(situation: Situation, name: str) -> str:
    """The URI by which this libvirt node reaches one of the others."""
    uris = situation.nodes[name].config.settings.agent.libvirt.peers | dict(situation.new_peers.get(name, {}))
    return next((uris[other] for other in situation.members if other != name and other in uris), "")


def _console_url(situation: Situation, name: str) -> str:
    config = base_config(situation.nodes[name], situation.template).with_defaults(console_keys(situation.roster))
    web = config.settings.web
    host, port = parse_listen(web.listen) or ("", WEB_PORT)
    if is_loopback(host):
        return f"{'https' if web.cert_file else 'http'}://{web.listen}/"
    return f"https://{situation.roster.member(name).host}:{port}/"


def _name_to_remove(roster: Roster, here: Facts, word: str) -> str:
    known = {name: name for name in (*roster.names, *roster.removed)}
    known |= {member.address: member.name for member in roster.members}
    if not (name := known.get(word) or known.get(word.partition(".")[0])):
        raise InputError(f"'{word}' is not a node of this cluster{suggest_or_list(word, roster.names)}")
    if name == here.name:
        how = "run this on another node" if len(roster.members) > 1 else "run `crsd setup --remove`"
        raise InputError(f"{name} cannot remove itself: {how}")
    return name


def _nodes_to_see(site: Site, here: Facts, wish: Wish) -> list[Member]:
    """This node first, so that it becomes the broker."""
    old = here.roster
    known = [*old.members, *old.leaving] if old else []
    named = named_nodes(site, here, wish.nodes)
    if here.hypervisor == "proxmox":
        listed_now = {member.name: member for member in proxmox.members(site.root)}
        known = [listed_now.get(member.name, member) for member in known]
        if wish.whole and not named:
            named = [member for name, member in listed_now.items() if not old or name not in old.removed]
    elif not known and not named:
        raise InputError(f"name the nodes, this one too: --nodes {here.name},OTHER,...")
    by_address = {member.address: member for member in known}
    named = [by_address.get(member.address, member) for member in named]
    if here.name not in {member.name for member in (*known, *named)}:
        raise InputError(f"lacks this node, {here.name}: setup runs on one of the nodes", place="--nodes")
    # The first mention counts, so a node that is named again can be given a new address.
    return sorted([*named, *known], key=lambda member: member.name != here.name)


def _named(members: Sequence[Member], wish: Wish) -> set[str]:
    """The names of those that the admin has named."""
    words = {*wish.nodes, *(word.partition(".")[0] for word in wish.nodes)}
    return {member.name for member in members if words & {member.name, member.address}}


def _next_roster(found: Census, wish: Wish, removed: str) -> Roster:
    here = found.here
    old = here.roster
    cluster = base_config(here, wish.template or here.config).settings.cluster
    check_names([cluster])
    roster = (old or Roster(cluster=cluster, home=here.name)).moved_to(here.name)
    roster = roster.changed(cluster=cluster, is_proxmox=here.hypervisor == "proxmox")
    if wish.console is not None:
        roster = roster.changed(has_console=wish.console)
    # Only a node that is named comes back from its removal.
    stay_out = set(roster.removed) - _named(found.members, wish)
    roster = roster.joined_by([member for member in found.members if member.name not in stay_out])
    if removed in roster.names:
        roster = roster.left_by(removed)
    # A candidate that already runs has the ledger.
    available = sorted(found.nodes, key=lambda name: LEADER not in found.nodes[name].active)
    roster = roster.staffed(available, wish.brokers, old)
    return roster.changed(broker_port=_free_port(roster, found.nodes))


def _free_port(roster: Roster, nodes: Mapping[str, Facts]) -> int:
    """Another Mosquitto keeps its listeners."""
    taken: set[int] = set()
    for facts in (nodes[broker.name] for broker in roster.brokers if broker.name in nodes):
        taken |= facts.ports - ({roster.broker_port} if BROKER in facts.active else set())
    return next(port for port in itertools.count(roster.broker_port) if port not in taken)


def _situation(site: Site, found: Census, roster: Roster, wish: Wish) -> Situation:
    here = found.here
    # A node that is leaving and has no roster of ours is clean, or someone else's by now.
    nodes = {name: facts for name, facts in found.nodes.items() if name in roster.names or roster.owns(facts.roster)}
    to_upgrade = frozenset(nodes if wish.whole else _named(roster.members, wish)) & set(nodes)
    upgrading = any(is_outdated(nodes[name], here) and nodes[name].active for name in to_upgrade)
    return Situation(
        roster=roster,
        nodes=nodes,
        trusts={folder: site.authority(folder).trust() for folder in authorities(roster)},
        template=wish.template or here.config,
        access=proxmox.Access.read(site.here.run) if here.hypervisor == "proxmox" else None,
        reporting=site.cluster.reporting() if upgrading and here.roster else frozenset(),
        to_upgrade=to_upgrade,
        reason=wish.reason,
    )


def _guests_problems(site: Site, found: Census, node: str) -> list[str]:
    guests: Sequence[str] = ()
    if found.here.hypervisor == "proxmox":
        guests = proxmox.running_guests(site.root, site.here.run, node)
    elif node in found.nodes:
        guests = found.nodes[node].libvirt_guests
    elif node in site.cluster.reporting():
        guests = site.cluster.guests_on(node)
    return [checks.guests_problem(node, guests)] if guests else []


def _try_out(site: Site, situation: Situation) -> tuple[dict[str, dict[str, str]], list[str]]:
    """What only the nodes can tell. Returns the libvirt URIs that each still lacks, and the problems."""
    new_peers: dict[str, dict[str, str]] = {name: {} for name in situation.members}
    jobs = {name: functools.partial(_try_node, site, situation, name, new_peers[name]) for name in new_peers}
    problems = []
    for name, found in at_once(jobs).items():
        problems += [f"{name}: {found}"] if isinstance(found, UnavailableError) else found
    return new_peers, problems


def _try_node(site: Site, situation: Situation, name: str, new_peers: dict[str, str]) -> list[str]:
    machine, facts, roster = site.machines[name], situation.nodes[name], situation.roster
    problems = []
    for package in missing_packages(roster, facts):
        try:
            machine.call("installable", package)
        except UnavailableError as error:
            problems.append(f"{name} cannot install {package}: {error}; run `apt update` there, and check its sources")
    for broker in roster.brokers:
        try:
            machine.call("resolve", broker.address)
        except UnavailableError as error:
            problems.append(f"{name} {error}, which is a broker's: add it to /etc/hosts, or give addresses in --nodes")
    if facts.hypervisor != "libvirt":
        return problems
    settings = base_config(facts, situation.template).settings.agent.libvirt
    for other, there in situation.members.items():
        if other != name and other not in facts.config.settings.agent.libvirt.peers:
            try:
                new_peers[other] = libvirt.find_uri(machine.call, settings, roster.member(other), there)
            except UnavailableError as error:
                problems.append(f"{name} cannot migrate to {other}: {error}")
    return problems


def _warnings(site: Site, found: Census, situation: Situation, wish: Wish) -> Iterator[str]:
    here, roster = found.here, situation.roster
    if wish.template and (own := [name for name, facts in situation.members.items() if not facts.config.is_blank]):
        yield f"--config is for nodes whose crsd.toml sets nothing, so it is not used on {listed(own)}"
    for name, facts in situation.members.items():
        if why := checks.other_system(facts, here):
            yield f"{name} keeps crsd {facts.crsd.version}: {why}"
    for member in roster.leaving:
        if member.name in found.absent:
            yield f"{member.name} does not answer. If it comes back, clean it with `crsd setup --remove` there"
    if here.hypervisor == "proxmox" and (gone := [member.name for member in roster.leaving]):
        yield f"`crsd doctor` misses an agent on {listed(gone)} for as long as Proxmox VE lists it: see `pvecm delnode`"
    if here.set_up_by_hand or (here.roster and here.roster.id != roster.id):
        yield "the authority is new, so people and scripts with certificates of their own need new ones"
    changes_ports = here.roster is None or here.roster.brokers != roster.brokers
    if here.hypervisor == "proxmox" and changes_ports and proxmox.firewall_is_on(site.root):
        ports = [roster.broker_port, *([ETCD_CLIENT_PORT, ETCD_PEER_PORT] if roster.etcd_members else [])]
        brokers = listed([broker.name for broker in roster.brokers])
        console = f", and people {WEB_PORT} on {listed(roster.consoles)}" if roster.consoles else ""
        shown = ", ".join(map(str, ports))
        yield f"Proxmox VE's firewall is on: it must let the nodes reach TCP {shown} on {brokers}{console}"
