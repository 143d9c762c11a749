"""What must hold before anything is changed. Each problem is a sentence with its way out."""

from collections.abc import Collection, Iterator, Mapping

from crsd.certs.access import check_names
from crsd.model.errors import InputError
from crsd.model.words.text import count, listed
from crsd.model.words.units import GIB, show_duration, show_size
from crsd.setup.nodes import libvirt
from crsd.setup.nodes.facts import Facts
from crsd.setup.plan import Situation, elects_otherwise, is_outdated
from crsd.setup.wanted.parts import ETCD, ETCD_CLIENT_PORT, ETCD_PEER_PORT, WEB, WEB_PORT, parts_of
from crsd.setup.wanted.roster import Roster

MAX_SKEW_S = 1800
"""Well within the time by which certificates are backdated."""
ROOM_TO_INSTALL = GIB


def unfit(facts: Facts) -> str:
    """Why setup cannot work on this machine at all."""
    if not facts.is_root:
        return "setup must run as root"
    return "" if facts.has_systemd else "systemd does not run there"


def other_system(facts: Facts, here: Facts) -> str:
    """Why this node's package cannot be sent there, if it needs one."""
    same_release = facts.crsd.version.partition("~")[0] == here.crsd.version.partition("~")[0]
    if facts.system == here.system or same_release:
        return ""
    return f"it runs {facts.system}, and this package is for {here.system}: build one for it, and install that there"


def package_problems(here: Facts, nodes: Mapping[str, Facts]) -> Iterator[str]:
    for name, facts in nodes.items():
        if is_outdated(facts, here) and facts.crsd.is_newer:
            yield f"{name} has crsd {facts.crsd.version}, later than {here.crsd.version} here: install that here first"
        elif (is_outdated(facts, here) or not facts.crsd.build) and facts.free_bytes < ROOM_TO_INSTALL:
            yield f"{name} has {show_size(facts.free_bytes)} free, and installing takes {show_size(ROOM_TO_INSTALL)}"


def guests_problem(node: str, guests: Collection[str]) -> str:
    return f"{node} still runs {count(len(guests), 'guest')} ({listed(guests)}): run `crsd drain {node} --wait` first"


def problems(situation: Situation, *, take_over: bool) -> Iterator[str]:
    here, roster = situation.home, situation.roster
    members = situation.members
    for name, facts in members.items():
        for problem in (*_of_node(facts, here), *_of_ports(facts, roster), *_of_services(facts, roster)):
            yield f"{name}: {problem}"
        if not take_over and facts.set_up_by_hand:
            yield f"{name} has a crsd that was set up by hand: --take-over replaces its connections and certificates"
        elif not take_over and facts.roster and not roster.owns(facts.roster):
            yield (
                f"{name} was set up from {facts.roster.home}: run `crsd node add {here.name}` there, "
                f"or take {name} from it with --take-over"
            )
    to_install = {
        name: facts for name, facts in members.items() if name in situation.to_upgrade or not facts.crsd.build
    }
    yield from package_problems(here, to_install)
    yield from libvirt.clones(members)
    yield from situation.access.problems() if situation.access else ()
    # A candidate that came back with the old election could lead beside the new one.
    if elects_otherwise(roster, here.config) or not any(broker.name in members for broker in roster.brokers):
        for name in roster.candidates:
            if name not in members:
                yield f"the candidate {name} is needed for this: bring it back, or run `crsd node remove {name}`"


def _of_node(facts: Facts, here: Facts) -> Iterator[str]:
    try:
        check_names([facts.name])
    except InputError as error:
        yield f"{error}; set `node` in its crsd.toml"
    if facts.hypervisor is None:
        yield "has neither Proxmox VE nor a libvirtd that answers `virsh -c qemu:///system capabilities`"
    elif here.hypervisor and facts.hypervisor != here.hypervisor:
        yield f"runs {facts.hypervisor}, and this node runs {here.hypervisor}"
    if (skew_s := abs(facts.clock_s - here.clock_s)) > MAX_SKEW_S:
        yield f"its clock is {show_duration(skew_s)} from this node's, so certificates would fail: set it"


def _of_ports(facts: Facts, roster: Roster) -> Iterator[str]:
    """The broker takes whichever port is free."""
    new_units = {part.unit for part in parts_of(roster, facts.name)} - facts.active
    if ETCD in new_units and (taken := facts.ports & {ETCD_CLIENT_PORT, ETCD_PEER_PORT}):
        yield f"something listens on port {min(taken)}, which etcd needs"
    if WEB in new_units and WEB_PORT in facts.ports and "listen" not in facts.config.settings.web.model_fields_set:
        yield f"something listens on port {WEB_PORT}: set web.listen in its crsd.toml, or give --no-web"


def _of_services(facts: Facts, roster: Roster) -> Iterator[str]:
    """Such as a Mosquitto that was built from source, or the settings of one that was removed but not purged."""
    for part in parts_of(roster, facts.name):
        if part.package_unit in facts.other_units and part.package not in (*facts.packages, *facts.own_packages):
            yield (
                f"its {part.package_unit} would be restarted by installing Debian's {part.package}: "
                "install that package yourself, and setup leaves both alone"
            )
