"""The checks of `crsd doctor`."""

import contextlib
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from crsd.drivers.base import DriverError
from crsd.drivers.proxmox.access import CONFIG_DIRECTORY, TOKEN_NAME, ApiToken, token_path
from crsd.drivers.proxmox.api import Api, ApiError, TlsError
from crsd.drivers.proxmox.files import PveFiles
from crsd.drivers.proxmox.migration.precheck import NO_QUORUM
from crsd.drivers.proxmox.migration.stranded import stranded_among
from crsd.drivers.proxmox.privileges import (
    FOR_POOLS,
    OF_ROLE,
    ROLE,
    USER,
    grant_commands,
    missing_privileges,
    names_pools,
)
from crsd.drivers.proxmox.stats.readings import StatsReader
from crsd.drivers.proxmox.stats.run_state import RunStatus, read_locks
from crsd.drivers.proxmox.values import number, table, text
from crsd.model.errors import InputError
from crsd.model.hypervisor import Finding
from crsd.model.words.text import count
from crsd.settings.schema import Settings

_TOKEN = "agent"
_OLDEST, _NEWEST = 8, 9


def diagnose(api: Api, files: PveFiles, settings: Settings) -> list[Finding]:
    """What is right and wrong with this node's access to Proxmox. Only reads."""
    findings = [*_files(files, settings), *_api(api, settings)]
    broken = any(finding.level == "error" for finding in findings)
    return findings if broken else [*findings, *_stranded(api, files, settings.node)]


def _stranded(api: Api, files: PveFiles, node: str) -> Iterator[Finding]:
    try:
        members = files.members()
        ha = files.ha(members.nodes)
        sids = [sid for sid, listing in files.listings().items() if listing.node == node and not ha.is_moving(sid)]
        lines = files.stats([], sids)
        locks = read_locks(api, node)
        states = {sid: RunStatus(lines.get(sid, {}).get("status", ""), locks.get(sid, "")) for sid in sids}
        for sid, found in stranded_among(api, node, states, members.online).items():
            yield Finding(
                "Proxmox guests",
                "error",
                f"after a failed migration of {sid}, {found.problem}",
                "\n".join(found.commands),
            )
    except DriverError as error:
        yield Finding(
            "Proxmox guests", "warning", f"cannot look for stranded guests: {error}", "systemctl restart pveproxy"
        )


def _files(files: PveFiles, settings: Settings) -> Iterator[Finding]:
    try:
        members = files.members()
        listings = files.listings()
        ha = files.ha(members.nodes)
        balancer = files.other_balancer()
    except DriverError as error:
        denied = "www-data" in str(error)
        fix = "run this as root, or as a user in the group www-data" if denied else "systemctl restart pve-cluster"
        yield Finding("Proxmox files", "error", str(error), fix)
        return
    if members.own != settings.node:
        detail = f"Proxmox calls this node {members.own}, but crsd calls it {settings.node}"
        yield Finding("Proxmox files", "error", detail, f'set node = "{members.own}" in the configuration')
        return
    sizes = f"{count(len(members.nodes), 'node')} and {count(len(listings), 'guest')}"
    yield Finding("Proxmox files", "ok", f"{files.root} lists {sizes}")
    try:
        StatsReader(files, settings.node, settings.agent.proxmox.stale_after).read([])
        yield Finding("Proxmox statistics", "ok", "this node's stats are fresh")
    except DriverError as error:
        yield Finding("Proxmox statistics", "error", str(error), "pvesm status\nsystemctl restart pvestatd")
    if not members.quorate:
        yield Finding("Proxmox quorum", "error", f"{NO_QUORUM}, so nothing moves", "pvecm status")
    for name, why in ha.config.dropped.items():
        detail = f"HA ignores its rule {name}, and so does crsd: {why}"
        yield Finding("Proxmox HA", "warning", detail, "change or remove the rule in Datacenter > HA > Affinity Rules")
    if notice := ha.status.notice():
        yield Finding("Proxmox HA", "warning", notice, "when your work is done: ha-manager crm-command arm-ha")
    if balancer:
        detail, _, fix = balancer.partition(": ")
        yield Finding("Proxmox balancer", "warning", detail, fix)


