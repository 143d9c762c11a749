"""Serves the console: the socket, TLS, time limits, signals and systemd."""

import asyncio
import contextlib
import logging
import signal
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import structlog
import uvicorn
import uvloop
from uvicorn.protocols.http.h11_impl import H11Protocol

from crsd.daemon.logs import configure_logging
from crsd.daemon.systemd import notify
from crsd.model.errors import InputError, UnavailableError
from crsd.model.words.doubts import warnings_to
from crsd.settings.addresses import parse_listen
from crsd.settings.load import load_settings
from crsd.settings.schema import Settings
from crsd.transport.mqtt import quiet_leftovers
from crsd.version import VERSION
from crsd.web.app import make_app
from crsd.web.console import Console
from crsd.web.pages.templates import TEMPLATES
from crsd.web.tls import load_certificate

REQUEST_S = 15.0
"""How long a client may take to send a request."""
CERTIFICATE_EVERY_S = 60.0
WATCHDOG_EVERY_S = 10.0
FINISH_S = 2

log = structlog.get_logger()


class _Connection(H11Protocol):
    """uvicorn would wait for ever for the rest of a request."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._deadline = self.loop.call_later(REQUEST_S, self._close_if_unheard)

    def on_response_complete(self) -> None:
        self._deadline.cancel()
        self._deadline = self.loop.call_later(REQUEST_S, self._close_if_unheard)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)

    def _close_if_unheard(self) -> None:
        if self.cycle is None or self.cycle.response_complete or self.cycle.more_body:
            self.transport.close()


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They belong to whoever runs the loop."""
        yield


def run_web(config: Path | None) -> None:
    """Run until SIGTERM or SIGINT."""
    warnings = list[str]()
    with warnings_to(warnings.append):
        settings = load_settings(config)
        configure_logging(settings.log)
        console = Console(settings)
    for warning in warnings:
        log.warning("doubtful input", why=warning)
    uvloop.run(_run(console))


async def _run(console: Console) -> None:
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    quiet_leftovers(loop)
    async with serving(console) as address:
        # Compiling them would hold up each page's first visit.
        for name in TEMPLATES.list_templates():
            TEMPLATES.get_template(name)
        log.info("web listening", version=VERSION, cluster=console.settings.cluster, address=address)
        while not stop.is_set():
            notify(READY=1, WATCHDOG=1, STATUS=f"serving {address}")
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), WATCHDOG_EVERY_S)
        notify(STOPPING=1)


@contextlib.asynccontextmanager
async def serving(console: Console) -> AsyncIterator[str]:
    """Serve on the running loop, and give the address."""
    host, port = _listen_address(console.settings)
    console.certificate = load_certificate(console.settings, host)
    config = uvicorn.Config(
        make_app(console),
        http=_Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level=logging.CRITICAL,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=FINISH_S,
    )
    config.load()
    if console.certificate:
        config.ssl = _following(console, console.certificate.context)
    server = _Server(config)
    with _listening(host, port) as listener:
        shown = f"[{host}]" if ":" in host else host
        address = f"{'https' if config.ssl else 'http'}://{shown}:{listener.getsockname()[1]}"
        renewing = asyncio.create_task(_keep_certificate(console, host))
        running = asyncio.create_task(server.serve([listener]))
        try:
            yield address
        finally:
            renewing.cancel()
            server.should_exit = True
            await running
            await console.close()


def _listen_address(settings: Settings) -> tuple[str, int]:
    if address := parse_listen(settings.web.listen):
        return address
    raise InputError('is empty, so there is nothing to serve: write it like "127.0.0.1:9743"', place="web.listen")


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        raise UnavailableError(f"cannot listen on {host}:{port} (web.listen): {error}") from None


def _following(console: Console, first: ssl.SSLContext) -> ssl.SSLContext:
    """The context, made to hand each new connection to the latest certificate."""

    def choose(connection: ssl.SSLObject | ssl.SSLSocket, _name: str | None, _context: object) -> None:
        connection.context = console.certificate.context if console.certificate else first

    first.sni_callback = choose
    return first


async def _keep_certificate(console: Console, host: str) -> None:
    """Proxmox VE and ACME clients renew it in place."""
    while console.certificate:
        await asyncio.sleep(CERTIFICATE_EVERY_S)
        try:
            console.certificate = await asyncio.to_thread(load_certificate, console.settings, host)
        except InputError as error:
            log.warning("certificate not read, so the old one stays", why=str(error))
