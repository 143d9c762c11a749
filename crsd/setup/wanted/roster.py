"""The record of a cluster that setup made: its nodes, and which of them do what. Every node has a copy."""

import secrets
from collections.abc import Collection, Sequence
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from crsd.files.validation import Format
from crsd.model.errors import InputError

CANDIDATES = 3
FIRST_BROKER_PORT = 8883

Hypervisor = Literal["proxmox", "libvirt"]


def _new_id() -> str:
    return secrets.token_hex(8)


class Member(BaseModel):
    """A node, and the name or address by which the others reach it."""

    model_config = ConfigDict(frozen=True)

    name: str
    address: str

    @property
    def host(self) -> str:
        """The address as a URL holds it."""
        return f"[{self.address}]" if ":" in self.address else self.address


class Roster(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: Format = 1
    id: str = Field(default_factory=_new_id)
    """Tells this set-up from another on the same machines."""
    former_ids: tuple[str, ...] = ()
    """The set-ups that this one took over."""
    cluster: str
    home: str
    """The node that holds the authority."""
    is_proxmox: bool = False
    """Proxmox VE gives the console a certificate and its logins."""
    has_console: bool = True
    members: tuple[Member, ...] = ()
    candidates: tuple[str, ...] = ()
    wanted_brokers: int = 1
    broker_port: int = FIRST_BROKER_PORT
    etcd_id: str = ""
    """Changes with etcd's members. etcd holds only the leader's lease, so new members start anew."""
    removed: tuple[str, ...] = ()
    """Only `crsd node add` brings these back."""
    leaving: tuple[Member, ...] = ()
    """Those whose removal is not finished. Only the home node's copy has them."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(member.name for member in self.members)

    @property
    def brokers(self) -> tuple[Member, ...]:
        """Two members of etcd would fail more often than one broker, so it takes three or one."""
        number = self.wanted_brokers if len(self.candidates) >= self.wanted_brokers else 1
        return tuple(self.member(name) for name in self.candidates[:number])

    @property
    def etcd_members(self) -> tuple[Member, ...]:
        return self.brokers if len(self.brokers) > 1 else ()

    @property
    def consoles(self) -> tuple[str, ...]:
        return self.candidates if self.has_console else ()

    def member(self, name: str) -> Member:
        return next(member for member in self.members if member.name == name)

    def owns(self, other: "Roster | None") -> bool:
        """Whether a node with that roster belongs to this set-up."""
        return other is not None and other.id in (self.id, *self.former_ids)

    def text_for(self, node: str) -> bytes:
        copy = self if node == self.home else self.changed(leaving=())
        return copy.model_dump_json(indent=2).encode() + b"\n"

    def changed(self, **fields: object) -> Self:
        return self.model_copy(update=fields)

    def joined_by(self, members: Sequence[Member]) -> Self:
        """With these nodes, at these addresses."""
        by_name = {member.name: member for member in (*self.members, *members)}
        return self.changed(
            members=tuple(by_name.values()),
            removed=tuple(name for name in self.removed if name not in by_name),
            leaving=tuple(member for member in self.leaving if member.name not in by_name),
        )

    def left_by(self, name: str) -> Self:
        return self.changed(
            members=tuple(member for member in self.members if member.name != name),
            candidates=tuple(other for other in self.candidates if other != name),
            removed=(*self.removed, name),
            leaving=(*self.leaving, self.member(name)),
        )

    def moved_to(self, home: str) -> Self:
        """The authority stays on its node, so another home makes a new set-up, which takes this one over."""
        return (
            self if home == self.home else self.changed(id=_new_id(), former_ids=(*self.former_ids, self.id), home=home)
        )

    def staffed(self, available: Collection[str], brokers: int | None, old: "Roster | None") -> Self:
        """With enough candidates and brokers. Those that it has stay, and the first available ones join."""
        names = dict.fromkeys((*self.candidates, *(name for name in available if name in self.names)))
        new = self.changed(candidates=tuple(names)[:CANDIDATES], wanted_brokers=brokers or self.wanted_brokers)
        if brokers and len(new.brokers) < brokers:
            raise InputError(f"takes {brokers} nodes that can be set up, not {len(new.candidates)}", place="--brokers")
        if old and (old.etcd_members, old.id) == (new.etcd_members, new.id):
            return new
        return new.changed(etcd_id=_new_id() if new.etcd_members else "")
