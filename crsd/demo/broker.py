"""An MQTT broker inside this process. It asks for no password, so it listens on loopback only."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from typing import Any

from crsd.model.errors import UnavailableError

_HOST = "127.0.0.1"
_CONFIG = {
    # amqtt cannot tell which port the system gave it, so we listen ourselves and hand it the connections.
    "listeners": {"default": {"type": "external", "bind": _HOST}},
    "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
}


@contextlib.asynccontextmanager
async def embedded_broker(port: int = 0) -> AsyncIterator[str]:
    """Run a broker, by default on a free port, and give its URL."""
    try:
        from amqtt.broker import Broker
    except ImportError:
        raise UnavailableError(
            "the demo's own broker needs the `demo` extra. Install crsd with it, as in `pip install '.[demo]'`"
            " in a checkout, or name a broker with --broker URL"
        ) from None

    class PatchedBroker(Broker):  # type: ignore[misc]
        """amqtt 0.12 sends a new client the retained messages for everyone's filters.

        If another client subscribes meanwhile, its loop over the filters breaks, and the new client is left hanging.
        """

        async def _publish_retained_messages_for_subscription(self, subscription: Any, session: Any) -> None:
            if any(holder is session for holder, _ in self._subscriptions.get(subscription[0], ())):
                await super()._publish_retained_messages_for_subscription(subscription, session)

    # It reports every client that hangs up.
    logging.getLogger("amqtt").setLevel(logging.CRITICAL)
    broker = PatchedBroker(_CONFIG)
    await broker.start()
    writers = set[asyncio.StreamWriter]()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writers.add(writer)
        try:
            await broker.stream_connected(reader, writer, "default")
        finally:
            writers.discard(writer)

    server = await asyncio.start_server(serve, _HOST, port)
    try:
        yield f"mqtt://{_HOST}:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        for writer in list(writers):
            writer.close()
        await broker.shutdown()
