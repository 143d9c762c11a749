"""The steps from what the nodes have to what they should have. Touches no machine."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from crsd.certs.trust import Trust
from crsd.settings.schema import LEADER_PREFIX
from crsd.setup import steps
from crsd.setup.nodes import libvirt, proxmox
from crsd.setup.nodes.facts import Facts
from crsd.setup.nodes.running import identities
from crsd.setup.steps import Step
from crsd.setup.wanted import places
from crsd.setup.wanted.config import ELECTION, PEERS, ConfigFile, Keys, connection_keys, console_keys, without_setup
from crsd.setup.wanted.parts import (
    AGENT,
    LEADER,
    PARTS,
    UNITS,
    WEB,
    File,
    Identity,
    authorities,
    identities_of,
    parts_of,
)
from crsd.setup.wanted.roster import Roster


@dataclass(frozen=True, slots=True, kw_only=True)
class Situation:
    """All that a plan follows from."""

    roster: Roster
    """As it should be."""
    nodes: Mapping[str, Facts]
    """Those that can be worked on: this one, other members, and nodes that are leaving."""
    trusts: Mapping[str, Trust | None]
    template: ConfigFile
    """For the nodes whose own configuration sets nothing."""
    imposes_template: bool = False
    """Whether it is for the other nodes too."""
    own_keys: Mapping[str, Keys] = field(default_factory=dict)
    """Settings for one node alone."""
    new_peers: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each libvirt node, the URIs that it still lacks."""
    access: proxmox.Access | None = None
    reporting: frozenset[str] = frozenset()
    to_upgrade: frozenset[str] = frozenset()
    """The nodes that should have this node's release, whichever they have now."""
    is_running: bool = True
    """False if there are only files, and no broker or leader to tell."""
    reason: str = ""

    @property
    def home(self) -> Facts:
        return self.nodes[self.roster.home]

    @property
    def members(self) -> dict[str, Facts]:
        return {name: self.nodes[name] for name in self.roster.names if name in self.nodes}


def base_config(facts: Facts, template: ConfigFile) -> ConfigFile:
    return template.with_keys({"node": None}) if facts.config.is_blank and not template.is_blank else facts.config


def is_outdated(facts: Facts, here: Facts) -> bool:
    return bool(facts.crsd.build) and facts.crsd != here.crsd and facts.system == here.system


def ailing(here: Facts, nodes: Mapping[str, Facts]) -> list[str]:
    """The nodes with this release on which an enabled service does not run."""
    return [name for name, facts in nodes.items() if facts.crsd == here.crsd and facts.enabled - facts.active]


def missing_packages(roster: Roster, facts: Facts) -> list[str]:
    """Debian's."""
    wanted = [part.package for part in parts_of(roster, facts.name) if part.package]
    wanted += [libvirt.BINDINGS] if facts.hypervisor == "libvirt" else []
    return [package for package in wanted if not facts.has_whole(package)]


def elects_otherwise(roster: Roster, config: ConfigFile) -> bool:
    keys = connection_keys(roster)
    return bool(config.differing({key: keys[key] for key in ELECTION}))


def upgrades(here: Facts, nodes: Mapping[str, Facts], reporting: frozenset[str]) -> Iterator[Step]:
    for name, facts in nodes.items():
        if is_outdated(facts, here):
            awaited = reporting & {name, LEADER_PREFIX + name}
            yield steps.upgrade(name, facts.crsd.version, here.crsd.version, facts.active, awaited)


def undo(facts: Facts, *, keeps_crsd: bool = False) -> Iterator[Step]:
    """Takes all of setup's off a node. Its roster goes last, since that shows the node to be ours."""
    name = facts.name
    yield from (steps.stop(name, unit) for unit in reversed(UNITS) if unit in facts.enabled | facts.active)
    for part in PARTS:
        if any(map(facts.files.has, part.paths)):
            yield steps.drop(name, part)
    if facts.roster and (own := without_setup(facts.config, facts.roster)) != facts.config:
        yield steps.write_config(name, own, "take setup's keys out of crsd.toml", ())
    for package in facts.own_packages:
        if package != "crsd" or not keeps_crsd:
            yield steps.purge(name, package)
    yield steps.drop_records(name)


def plan(situation: Situation) -> list[Step]:
    """In an order in which a running cluster goes on working."""
    return list(_Planner(situation).steps())


