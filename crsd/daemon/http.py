"""Serves /metrics and /healthz. Read-only; requests are handled on threads, and only glance at the event loop."""

import asyncio
import contextlib
import socket
import socketserver
import threading
from collections.abc import Callable, Iterable, Iterator
from http.server import BaseHTTPRequestHandler
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from crsd.model.errors import UnavailableError
from crsd.settings.addresses import parse_listen

MAX_CLIENTS = 16
TIMEOUT_S = 5

Result = TypeVar("Result")


class _Glance(Collector):
    """Reads a daemon's state on its own loop. `metrics` only gathers there; its result is iterated on our thread."""

    def __init__(self, metrics: Callable[[], Iterable[Metric]], troubles: Callable[[], list[str]]) -> None:
        self._loop = asyncio.get_running_loop()
        self._metrics = metrics
        self._troubles = troubles

    def _on_loop(self, call: Callable[[], Result]) -> Result:
        async def run() -> Result:
            return call()

        return asyncio.run_coroutine_threadsafe(run(), self._loop).result(TIMEOUT_S)

    def collect(self) -> Iterable[Metric]:
        return self._on_loop(self._metrics)

    def troubles(self) -> list[str]:
        return self._on_loop(self._troubles)


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, host: str, port: int, glance: _Glance) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.glance = glance
        self.registry = CollectorRegistry()
        self.registry.register(glance)
        ProcessCollector(registry=self.registry)
        self._clients = threading.Semaphore(MAX_CLIENTS)
        super().__init__((host, port), _Handler)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._clients.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with contextlib.suppress(OSError):
                super().finish_request(request, client_address)
        finally:
            self._clients.release()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = TIMEOUT_S

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        try:
            if path == "/metrics":
                encoder, content_type = choose_encoder(self.headers.get("Accept", ""))
                self._reply(200, encoder(self.server.registry), content_type)
            elif path == "/healthz":
                troubles = self.server.glance.troubles()
                self._reply(503 if troubles else 200, "\n".join([*(troubles or ["ok"]), ""]).encode(errors="replace"))
            else:
                self._reply(404, b"crsd serves /metrics and /healthz\n")
        except TimeoutError:
            self._reply(503, b"the event loop does not answer\n")

    def _reply(self, status: int, body: bytes, content_type: str = "text/plain; charset=utf-8") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes are not worth a line in the log."""


@contextlib.contextmanager
def serving(listen: str, metrics: Callable[[], Iterable[Metric]], troubles: Callable[[], list[str]]) -> Iterator[None]:
    """Serve on this address, if it is not empty, for as long as the block lasts."""
    address = parse_listen(listen)
    if address is None:
        yield
        return
    try:
        server = _Server(*address, _Glance(metrics, troubles))
    except OSError as error:
        raise UnavailableError(f"cannot listen on {listen}: {error.strerror}; set `listen` to a free address") from None
    threading.Thread(target=server.serve_forever, args=(0.2,), daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
