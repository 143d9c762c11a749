"""Carries an operator's requests to the leader, through whichever broker works. `api` gives them their types."""

import asyncio
import contextlib
import itertools
import secrets

from crsd.client.request import NoLeaderError, PendingRequest
from crsd.files.documents import validate
from crsd.model.errors import UnavailableError
from crsd.protocol.codec import MessageError, decode, encode
from crsd.protocol.operator import Order, Question, Reply, Request
from crsd.protocol.timing import Timing
from crsd.protocol.topics import Envelope, Topics
from crsd.settings.schema import Settings
from crsd.transport.clock import now
from crsd.transport.credentials import login_for
from crsd.transport.mqtt import BrokerError, Connection, connect

CONNECT_S = 3.0
POLL_S = 0.1


class OperatorSession:
    """Connects on the first request, and again after any failure."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._login = login_for(settings, "operator")
        self._topics = Topics(settings.cluster)
        self._session = secrets.token_hex(8)
        self._numbers = itertools.count()
        self._urls = list(settings.mqtt.brokers)
        self._replies = asyncio.Queue[Reply](maxsize=100)
        self._resources = contextlib.AsyncExitStack()
        self._connection: Connection | None = None

    async def close(self) -> None:
        self._connection = None
        await self._resources.aclose()

    async def ask(self, verb: Question | Order, **fields: object) -> Reply:
        """The leader's answer. Raises InputError for a wrong name, and UnavailableError if there is no answer."""
        failures = []
        for url in list(self._urls):
            request = validate(Request, {"id": f"{self._session}-{next(self._numbers)}", "verb": verb, **fields}, "")
            try:
                return await self._call(await self._connected(url), request)
            except BrokerError as error:
                failures.append(f"cannot reach the broker {url}: {error}")
            except NoLeaderError:
                failures.append(f"no leader of cluster {self._settings.cluster!r} answers on {url}")
            except UnavailableError:
                await self.close()
                raise
            await self.close()
            self._urls.sort(key=url.__eq__)
        raise NoLeaderError(f"{'; '.join(failures)}. Nothing was changed; `crsd doctor` can say more")

    async def _connected(self, url: str) -> Connection:
        if self._connection is None:
            filters = self._topics.for_operator(self._login.identity, self._session)
            opening = connect(url, self._login, filters, self._deliver, CONNECT_S)
            self._connection = await self._resources.enter_async_context(opening)
        return self._connection

    def _deliver(self, topic: str, payload: bytes, retained: bool) -> None:
        with contextlib.suppress(MessageError, asyncio.QueueFull):
            if isinstance(message := decode(self._topics, topic, payload, retained=retained).message, Reply):
                self._replies.put_nowait(message)

    async def _call(self, connection: Connection, request: Request) -> Reply:
        timing = Timing.of(self._settings)
        call = PendingRequest(request, timing.lease_s, timing.silence_s + timing.lease_s, now())
        while True:
            if due := call.due(now()):
                envelope = Envelope(self._login.identity, due)
                connection.publish(self._topics.of(envelope), encode(due), envelope.channel.qos)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_S):
                    received = await self._replies.get()
                if reply := call.receive(received, now()):
                    return reply
