"""Proxmox VE's nodes, how they reach each other, and the role, the user and each node's token."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from crsd.drivers.base import DriverError
from crsd.drivers.proxmox.files import PveFiles
from crsd.drivers.proxmox.privileges import OF_ROLE, ROLE, USER
from crsd.drivers.proxmox.values import Row, flag, rows, text
from crsd.model.errors import UnavailableError
from crsd.setup.wanted.roster import Member

ROOT = "etc/pve"
MADE_BY_SETUP = "made by crsd setup"
_TOKEN_PREFIX = "agent-"
_AS_JSON = ("--output-format", "json")

Run = Callable[..., str]
"""Runs a command on this node, and returns what it printed."""
Command = tuple[str, ...]


def members(root: Path) -> list[Member]:
    """The cluster's nodes. Proxmox keeps each one's address, as their names need not resolve."""
    try:
        found = PveFiles(root / ROOT).members()
    except DriverError as error:
        raise UnavailableError(str(error).partition("? If so")[0]) from None
    if not found.quorate:
        raise UnavailableError("this node has no quorum, so Proxmox VE can store nothing: see `pvecm status`")
    return [Member(name=name, address=found.addresses.get(name) or name) for name in found.nodes]


def ssh_options(root: Path, node: str) -> list[str]:
    """As Proxmox VE's own. Before 8.2 it kept the nodes' keys in the system's file instead."""
    known = root / ROOT / "nodes" / node / "ssh_known_hosts"
    own_file = [f"UserKnownHostsFile={known}", "GlobalKnownHostsFile=none"] if known.exists() else []
    return [f"HostKeyAlias={node}", *own_file]


def firewall_is_on(root: Path) -> bool:
    file = root / ROOT / "firewall/cluster.fw"
    return file.exists() and bool(re.search(rb"(?im)^\s*enable:\s*0*[1-9]", file.read_bytes()))


def _listed(run: Run, *command: str) -> list[Row]:
    try:
        return list(rows(json.loads(run(*command, *_AS_JSON))))
    except ValueError:
        raise UnavailableError(f"`{' '.join(command)}` did not print JSON") from None


def running_guests(root: Path, run: Run, node: str) -> list[str]:
    """None on a node that is down, though its last stats may still say otherwise."""
    if node not in PveFiles(root / ROOT).members().online:
        return []
    guests = _listed(run, "pvesh", "get", "/cluster/resources", "--type", "vm")
    own = [guest for guest in guests if guest.get("node") == node and guest.get("status") != "stopped"]
    return [f"{'ct' if guest.get('type') == 'lxc' else 'vm'}:{guest.get('vmid')}" for guest in own]


def token_id(node: str) -> str:
    return f"{USER}!{_TOKEN_PREFIX}{node}"


def new_token(run: Run, node: str) -> bytes:
    """The content of the node's token file. Proxmox shows the secret only this once."""
    made = run("pveum", "user", "token", "add", USER, _TOKEN_PREFIX + node, "--comment", MADE_BY_SETUP, *_AS_JSON)
    try:
        return f"{token_id(node)}={json.loads(made)['value']}\n".encode()
    except (ValueError, KeyError, TypeError):
        raise UnavailableError("`pveum user token add` did not print a token") from None


def grant(holder: str, verb: str = "modify") -> Command:
    return "pveum", "acl", verb, "/", "--tokens" if "!" in holder else "--users", holder, "--roles", ROLE


@dataclass(frozen=True, slots=True)
class Access:
    """What Proxmox has of crsd's. The methods give the commands that are still to be run."""

    privileges: frozenset[str] | None = None
    """The role's, if there is one."""
    user: Row | None = None
    tokens: frozenset[str] = frozenset()
    unseparated: frozenset[str] = frozenset()
    """The tokens that have all of the user's privileges, with no entry of their own."""
    granted: frozenset[str] = frozenset()
    """Who has the role on the whole tree."""
    holders: frozenset[str] = frozenset()
    """Who has it anywhere."""

    @classmethod
    def read(cls, run: Run) -> "Access":
        role = _first(_listed(run, "pveum", "role", "list"), "roleid", ROLE)
        user = _first(_listed(run, "pveum", "user", "list"), "userid", USER)
        tokens = _listed(run, "pveum", "user", "token", "list", USER) if user else []
        entries = [entry for entry in _listed(run, "pveum", "acl", "list") if entry.get("roleid") == ROLE]
        whole = [entry for entry in entries if entry.get("path") == "/" and flag(entry.get("propagate"))]
        by_id = {f"{USER}!{text(token.get('tokenid'))}": token for token in tokens}
        return cls(
            privileges=frozenset(text(role.get("privs")).split(",")) if role else None,
            user=user,
            tokens=frozenset(by_id),
            unseparated=frozenset(name for name, token in by_id.items() if not flag(token.get("privsep", 1))),
            granted=frozenset(text(entry.get("ugid")) for entry in whole),
            holders=frozenset(text(entry.get("ugid")) for entry in entries),
        )

    def to_prepare(self) -> list[Command]:
        """For the role and the user. A role keeps the privileges that an admin added."""
        commands: list[Command] = []
        if self.privileges is None:
            commands.append(("pveum", "role", "add", ROLE, "--privs", ",".join(OF_ROLE)))
        elif missing := [name for name in OF_ROLE if name not in self.privileges]:
            commands.append(("pveum", "role", "modify", ROLE, "--privs", ",".join(missing), "--append", "1"))
        if self.user is None:
            commands.append(("pveum", "user", "add", USER, "--comment", MADE_BY_SETUP))
        # With privilege separation, a token has only what its user has too.
        return commands if USER in self.granted else [*commands, grant(USER)]

    def problems(self) -> list[str]:
        """A token that was made for looking must not come to migrate guests."""
        return [
            f"the token {token} has all privileges of {USER}, and would get the role {ROLE} with it: "
            f"remove it, or run `pveum user token modify {USER} {token.partition('!')[2]} --privsep 1` "
            "and grant it what it needs"
            for token in sorted(self.unseparated)
            if USER not in self.granted
        ]

    def to_withdraw(self, node: str) -> list[Command]:
        """For a node's token. Its entry goes first, since Proxmox would warn of one without a token."""
        if token_id(node) not in self.tokens:
            return []
        entry = [grant(token_id(node), "delete")] if token_id(node) in self.granted else []
        return [*entry, ("pveum", "user", "token", "remove", USER, _TOKEN_PREFIX + node)]

    def to_undo(self, nodes: Collection[str]) -> list[Command]:
        """For all that setup made. The user and the role stay while anything else uses them."""
        commands = [command for node in nodes for command in self.to_withdraw(node)]
        ours = {USER, *map(token_id, nodes)}
        if ((self.tokens & self.holders) | self.unseparated) - ours:
            return commands
        if USER in self.granted:
            commands.append(grant(USER, "delete"))
        if self.user and self.user.get("comment") == MADE_BY_SETUP and self.tokens <= ours:
            commands.append(("pveum", "user", "delete", USER))
        if self.privileges is not None and self.holders <= ours:
            commands.append(("pveum", "role", "delete", ROLE))
        return commands


def _first(listed: Sequence[Row], key: str, value: str) -> Row | None:
    return next((row for row in listed if row.get(key) == value), None)
