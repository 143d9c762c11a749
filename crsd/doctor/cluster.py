"""The cluster as a whole: the election, missing agents, and versions or settings that differ."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Literal

from crsd.client.api import Client, call
from crsd.client.results import StatusResult
from crsd.doctor.broker import NO_LEADER_FIX
from crsd.model.errors import InputError, UnavailableError
from crsd.model.hypervisor import Finding
from crsd.model.words.text import count, show_guest
from crsd.protocol.operator import Member
from crsd.settings.digest import LEFT_OUT_IF_UNSET, shared_settings
from crsd.settings.schema import Settings
from crsd.transport.etcd import Etcd
from crsd.version import VERSION

NAMES_SHOWN = 8
_VITAL = ("leader.election", "leader.lease")
"""The election is safe only if all agree on these."""
_CHECK_OF_MATTER = {
    "rule_broken": "rules",
    "guest_parked": "guests",
    "outcome_unknown": "guests",
    "roll_failed": "drains",
    "drain_stuck": "drains",
    "long_drain": "drains",
    "long_pause": "orders",
    "undelivered": "notify",
}
"""The matters that are faults, and that no other finding covers."""


def _listed(names: Collection[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(sorted(names)[:NAMES_SHOWN]) + more


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """The names that have each value, the commonest value first."""
    groups = defaultdict[str, list[str]](list)
    for name, value in pairs:
        groups[value].append(name)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def check(settings: Settings, expected_nodes: Collection[str]) -> Iterator[Finding]:
    """Ask the leader, and judge its answer."""
    try:
        status = call(settings, Client.status)
    except UnavailableError as error:
        yield Finding("leader", "error", str(error).partition(". Nothing was changed")[0], NO_LEADER_FIX)
        return
    yield from judge(status, settings, expected_nodes)


def judge(status: StatusResult, settings: Settings, expected_nodes: Collection[str]) -> Iterator[Finding]:
    """What a leader's status shows to be amiss, also against this machine's own release and configuration."""
    yield Finding("leader", "ok", f"{status.leader} leads in mode {status.mode}, epoch {status.epoch}")
    yield from status.errors
    for guest in status.stranded:
        detail = f"{show_guest(guest.sid, guest.name)} on {' and '.join(guest.nodes)}: {guest.problem}"
        yield Finding("guests", "error", detail, "\n".join(guest.commands))
    for matter in status.matters:
        if check := _CHECK_OF_MATTER.get(matter.kind):
            yield Finding(check, "warning", matter.detail, matter.fix)
    yield from _candidates(status)
    yield from _agents(status.agents, expected_nodes)
    # What a silent member sent last may be long out of date.
    members = {member.name: member for member in (*status.agents, *status.candidates) if member.live}
    yield _versions({name: member.version for name, member in members.items()} | {"this command": VERSION})
    digests = {name: member.settings for name, member in members.items()}
    yield from _settings(digests | {"this file": shared_settings(settings)})


def _candidates(status: StatusResult) -> Iterator[Finding]:
    live = [candidate for candidate in status.candidates if candidate.live]
    if len(live) == 1 and len(status.agents) > 1:
        detail = f"only {live[0].name} runs, so nothing is balanced while it is down"
        yield Finding("candidates", "warning", detail, "systemctl enable --now crsd-leader  # on another node")
    else:
        yield Finding("candidates", "ok", _listed([candidate.name for candidate in live]))
    if silent := [candidate.name for candidate in status.candidates if not candidate.live]:
        yield Finding("candidates", "warning", f"silent: {_listed(silent)}", "systemctl status crsd-leader  # there")
    for candidate in live:
        if candidate.trouble:
            detail = f"{candidate.name} cannot store the ledger: {candidate.trouble}"
            yield Finding("candidates", "error", detail, "crsd doctor  # there")


def _agents(agents: Collection[Member], expected_nodes: Collection[str]) -> Iterator[Finding]:
    if live := [agent.name for agent in agents if agent.live]:
        yield Finding("agents", "ok", f"fresh stats from {count(len(live), 'node')}: {_listed(live)}")
    missing = set(expected_nodes) - {agent.name for agent in agents}
    if missing or not agents:
        detail = f"no agent reports from {_listed(missing) or 'any node'}"
        yield Finding("agents", "error", detail, "systemctl enable --now crsd-agent && crsd doctor  # there")
    ill = [agent for agent in agents if agent.trouble or not agent.live]
    for agent in ill[:NAMES_SHOWN]:
        level: Literal["warning", "error"] = "warning" if agent.live else "error"
        yield Finding("agents", level, f"{agent.name}: {agent.trouble or 'silent'}", "crsd doctor  # there")
    if rest := ill[NAMES_SHOWN:]:
        level = "warning" if all(agent.live for agent in rest) else "error"
        yield Finding(
            "agents", level, f"also silent or failing: {_listed([agent.name for agent in rest])}", "crsd status"
        )


def _versions(versions: Mapping[str, str]) -> Finding:
    groups = _grouped(versions.items())
    if len(groups) == 1:
        return Finding("versions", "ok", f"all run crsd {VERSION}")
    detail = "; ".join(f"{version or 'unknown'} on {_listed(names)}" for version, names in groups.items())
    return Finding("versions", "warning", detail, "finish the upgrade; releases work together meanwhile")


def _settings(digests: Mapping[str, Mapping[str, str]]) -> Iterator[Finding]:
    # Keys that split the cluster in the same way make one finding. A key that a release lacks is no difference.
    splits = defaultdict[str, list[str]](list)
    for key in sorted({key for own in digests.values() for key in own}):
        telling = (name for name, own in digests.items() if key in own or (own and key in LEFT_OUT_IF_UNSET))
        groups = _grouped((name, digests[name].get(key, "")) for name in telling)
        if len(groups) > 1:
            splits["; another on ".join(map(_listed, groups.values()))].append(key)
    if not splits:
        yield Finding("settings", "ok", "the same everywhere")
    for split, keys in splits.items():
        vital = any(key in _VITAL for key in keys)
        action = "try-restart" if vital else "try-reload-or-restart"
        fix = f"copy one crsd.toml to every node, then on each: systemctl {action} crsd-agent crsd-leader"
        yield Finding("settings", "error" if vital else "warning", f"{', '.join(keys)}: one value on {split}", fix)


def check_etcd(settings: Settings) -> Iterator[Finding]:
    """Read the leader's key through each member in turn."""
    endpoints = settings.leader.etcd.endpoints
    failures = []
    try:
        for url in endpoints:
            try:
                asyncio.run(_read_key(settings, url))
            except UnavailableError as error:
                failures.append(str(error))
    except InputError as error:
        yield Finding("etcd", "error", str(error), "correct [leader.etcd]")
        return
    if failures:
        fix = "check leader.etcd.endpoints, and `systemctl status etcd` on each member"
        yield Finding("etcd", "error" if len(failures) == len(endpoints) else "warning", "; ".join(failures), fix)
    else:
        yield Finding("etcd", "ok", f"a quorum answers through {count(len(endpoints), 'member')}")


async def _read_key(settings: Settings, url: str) -> None:
    one = settings.leader.model_copy(update={"etcd": settings.leader.etcd.model_copy(update={"endpoints": (url,)})})
    etcd = Etcd(settings.model_copy(update={"leader": one}))
    try:
        await etcd.holder()
    finally:
        await etcd.close()
