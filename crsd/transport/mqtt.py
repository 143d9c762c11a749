"""One connection to one broker."""

import asyncio
import contextlib
import logging
import secrets
import socket
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

import aiomqtt

from crsd.settings.addresses import parse_broker
from crsd.transport.credentials import Login

MAX_UNSENT = 5000
MAX_UNSENT_BYTES = 64 * 2**20
KEEPALIVE_S = 10
_GRANTED = (0, 1, 2)

Deliver = Callable[[str, bytes, bool], None]
"""Takes a topic, its payload, and whether the broker had retained it."""

# The client logs what we already report with its cause.
_QUIET = logging.getLogger("crsd.mqtt")
_QUIET.disabled = True


class BrokerError(Exception):
    """The connection could not be made, or has ended."""


class Connection:
    """What `connect` gives."""

    def __init__(self, client: aiomqtt.Client) -> None:
        self._client = client
        self._unsent: set[asyncio.Task[None]] = set()
        self._unsent_bytes = 0
        self._filters: set[str] = set()

    def publish(self, topic: str, payload: bytes, qos: int, retain: bool = False) -> bool:
        """Send in order, without waiting. False if the message is dropped since too many are unacknowledged."""
        if len(self._unsent) >= MAX_UNSENT or self._unsent_bytes > MAX_UNSENT_BYTES:
            return False
        self._unsent_bytes += len(payload)
        task = asyncio.create_task(self._send(topic, payload, qos, retain))
        self._unsent.add(task)
        task.add_done_callback(self._unsent.discard)
        return True

    async def _send(self, topic: str, payload: bytes, qos: int, retain: bool) -> None:
        try:
            # A lost connection shows in `closed`, and the state machines repeat what matters.
            with contextlib.suppress(aiomqtt.MqttError):
                await self._client.publish(topic, payload, qos, retain)
        finally:
            self._unsent_bytes -= len(payload)

    async def subscribe(self, filters: Iterable[str]) -> None:
        """Listen to exactly these filters from now on."""
        wanted = set(filters)
        if new := sorted(wanted - self._filters):
            codes = await self._client.subscribe([(topic, 1) for topic in new])
            # aiomqtt does not raise for a refusal, which would leave us connected and receiving nothing.
            if refused := [topic for topic, code in zip(new, codes, strict=False) if code not in _GRANTED]:
                raise aiomqtt.MqttError(f"it refuses a subscription to {refused[0]}; check its access list")
        if old := sorted(self._filters - wanted):
            await self._client.unsubscribe(old)
        self._filters = wanted

    async def closed(self) -> None:
        """Wait until the connection ends, and raise then."""
        await anext(aiter(self._client.messages))

    def abandon(self) -> None:
        for task in self._unsent:
            task.cancel()


@contextlib.asynccontextmanager
async def connect(
    url: str, login: Login, filters: Iterable[str], deliver: Deliver, timeout_s: float = 5.0
) -> AsyncIterator[Connection]:
    """Connect and subscribe. Raises BrokerError, also out of the block if the connection ends in it."""

    class Handover(asyncio.Queue[aiomqtt.Message]):
        """Queues nothing, so a flood waits in the broker, which bounds it, and no message ages here."""

        def put_nowait(self, item: aiomqtt.Message) -> None:
            deliver(item.topic.value, item.payload, bool(item.retain))

    broker = parse_broker(url)
    # A client that is used again sends its old unacknowledged messages again, so each connection has a new one.
    client = aiomqtt.Client(
        broker.host,
        broker.port,
        # Nobody can guess this id, so nobody can take over the connection.
        identifier=f"crsd-{secrets.token_hex(16)}",
        clean_session=True,
        username=login.username,
        password=login.password,
        tls_context=login.tls if broker.tls else None,
        keepalive=KEEPALIVE_S,
        timeout=timeout_s,
        queue_type=Handover,
        max_inflight_messages=1000,
        max_queued_outgoing_messages=MAX_UNSENT,
        socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        logger=_QUIET,
    )
    connection = Connection(client)
    try:
        await client.__aenter__()
        # Subscribing also shows up a connection that was dropped just after it was accepted.
        await connection.subscribe(filters)
        yield connection
    except aiomqtt.MqttError as error:
        hint = (
            "; a broker that wants a client certificate fails like this" if broker.tls and "timed" in str(error) else ""
        )
        raise BrokerError(f"{error}{hint}") from None
    finally:
        connection.abandon()
        await _hang_up(client)


async def _hang_up(client: aiomqtt.Client) -> None:
    """End the connection even if the broker is frozen, or never answered: aiomqtt leaves the socket open then."""
    # This raises whatever broke the connection, which need not be an MqttError.
    with contextlib.suppress(Exception):
        async with asyncio.timeout(0.5):
            await client.__aexit__(None, None, None)
    if isinstance(sock := client._client.socket(), socket.socket):
        with contextlib.suppress(OSError):
            socket.socket.shutdown(sock, socket.SHUT_RDWR)


def quiet_leftovers(loop: asyncio.AbstractEventLoop, on_error: Callable[[BaseException], None] | None = None) -> None:
    """Keep the loop from logging the errors that the client leaves behind when a connection drops."""

    def handle(_loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if isinstance(error, aiomqtt.MqttError | OSError | asyncio.CancelledError):
            return
        if error and on_error:
            on_error(error)
        else:
            loop.default_exception_handler(context)

    loop.set_exception_handler(handle)
