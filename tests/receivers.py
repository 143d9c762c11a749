"""A real HTTP receiver and a real SMTP server on loopback, for notifications."""

import contextlib
import email
import email.policy
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from aiosmtpd.controller import Controller

from tests.system.processes import Port


@contextlib.contextmanager
def webhook(status=200):
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield SimpleNamespace(url=f"json://ann:hunter2@127.0.0.1:{server.server_port}/hunter2", received=received)
        finally:
            server.shutdown()


@contextlib.contextmanager
def mail_server():
    received = []

    class Handler:
        async def handle_DATA(self, _server, _session, envelope):
            received.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    with contextlib.closing(Port()) as port:
        server = Controller(
            Handler(), hostname="127.0.0.1", port=port.number, server_hostname="mail.test", ready_timeout=60
        )
        server.start()
        try:
            yield SimpleNamespace(
                url=f"mailto://127.0.0.1:{port.number}?from=crsd@example.org&to=ops@example.org", received=received
            )
        finally:
            server.stop()