def _api(api: Api, settings: Settings) -> Iterator[Finding]:
    path = token_path(settings)
    try:
        token = ApiToken.read(path)
    except InputError as error:
        # An error without a file is about a name that may be the secret itself.
        fix = _new_token(path if error.file else CONFIG_DIRECTORY / TOKEN_NAME)
        hidden = os.access(path, os.F_OK) and not os.access(path, os.R_OK)
        yield Finding("Proxmox token", "error", str(error), "run this as root" if hidden else fix)
        return
    with contextlib.suppress(OSError):
        if path.stat().st_mode & 0o004:
            yield Finding("Proxmox token", "warning", f"anyone may read {path}", f"chmod o-r {shlex.quote(str(path))}")
    try:
        api.open()
        version = check_version(api)
        missing = missing_privileges(api, OF_ROLE)
    except (InputError, TlsError) as error:
        fix = "systemctl restart pveproxy\nor set agent.proxmox.url to a name in the certificate, and ca_file to its CA"
        yield Finding("Proxmox TLS", "error", str(error), fix)
        return
    except ApiError as error:
        if error.status == 401:
            yield Finding("Proxmox token", "error", str(error), _renew_token(token.id, path))
        else:
            yield Finding("Proxmox API", "error", str(error), "check agent.proxmox.url\nsystemctl restart pveproxy")
        return
    yield Finding("Proxmox TLS", "ok", f"the certificate of {api.url} is verified")
    yield version
    if missing:
        lacks = "; ".join(f"without {privilege}, crsd cannot see {OF_ROLE[privilege]}" for privilege in missing)
        fix = f"{_role()}\n{grant_commands(token.id, ROLE)}"
        can_work = set(missing) <= FOR_POOLS.keys() and not names_pools(settings)
        detail = f"{token.id} lacks {', '.join(missing)} on /: {lacks}"
        yield Finding("Proxmox privileges", "warning" if can_work else "error", detail, fix)
    else:
        yield Finding("Proxmox privileges", "ok", f"{token.id} holds {', '.join(OF_ROLE)}")


def check_version(api: Api) -> Finding:
    """Whether crsd knows this release of Proxmox VE."""
    version = text(table(api.get("/version")).get("version"))
    major = number(version.partition(".")[0]) or 0
    if _OLDEST <= major <= _NEWEST:
        return Finding("Proxmox version", "ok", f"Proxmox VE {version}")
    detail = f"crsd knows Proxmox VE {_OLDEST} and {_NEWEST}, and this is {version or 'unknown'}"
    if major > _NEWEST:
        return Finding("Proxmox version", "warning", detail, 'keep balancer.mode = "advise", or upgrade crsd')
    return Finding("Proxmox version", "error", detail, "upgrade Proxmox VE")


def _role() -> str:
    role = f"{ROLE} --privs {','.join(OF_ROLE)}"
    return f"pveum role add {role} || pveum role modify {role}"


def _store(token_id: str, path: Path) -> str:
    file = shlex.quote(str(path))
    return (
        f"(umask 077; editor {file})  # one line: {token_id}=SECRET, the same on every node\n"
        "systemctl try-restart crsd-agent"
    )


def _new_token(path: Path) -> str:
    token_id = f"{USER}!{_TOKEN}"
    create = f"pveum user add {USER}\npveum user token add {USER} {_TOKEN}"
    return "\n".join((_role(), create, grant_commands(token_id, ROLE), _store(token_id, path)))


def _renew_token(token_id: str, path: Path) -> str:
    user, _, name = map(shlex.quote, token_id.rpartition("!"))
    renew = f"pveum user token list {user}\npveum user token add {user} {name}  # if it is gone; then grant it again"
    return f"{renew}\n{_store(token_id, path)}"