class _Planner:
    def __init__(self, situation: Situation) -> None:
        self._situation = situation
        self._roster = situation.roster
        self._trusts = dict(situation.trusts)
        self._to_start = {name: set(facts.stale) for name, facts in situation.members.items()}
        self._stopped = set[str]()
        """The nodes whose candidate this plan stops."""

    def steps(self) -> Iterator[Step]:
        situation = self._situation
        members = situation.members
        yield from self._at_home()
        # From its first change on, a node has the roster, which tells it from one that was set up by hand.
        for name, facts in members.items():
            if name != self._roster.home and not self._has_roster(facts):
                yield steps.record(name, self._roster)
        for facts in members.values():
            yield from self._packages(facts)
        to_upgrade = {name: facts for name, facts in members.items() if name in situation.to_upgrade}
        # A release that does not run where it is must not spread, so such nodes are mended first.
        waiting = {
            name: facts for name, facts in to_upgrade.items() if facts.roster and ailing(situation.home, members)
        }
        first = {name: facts for name, facts in to_upgrade.items() if name not in waiting}
        yield from upgrades(situation.home, first, situation.reporting)
        for member in self._roster.leaving:
            if member.name in situation.nodes:
                yield from undo(situation.nodes[member.name])
        yield from self._stop_rivals()
        if situation.access:
            yield from (steps.pveum(self._roster.home, command) for command in situation.access.to_prepare())
        for facts in members.values():
            yield from self._drop_parts(facts)
            yield from self._config(facts)
            yield from self._files(facts)
            yield from self._token(facts)
        yield from self._starts()
        yield from upgrades(situation.home, waiting, situation.reporting)
        if situation.is_running:
            yield from self._farewells()

    def _has_roster(self, facts: Facts) -> bool:
        return facts.files.contents.get(places.ROSTER) == self._roster.text_for(facts.name)

    def _at_home(self) -> Iterator[Step]:
        home = self._situation.home
        folders = {f"{places.AUTHORITIES}/{path.partition('/')[0]}" for path in home.files.names_in(places.AUTHORITIES)}
        # An authority is this set-up's only if the roster that names it was written first.
        in_use = set(authorities(self._roster)) if home.roster and home.roster.id == self._roster.id else set()
        if former := sorted(folders - in_use):
            yield steps.delete(home.name, "a former authority", former)
        if not self._has_roster(home):
            yield steps.record(home.name, self._roster)
        for folder in authorities(self._roster):
            if folder not in in_use or self._trusts[folder] is None:
                self._trusts[folder] = None
                yield steps.make_authority(home.name, folder)
        if trust := self._trusts[places.AUTHORITY]:
            gone = {name for member in self._roster.leaving for name in identities_of(member.name)}
            if names := sorted(gone.intersection(trust.valid.values())):
                # No broker has the list that this will make.
                self._trusts[places.AUTHORITY] = replace(trust, revocations=b"")
                yield steps.revoke(home.name, names)

    def _packages(self, facts: Facts) -> Iterator[Step]:
        yield from (steps.install(facts.name, package) for package in missing_packages(self._roster, facts))
        if not facts.crsd.build:
            yield steps.install_crsd(facts.name, self._situation.home.crsd.version)

    def _stop_rivals(self) -> Iterator[Step]:
        for name, facts in self._situation.members.items():
            if LEADER in facts.enabled | facts.active and elects_otherwise(self._roster, facts.config):
                self._stopped.add(name)
                yield steps.stop(name, LEADER, ", since all candidates must change their election together")

    def _drop_parts(self, facts: Facts) -> Iterator[Step]:
        name = facts.name
        for part in PARTS:
            if name in part.nodes(self._roster):
                continue
            if part.unit in facts.enabled | facts.active and not (part.unit == LEADER and name in self._stopped):
                yield steps.stop(name, part.unit)
            if any(map(facts.files.has, part.paths)):
                yield steps.drop(name, part)
        if name != self._roster.home and facts.files.has(places.AUTHORITIES):
            yield steps.delete(name, "a former authority", [places.AUTHORITIES])

    def _config(self, facts: Facts) -> Iterator[Step]:
        situation = self._situation
        base = situation.template if situation.imposes_template else base_config(facts, situation.template)
        shared = {**connection_keys(self._roster), **situation.own_keys.get(facts.name, {})}
        if base.settings.cluster != self._roster.cluster:
            shared["cluster"] = self._roster.cluster
        peers = base.settings.agent.libvirt.peers | dict(situation.new_peers.get(facts.name, {}))
        peers = {name: uri for name, uri in peers.items() if name not in (*self._roster.removed, facts.name)}
        wanted = base.with_keys(shared | {PEERS: peers or None})
        console = console_keys(self._roster)
        wanted = wanted.with_defaults(console) if self._roster.has_console else wanted.without_defaults(console)
        if wanted.text == facts.config.text:
            return
        old, new = facts.config.settings, wanted.settings
        units = {AGENT, LEADER, WEB} if facts.config.differing(shared) else {AGENT} if old.agent != new.agent else set()
        units |= {WEB} if old.web != new.web else set()
        self._to_start[facts.name] |= units
        text = "set the connections in crsd.toml"
        if base != facts.config:
            text = "write crsd.toml, with the cluster's settings"
        yield steps.write_config(facts.name, wanted, text, units)

    def _files(self, facts: Facts) -> Iterator[Step]:
        files: dict[str, File] = {}
        keys: dict[str, Identity] = {}
        tokens: list[str] = []
        readers = defaultdict[str, set[str]](set)
        for part in parts_of(self._roster, facts.name):
            needs = part.needs(self._roster, self._roster.member(facts.name))
            files |= {file.path: file for file in needs.files}
            keys |= {identity.key: identity for identity in needs.identities}
            tokens += needs.tokens
            for path in (*(file.path for file in needs.files), *(own.key for own in needs.identities), *needs.tokens):
                readers[path].update(filter(None, [part.unit]))

        if wrong := [file for file in files.values() if not self._is_right(file, facts)]:
            units = {unit for file in wrong for unit in readers[file.path]}
            self._to_start[facts.name] |= units
            yield steps.write_files(facts.name, wrong, units)
        for path, identity in keys.items():
            if (why := self._objection(identity, facts)) is not None:
                self._to_start[facts.name] |= readers[path]
                yield steps.certify(facts.name, identity, why, readers[path])
        for path in tokens:
            if not facts.files.has(path):
                self._to_start[facts.name] |= readers[path]
                yield steps.make_secret(facts.name, path, readers[path])

    def _is_right(self, file: File, facts: Facts) -> bool:
        trust = self._trusts[file.authority]
        return trust is not None and facts.files.contents.get(file.path) == file.content(trust)

    def _objection(self, identity: Identity, facts: Facts) -> str | None:
        """None for a good certificate, and empty for a missing one."""
        contents = facts.files.contents
        if identity.certificate not in contents:
            return ""
        if (trust := self._trusts[identity.authority]) is None:
            return "the authority is new"
        held = contents[identity.certificate], contents.get(identity.key, b"")
        return trust.objection(*held, identity.name, identity.hosts, self._situation.home.clock_s) or None

    def _token(self, facts: Facts) -> Iterator[Step]:
        if (access := self._situation.access) is None:
            return
        token = proxmox.token_id(facts.name)
        is_held = token in access.tokens and facts.files.contents.get(places.TOKEN) == token.encode()
        if not is_held:
            self._to_start[facts.name].add(AGENT)
            yield steps.make_token(facts.name, access.to_withdraw(facts.name))
        if not is_held or token not in access.granted:
            yield steps.pveum(facts.name, proxmox.grant(token))

    def _starts(self) -> Iterator[Step]:
        for part in PARTS:
            for name, facts in self._situation.members.items():
                if not part.unit or name not in part.nodes(self._roster):
                    continue
                runs = part.unit in facts.active and not (part.unit == LEADER and name in self._stopped)
                if not runs or part.unit not in facts.enabled or part.unit in self._to_start[name]:
                    yield steps.start(name, part.unit, again=runs)

    def _farewells(self) -> Iterator[Step]:
        situation, roster = self._situation, self._roster
        brokers = [broker for broker in roster.brokers if broker.name in situation.nodes]
        for member in roster.leaving:
            if situation.access:
                yield from (steps.pveum(roster.home, command) for command in situation.access.to_withdraw(member.name))
            yield from (steps.clear_retained(roster, broker, member.name) for broker in brokers)
            yield steps.forget(roster.home, member.name, situation.reason, identities(roster, situation.members))
        # A broker that is down still has what it retained, so the removal stays on record for the next run.
        if roster.leaving and len(brokers) == len(roster.brokers):
            yield replace(steps.record(roster.home, roster.changed(leaving=())), text="record the removal as done")
