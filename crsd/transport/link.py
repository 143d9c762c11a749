"""A daemon's lasting link to its brokers, which reconnects by itself with jittered backoff."""

import asyncio
import itertools
import random
from collections.abc import Callable, Sequence

import structlog

from crsd.transport.clock import now
from crsd.transport.credentials import Login
from crsd.transport.mqtt import Connection, Deliver, connect

FIRST_WAIT_S, LONGEST_WAIT_S = 0.2, 10.0

log = structlog.get_logger()


class Link:
    """One connection at a time, to the first of these brokers that works."""

    def __init__(
        self,
        urls: Sequence[str],
        login: Callable[[], Login],
        filters: Sequence[str],
        deliver: Deliver,
        on_connect: Callable[[], None],
    ) -> None:
        self.urls = urls
        self.url = urls[0]
        self.connection: Connection | None = None
        self._login = login
        self._filters = filters
        self._deliver = deliver
        self._on_connect = on_connect
        self._changed = asyncio.Event()
        self._leaving = False

    def switch(self) -> None:
        """Move on to the next broker, if there is another."""
        if self.connection and len(self.urls) > 1:
            self._leaving = True
            self._changed.set()

    def listen(self, filters: Sequence[str]) -> None:
        """Subscribe to these filters in place of the present ones."""
        self._filters = filters
        self._changed.set()

    async def run(self) -> None:
        wait_s = FIRST_WAIT_S
        logged: dict[str, str] = {}
        for url in itertools.cycle(self.urls):
            self.url, began_s = url, now()
            try:
                # Credentials are read for each connection, so a renewed certificate needs no restart.
                async with connect(url, self._login(), self._filters, self._deliver) as connection:
                    logged.pop(url, None)
                    await self._stay(connection)
            except Exception as error:  # Whatever went wrong, a daemon without its link would be of no use.
                if logged.get(url) != str(error):
                    log.warning("waiting for the broker", broker=url, why=str(error))
                logged[url] = str(error)
            wait_s = FIRST_WAIT_S if now() > began_s + LONGEST_WAIT_S else min(1.5 * wait_s, LONGEST_WAIT_S)
            await asyncio.sleep(random.uniform(0.5, 1) * wait_s / len(self.urls))

    async def _stay(self, connection: Connection) -> None:
        log.info("connected to the broker", broker=self.url)
        self.connection, self._leaving = connection, False
        closed = asyncio.create_task(connection.closed())
        closed.add_done_callback(lambda _: self._changed.set())
        try:
            self._on_connect()
            while not (closed.done() or self._leaving):
                await self._changed.wait()
                self._changed.clear()
                if not closed.done():
                    await connection.subscribe(self._filters)
            if closed.done():
                closed.result()
            log.warning("no leader is heard on this broker, so trying the next", broker=self.url)
        finally:
            self.connection = None
            closed.cancel()
