"""A console on a thread of the test's own process, with no broker behind it."""

import asyncio
import contextlib
import threading

import httpx

from crsd.transport.mqtt import quiet_leftovers
from crsd.web.console import Console
from crsd.web.server import serving
from tests.support import settings
from tests.system.processes import Port
from tests.system.site import merged

OPERATOR, VIEWER = "operator-0123456789abcdef", "viewer-0123456789abcdef"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def token_tables(folder):
    """The operator's token is saved as Notepad would."""
    (folder / "operator.token").write_bytes(f"\ufeff{OPERATOR}\r\n".encode())
    (folder / "viewer.token").write_text(VIEWER)
    return [
        {"name": "ansible", "role": "operator", "token_file": str(folder / "operator.token")},
        {"name": "wallboard", "token_file": str(folder / "viewer.token")},
    ]


@contextlib.contextmanager
def served(folder, verify=True, **tables):
    """Gives a client for it."""
    with contextlib.closing(Port()) as silent:
        defaults = {
            "node": "n1",
            "agent": {"driver": "sim"},
            "mqtt": {"brokers": [f"mqtt://127.0.0.1:{silent.number}"]},
            "web": {"listen": "127.0.0.1:0", "tokens": token_tables(folder)},
        }
        server = serving(Console(settings(**merged(defaults, tables))))
        loop = asyncio.new_event_loop()
        quiet_leftovers(loop)
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        try:
            address = asyncio.run_coroutine_threadsafe(server.__aenter__(), loop).result(60)
            with httpx.Client(base_url=address, verify=verify, trust_env=False, timeout=60) as client:
                try:
                    yield client
                finally:
                    asyncio.run_coroutine_threadsafe(server.__aexit__(None, None, None), loop).result(60)
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()


def log_in(client, **form):
    return client.post("/login", data=form, headers=own_origin(client))


def own_origin(client):
    return {"Origin": str(client.base_url).rstrip("/")}
