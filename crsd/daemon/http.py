"""Serves /metrics and /healthz. Read-only; requests are handled on threads, and only read state on the event loop."""

import asyncio
import contextlib
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from waitress import wasyncore
from waitress.server import create_server

from crsd.model.errors import UnavailableError
from crsd.settings.addresses import parse_listen

MAX_CLIENTS = 64
CLIENT_TIMEOUT_S = 30
"""For a whole connection, however often its client sends or reads a byte."""
LOOP_TIMEOUT_S = 5
MAX_REQUEST_BYTES = 16 * 1024
_TEXT = "text/plain; charset=utf-8"

Result = TypeVar("Result")

# Scrapes that wait for a thread are not worth a line in the log.
logging.getLogger("waitress.queue").disabled = True


class _Routes(Collector):
    """The WSGI application. `metrics` only gathers on the daemon's loop; its result is iterated on our thread."""

    def __init__(self, metrics: Callable[[], Iterable[Metric]], errors: Callable[[], list[str]]) -> None:
        self._loop = asyncio.get_running_loop()
        self._metrics = metrics
        self._errors = errors
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def collect(self) -> Iterable[Metric]:
        return self._on_loop(self._metrics)

    def __call__(self, request: WSGIEnvironment, start_response: StartResponse) -> Iterator[bytes]:
        try:
            status, content_type, body = self._answer(request)
        except TimeoutError:
            status = "503 Service Unavailable"
            content_type = _TEXT
            body = b"the event loop does not answer\n"
        # After a body of undeclared length waitress closes the connection, so no client can queue up requests.
        start_response(status, [("Content-Type", content_type)])
        yield body

    def _answer(self, request: WSGIEnvironment) -> tuple[str, str, bytes]:
        if request["REQUEST_METHOD"] != "GET":
            return "501 Not Implemented", _TEXT, b""
        if request["PATH_INFO"] == "/metrics":
            encoder, content_type = choose_encoder(request.get("HTTP_ACCEPT", ""))
            return "200 OK", content_type, encoder(self._registry)
        if request["PATH_INFO"] != "/healthz":
            return "404 Not Found", _TEXT, b"crsd serves /metrics and /healthz\n"
        if errors := self._on_loop(self._errors):
            return "503 Service Unavailable", _TEXT, "\n".join([*errors, ""]).encode(errors="replace")
        return "200 OK", _TEXT, b"ok\n"

    def _on_loop(self, call: Callable[[], Result]) -> Result:
        async def run() -> Result:
            return call()

        return asyncio.run_coroutine_threadsafe(run(), self._loop).result(LOOP_TIMEOUT_S)


def _drop_slow_clients(server: Any) -> None:
    """Waitress times only silence, and stops accepting when full. Here the oldest client makes room instead."""
    clients = sorted(server.active_channels.values(), key=lambda client: client.creation_time)
    surplus = clients[:-MAX_CLIENTS]
    for client in clients:
        if client in surplus or time.time() > client.creation_time + CLIENT_TIMEOUT_S:
            client.handle_close()


def _serve(listener: socket.socket, routes: _Routes, stop: threading.Event) -> None:
    sockets: dict[int, Any] = {}
    server = create_server(
        routes,
        map=sockets,
        sockets=[listener],
        connection_limit=2 * MAX_CLIENTS,
        max_request_header_size=MAX_REQUEST_BYTES,
        max_request_body_size=MAX_REQUEST_BYTES,
        # An answer waits in memory: no thread waits for a client to read, and no temporary file is needed.
        outbuf_overflow=2**30,
        outbuf_high_watermark=2**30,
        log_socket_errors=False,
    )
    while not stop.is_set():
        wasyncore.loop(timeout=1, use_poll=True, map=sockets, count=1)
        _drop_slow_clients(server)
    server.task_dispatcher.shutdown()
    wasyncore.close_all(sockets)


@contextlib.contextmanager
def serving(listen: str, metrics: Callable[[], Iterable[Metric]], errors: Callable[[], list[str]]) -> Iterator[None]:
    """Serve on this address, if it is not empty, for as long as the block lasts."""
    address = parse_listen(listen)
    if address is None:
        yield
        return
    listener = socket.socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen()
    except OSError as error:
        listener.close()
        raise UnavailableError(f"cannot listen on {listen}: {error.strerror}; set `listen` to a free address") from None
    stop = threading.Event()
    threading.Thread(target=_serve, args=(listener, _Routes(metrics, errors), stop), daemon=True).start()
    try:
        yield
    finally:
        stop.set()
