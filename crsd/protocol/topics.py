"""Topics. Each names its sender, so that the broker's access list can hold everyone to their own name."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple
from urllib.parse import quote, unquote

from crsd.model.words.units import KIB, MIB
from crsd.protocol.agent import Command, HistoryPart, Info, Result, Stats
from crsd.protocol.base import Message
from crsd.protocol.ledger import Lease, Ledger, Presence
from crsd.protocol.operator import Reply, Request
from crsd.settings.schema import LEADER_PREFIX, OPERATOR_PREFIX, VIEWER_PREFIX

Role = Literal["node", "leader", "operator"]


class Channel(NamedTuple):
    """How one kind of message travels."""

    name: str
    role: Role
    message: type[Message]
    qos: int
    retained: bool
    max_bytes: int
    addressees: int = 0


CHANNELS = {
    channel.name: channel
    for channel in (
        Channel("info", "node", Info, 1, True, 2 * MIB),
        Channel("stats", "node", Stats, 0, False, 256 * KIB),
        Channel("result", "node", Result, 1, False, 16 * KIB),
        Channel("past", "node", HistoryPart, 1, False, MIB),
        Channel("lease", "leader", Lease, 1, False, 4 * KIB),
        Channel("presence", "leader", Presence, 0, False, 64 * KIB),
        Channel("ledger", "leader", Ledger, 1, True, 32 * MIB),
        Channel("command", "leader", Command, 1, False, 256 * KIB, addressees=1),
        Channel("reply", "leader", Reply, 1, False, 32 * MIB, addressees=2),
        Channel("request", "operator", Request, 1, False, 256 * KIB),
    )
}
_CHANNEL_OF = {channel.message: channel for channel in CHANNELS.values()}
_SPECIAL = re.compile(r"[/+#%]|[^ -~]")


@dataclass(frozen=True, slots=True)
class Envelope:
    """A message, who sent it, and to whom: a node for a command; an operator and a session for a reply."""

    sender: str
    message: Message
    to: tuple[str, ...] = ()

    @property
    def channel(self) -> Channel:
        return _CHANNEL_OF[type(self.message)]


def role_of(identity: str) -> Role:
    """The kind of an identity, which its name shows. A viewer asks on an operator's topics."""
    if identity.startswith(LEADER_PREFIX):
        return "leader"
    return "operator" if identity.startswith((OPERATOR_PREFIX, VIEWER_PREFIX)) else "node"


@lru_cache(maxsize=8192)
def _level(name: str) -> str:
    """A name as one topic level: wildcards, separators and unprintable characters are percent-encoded."""
    return _SPECIAL.sub(lambda m: m[0] if m[0] > "~" and m[0].isprintable() else quote(m[0], safe=""), name)


class Topics:
    """The topics of one cluster."""

    def __init__(self, cluster: str) -> None:
        self.prefix = f"crsd/v1/{_level(cluster)}/"

    def of(self, envelope: Envelope) -> str:
        """Where to publish a message."""
        channel = envelope.channel
        return self.prefix + "/".join((channel.role, _level(envelope.sender), channel.name, *map(_level, envelope.to)))

    def parse(self, topic: str) -> tuple[Channel, str, tuple[str, ...]] | None:
        """A topic's channel, sender and addressees; None if it is not one of ours."""
        levels = topic.removeprefix(self.prefix).split("/")
        if not topic.startswith(self.prefix) or len(levels) < 3:
            return None
        role, sender, name, *to = levels
        channel = CHANNELS.get(name)
        if channel is None or channel.role != role or channel.addressees != len(to):
            return None
        # Only the one spelling that `of` writes counts: else the user 'n%31' could pass for 'n1'.
        if not 0 < len(sender) < 800 or _level(unquote(sender)) != sender:
            return None
        return channel, unquote(sender), tuple(map(unquote, to))

    def for_agent(self, node: str) -> tuple[str, ...]:
        """The filters to which an agent subscribes."""
        return f"{self.prefix}leader/+/lease", f"{self.prefix}leader/+/command/{_level(node)}"

    def for_candidate(self) -> tuple[str, ...]:
        """The filters to which a candidate subscribes, besides those of `from_sender`."""
        return tuple(f"{self.prefix}leader/+/{name}" for name in ("lease", "presence", "ledger"))

    def from_sender(self, role: Role, identity: str | None = None) -> str:
        """The filter for all that one node or operator says, or that any does."""
        return f"{self.prefix}{role}/{_level(identity) if identity else '+'}/+"

    def for_operator(self, identity: str, session: str) -> tuple[str, ...]:
        """The filters to which one of an operator's commands subscribes."""
        return (f"{self.prefix}leader/+/reply/{_level(identity)}/{session}",)
