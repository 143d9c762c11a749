"""A fake Proxmox VE cluster: for each node, an API over HTTPS on loopback and a folder like /etc/pve."""

import contextlib
import json
import re
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.drivers.proxmox.fake import ceph  # noqa: F401
from tests.drivers.proxmox.fake.certificates import certificate
from tests.drivers.proxmox.fake.routes import answer
from tests.drivers.proxmox.fake.schema import HttpError
from tests.drivers.proxmox.fake.state import State
from tests.drivers.proxmox.fake.workers import Workers

SECRET = "5ec2e700-0000-4000-8000-0123456789ab"
AUDITOR = frozenset({"Sys.Audit", "VM.Audit", "Datastore.Audit", "SDN.Audit", "Pool.Audit"})


@dataclass
class Trap:
    """What happens to the requests that match. A status of 0 closes the connection; None lets the request pass."""

    pattern: str
    status: int | None = None
    reason: str = ""
    body: bytes | None = None
    runs: bool = False
    times: int = -1
    before: Callable | None = None


class FakeProxmox(State):
    token_id = "crsd@pve!agent"

    def __init__(self, folder, version, schema, nodes=("pve1", "pve2", "pve3"), served=None, stats_every_s=0.1):
        super().__init__(nodes, int(version[0]))
        self.folder, self.version, self.schema = folder, version, schema
        self.privileges = set(AUDITOR | {"VM.Migrate"})
        self.secret = SECRET
        self.requests, self.rejected, self.traps = [], [], []
        self.workers = Workers(self, self.publish)
        self.ca = certificate("Proxmox Virtual Environment")
        self.token_file = folder / "token"
        self.stats_run = True
        self._lines, self._written, self._servers = {}, {}, {}
        self._stopping = threading.Event()
        self._write(self.token_file, f"{self.token_id}={SECRET}\n")
        self.token_file.chmod(0o600)
        for node in served or nodes:
            self._write(self.root(node) / "pve-root-ca.pem", self.ca.pem)
            self._servers[node] = self._listen(node)
            self.serve_certificate(node, certificate(node, self.ca, loopback=True))
        self.publish(stats=True)
        self._pvestatd = threading.Thread(target=self._run_pvestatd, args=(stats_every_s,), daemon=True)
        self._pvestatd.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._stopping.set()
        self.workers.stop()
        self._pvestatd.join()
        for server in self._servers.values():
            server.shutdown()
            server.server_close()

    def _listen(self, node, port=0):
        return _Server(self, port)

    def root(self, node):
        return self.folder / node / "pve"

    def url(self, node):
        return f"https://127.0.0.1:{self._servers[node].server_port}"

    def table(self, node, **more):
        """The `[agent.proxmox]` of one node."""
        return {"url": self.url(node), "root": str(self.root(node)), "token_file": str(self.token_file), **more}

    def serve_certificate(self, node, served):
        self._write(path := self.folder / node / "served.pem", served.pem + served.key_pem)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(path)
        self._servers[node].context = context

    def trap(self, pattern, status=None, reason="", **how):
        self.traps.append(Trap(pattern, status, reason, **how))

    def hang(self, pattern):
        """Let matching requests wait until the returned event is set."""
        released = threading.Event()

        def wait():
            while not (released.wait(0.02) or self._stopping.is_set()):
                pass

        self.trap(pattern, before=wait)
        return released

    def posts(self):
        return [(path, parameters) for method, path, parameters in self.requests if method == "POST"]

    @contextlib.contextmanager
    def changing(self):
        """Change the cluster in one step, which its files then show."""
        with self.lock:
            yield self
            self.publish(stats=True)

    def publish(self, stats=False):
        with self.lock:
            if stats and self.stats_run:
                self._lines |= self.rrd_lines(int(time.time()))
            rrd = "".join(f"{key}:{line}\n" for key, line in self._lines.items())
            for node in self._servers:
                for name, content in ({".rrd": rrd} | self.files(node)).items():
                    self._write(self.root(node) / name, content)

    def respond(self, method, path, parameters, authorization):
        """The status, the reason and the body."""
        self.requests.append((method, path, parameters))
        trap = next((trap for trap in self.traps if trap.times and re.search(trap.pattern, f"{method} {path}")), None)
        if trap:
            trap.times -= 1
            if trap.before:
                trap.before()
        try:
            if not trap or trap.status is None or trap.runs:
                data = self._answer(method, path, parameters, authorization)
            if trap and trap.status is not None:
                raise HttpError(trap.status, trap.reason)
        except HttpError as error:
            body = {"data": None} | ({"errors": error.errors} if error.errors else {})
            body |= {"message": f"{error.reason}\n"} if self.release >= 9 else {}
            encoded = b"" if error.status in (401, 595, 596) else json.dumps(body).encode()
            return error.status, error.reason, trap.body if trap and trap.body is not None else encoded
        return 200, "OK", data

    def _answer(self, method, path, parameters, authorization):
        if authorization != f"PVEAPIToken={self.token_id}={self.secret}":
            raise HttpError(401, "invalid token value!")
        try:
            if self.schema:
                self.schema.check(method, path, parameters, self.privileges)
        except HttpError as error:
            if error.status == 400:
                self.rejected.append((method, path, error.errors))
            raise
        with self.lock:
            return json.dumps({"data": answer(self, method, path, parameters)}).encode()

    def _run_pvestatd(self, every_s):
        while not self._stopping.wait(every_s):
            if self.stats_run:
                self.publish(stats=True)

    def _write(self, path, content):
        if self._written.get(path) != content:
            self._written[path] = content
            path.parent.mkdir(parents=True, exist_ok=True)
            (draft := path.with_name("draft")).write_text(content)
            draft.replace(path)


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, fake, port):
        super().__init__(("127.0.0.1", port), _Handler)
        self.fake, self.context = fake, None
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, request, address):
        # A client may refuse the certificate, or go away at any time.
        with contextlib.suppress(OSError), self.context.wrap_socket(request, server_side=True) as connection:
            super().finish_request(connection, address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = 5
    disable_nagle_algorithm = True

    def do_GET(self):
        url, form = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        if (
            "Transfer-Encoding" in self.headers
            or (form and self.command not in ("POST", "PUT"))
            or "/api2/json/" not in url.path
        ):
            status, reason, body = 501, "Not Implemented", b""
        else:
            path, parameters = unquote(url.path.removeprefix("/api2/json")), dict(parse_qsl(url.query or form))
            status, reason, body = self.server.fake.respond(
                self.command, path, parameters, self.headers["Authorization"]
            )
        self.close_connection = status != 200
        if status:
            self.send_response(status, reason)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Connection", "Keep-Alive" if status == 200 else "close")
            self.end_headers()
            self.wfile.write(body)

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *arguments):
        pass
