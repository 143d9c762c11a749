"""`crsd setup --output`: the same plan, carried out on a folder for each node."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from crsd.certs.access import check_names
from crsd.certs.signing import host_name
from crsd.model.errors import InputError
from crsd.model.words.text import listed
from crsd.setup.nodes.census import check_addresses
from crsd.setup.nodes.folder import Folder
from crsd.setup.nodes.site import Site
from crsd.setup.plan import Situation, plan
from crsd.setup.proposal import Proposal
from crsd.setup.propose import Wish
from crsd.setup.wanted import places
from crsd.setup.wanted.parts import PARTS, authorities
from crsd.setup.wanted.roster import Member, Roster


def _members(words: Sequence[str]) -> list[Member]:
    if not words:
        raise InputError("asks no machine, so it needs --nodes", place="--output")
    check_addresses(words)
    members: dict[str, Member] = {}
    for word in dict.fromkeys(words):
        name = word.partition(".")[0]
        if not isinstance(host_name(word).value, str):
            raise InputError(f"'{word}' is an address, and --output needs each node's host name", place="--nodes")
        if name in members:
            raise InputError(f"'{members[name].address}' and '{word}' are both the node {name}", place="--nodes")
        check_names([name])
        members[name] = Member(name=name, address=word)
    return list(members.values())


def propose_output(folder: Path, wish: Wish) -> tuple[Site, Proposal]:
    """Keys that are already there are kept. A node that is no longer named is revoked."""
    members = _members(wish.nodes)
    if folder.exists() and not folder.is_dir():
        raise InputError("is not a folder", file=folder)
    known = [Folder(path).look() for path in sorted(folder.glob("*")) if Folder(path).path(places.ROSTER).exists()]
    old = next((facts.roster for facts in known if facts.roster and facts.roster.home == facts.name), None)
    names = [member.name for member in members]
    if old and old.home not in names:
        raise InputError(f"lacks {old.home}, whose files hold the authority: use a new folder", place="--nodes")
    home = old.home if old else names[0]
    machines = {name: Folder(folder / name) for name in (*names, *(facts.name for facts in known))}
    nodes = {name: machine.look() for name, machine in machines.items()}
    template = wish.template or nodes[home].config
    check_names([cluster := template.settings.cluster])
    roster = (old or Roster(cluster=cluster, home=home)).changed(cluster=cluster).joined_by(members)
    for name in set(roster.names) - set(names):
        roster = roster.left_by(name)
    roster = roster.staffed(names, wish.brokers, old)
    if wish.console is not None:
        roster = roster.changed(has_console=wish.console)
    site = Site(root=machines[home].root, here=machines[home], machines=dict(machines))
    situation = Situation(
        roster=roster,
        nodes=nodes,
        trusts={path: site.authority(path).trust() for path in authorities(roster)},
        template=template,
        imposes_template=wish.template is not None,
        own_keys={name: {"node": name} for name in names},
        is_running=False,
    )
    gone = sorted(set(old.names if old else ()) - set(names))
    warnings = list(_what_is_left(roster, gone))
    return site, Proposal(steps=plan(situation), roster=roster, warnings=warnings, revokes=bool(gone))


def _what_is_left(roster: Roster, gone: Sequence[str]) -> Iterator[str]:
    for part in PARTS:
        if part.package and (nodes := part.nodes(roster)):
            yield f"beside crsd, install {part.package} on {listed(nodes)}; its own service can stay off"
    yield f"on libvirt, install python3-libvirt. On Proxmox VE, add {places.TOKEN}: see docs/tasks/proxmox.md"
    for name in gone:
        yield f"{name} is revoked. Once the files are in place, run `crsd node remove {name}` on {roster.home}"
