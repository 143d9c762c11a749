import asyncio
import contextlib
import socket

import httpx
import pytest
from prometheus_client.core import GaugeMetricFamily

from crsd.daemon import http
from crsd.model.errors import UnavailableError


def served(visit, errors=()):
    """What `visit` returns, given the address of a server."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()

    async def run():
        with http.serving(f"127.0.0.1:{address[1]}", lambda: [GaugeMetricFamily("up", "", 1)], lambda: list(errors)):
            return await asyncio.to_thread(visit, address)

    return asyncio.run(run())


def get(address, path, method="GET", **headers):
    return httpx.request(method, f"http://127.0.0.1:{address[1]}{path}", headers=headers, trust_env=False, timeout=20)


@pytest.mark.parametrize(
    ("method", "path", "errors", "status", "text"),
    [
        ("GET", "/metrics?x=1", [], 200, "\nup 1.0\n"),
        ("GET", "/healthz", [], 200, "ok\n"),
        ("GET", "/healthz", ["no broker", "disk full"], 503, "no broker\ndisk full\n"),
        ("GET", "/", [], 404, "/metrics and /healthz"),
        ("POST", "/metrics", [], 501, ""),
    ],
)
def test_routes(method, path, errors, status, text):
    reply = served(lambda address: get(address, path, method), errors)
    assert (reply.status_code, reply.headers["connection"]) == (status, "close")
    assert text in reply.text


def test_openmetrics_is_served_to_those_who_ask():
    reply = served(lambda address: get(address, "/metrics", accept="application/openmetrics-text; version=1.0.0"))
    assert reply.headers["content-type"].startswith("application/openmetrics-text")
    assert reply.text.endswith("# EOF\n")


@pytest.mark.parametrize("sent", [b"", b"GET /metri", b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n" * 50])
def test_clients_that_are_idle_slow_or_do_not_read_shut_nobody_out(sent):
    def visit(address):
        with contextlib.ExitStack() as clients:
            for _ in range(3 * http.MAX_CLIENTS):
                clients.enter_context(socket.create_connection(address, 20)).sendall(sent)
            return [get(address, path).status_code for path in ("/metrics", "/healthz")]

    assert served(visit) == [200, 200]


def test_a_client_that_keeps_sending_is_dropped_at_the_time_limit(monkeypatch):
    monkeypatch.setattr(http, "CLIENT_TIMEOUT_S", 0.2)

    def visit(address):
        with socket.create_connection(address, 0.05) as client, contextlib.suppress(ConnectionError):
            for _ in range(400):
                client.sendall(b"G")
                with contextlib.suppress(TimeoutError):
                    return client.recv(1)
            return "still open"
        return b""

    assert served(visit) == b""


def test_an_address_in_use_is_named():
    def visit(address):
        with (
            pytest.raises(UnavailableError, match=f"{address[1]}: Address already in use"),
            http.serving(f"127.0.0.1:{address[1]}", list, list),
        ):
            pass

    served(visit)
