"""Messages to bytes and back. Nothing that a peer sends gets past `decode` unless it is whole and its own."""

from typing import Literal

from pydantic import ValidationError

from crsd.protocol.agent import HistoryPart, Info
from crsd.protocol.base import Message
from crsd.protocol.topics import Envelope, Topics, role_of

Fault = Literal["unknown_topic", "wrong_speaker", "oversized", "retained", "malformed", "unknown_version", "too_fast"]


class MessageError(ValueError):
    """A peer's message cannot be used. `fault` is a metric label."""

    def __init__(self, fault: Fault, detail: str) -> None:
        super().__init__(detail)
        self.fault = fault


def encode(message: Message) -> bytes:
    """A message's payload."""
    return message.to_json()


def decode(topics: Topics, topic: str, payload: bytes, *, retained: bool = False) -> Envelope:
    """The message in a payload, or a MessageError."""
    parsed = topics.parse(topic)
    if parsed is None:
        raise MessageError("unknown_topic", "crsd has no such topic")
    channel, sender, to = parsed
    if role_of(sender) != channel.role:
        raise MessageError("wrong_speaker", f"{sender} is not a {channel.role}")
    if len(payload) > channel.max_bytes:
        raise MessageError("oversized", f"{len(payload)} bytes, and the limit is {channel.max_bytes}")
    if retained and not channel.retained:
        raise MessageError("retained", "a retained copy is of unknown age")
    try:
        message = channel.message.from_json(payload)
    except ValidationError as error:
        first = error.errors(include_input=False, include_url=False)[0]
        detail = f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ")[:300]
        raise MessageError("unknown_version" if first["loc"] == ("v",) else "malformed", detail) from None
    if _nodes_described(message) - {sender}:
        raise MessageError("wrong_speaker", f"{sender} speaks for another node")
    return Envelope(sender, message, to)


def _nodes_described(message: Message) -> set[str]:
    if isinstance(message, Info):
        return {message.node.name, *(guest.node for guest in message.guests)}
    if isinstance(message, HistoryPart) and message.series.id.startswith("node:"):
        return {message.series.id.removeprefix("node:")}
    return set()
