"""Requests to the Proxmox API, and a clear message for each way in which one fails."""

import contextlib
import json
import re
import ssl
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import httpx

from crsd.drivers.base import DriverError
from crsd.drivers.proxmox.access import ApiToken, tls_context, token_path
from crsd.drivers.proxmox.values import Row, rows, table
from crsd.model.errors import InputError
from crsd.model.words.text import printable
from crsd.settings.schema import Settings

# Longer than the 30 s after which Proxmox gives up on another node, so that its verdict arrives.
_TIMEOUT = httpx.Timeout(40, connect=10)
# Proxmox closes a connection that has been idle for 5 s. A request sent into that close would be lost.
_LIMITS = httpx.Limits(keepalive_expiry=2)
_MEANINGS = {
    400: "Proxmox rejects a parameter",
    401: "Proxmox rejects the token, which is wrong, expired or removed",
    403: "the token lacks a privilege",
    500: "Proxmox refuses",
    501: "this version of Proxmox does not know the request",
    595: "Proxmox cannot connect to the node",
    596: "Proxmox lost its connection to the node, or waited 30 s in vain",
}
_NEXT_ROW = re.compile(r'(\{\s*"data":\s*\[|\s*,)\s*(?=\{)')
_END_OF_ROWS = re.compile(r'(\{\s*"data":\s*\[)?\s*\]')
_TURNED_DOWN = (400, 401, 403, 500, 501, 595)


class ApiError(DriverError):
    """A request failed. `status` is 0 if no reply came."""

    def __init__(self, message: str, status: int = 0, *, may_have_run: bool = False) -> None:
        super().__init__(message)
        self.status, self.may_have_run = status, may_have_run

    @property
    def concerns_one_guest(self) -> bool:
        """Whether the node's API works, but would not answer this one question."""
        return self.status in (400, 403, 500, 501)

    @property
    def concerns_one_node(self) -> bool:
        """Whether the API works, at least for nodes other than the one in the request."""
        return self.concerns_one_guest or self.status in (595, 596)


class TlsError(ApiError):
    """The server's certificate is not the one to trust."""


class Api:
    """One node's API, for any number of threads. Token and certificates are read anew once they have been refused."""

    def __init__(self, url: str, token: Callable[[], ApiToken], ca_file: str | Path | None, root: Path) -> None:
        if not url.startswith("https://"):
            raise InputError(f"{url} would send the token unencrypted: use https://")
        self.url = url.removesuffix("/api2/json")
        self._token = token
        self._ca_file = ca_file
        self._root = root
        self._lock = threading.Lock()
        self._session: tuple[httpx.Client, ApiToken] | None = None

    @classmethod
    def of_agent(cls, settings: Settings) -> "Api":
        """The API that `[agent.proxmox]` names."""
        own = settings.agent.proxmox
        return cls(own.url, lambda: ApiToken.read(token_path(settings)), own.ca_file, own.root)

    def get(self, path: str, /, **parameters: str | int) -> Any:
        """The `data` of a reply."""
        return self._request("GET", path, params=parameters)

    def scan(self, path: str, visit: Callable[[Row], None], /, **parameters: str | int) -> None:
        """Hand over each row of a list as it arrives. Kept whole, the guests of a large cluster cost megabytes."""
        self._request("GET", path, visit, params=parameters)

    def post(self, path: str, form: dict[str, str | int]) -> Any:
        """The `data` of a reply. Never repeated: see `ApiError.may_have_run`."""
        return self._request("POST", path, data=form)

    def put(self, path: str, form: dict[str, str | int]) -> None:
        """Set something."""
        self._request("PUT", path, data=form)

    def delete(self, path: str) -> None:
        """Stop a task."""
        self._request("DELETE", path)

    def open(self) -> tuple[httpx.Client, ApiToken]:
        """Read the token and the certificates, or raise InputError. Contacts nothing."""
        with self._lock:
            if self._session is None:
                token = self._token()
                client = httpx.Client(
                    base_url=f"{self.url}/api2/json",
                    headers={b"Authorization": f"PVEAPIToken={token.id}={token.secret}".encode()},
                    verify=tls_context(self.url, self._ca_file, self._root),
                    timeout=_TIMEOUT,
                    limits=_LIMITS,
                    trust_env=False,
                )
                self._session = client, token
            return self._session

    def token_id(self) -> str:
        """The user that Proxmox names in the tasks that we start."""
        return self._opened()[1].id

    def close(self) -> None:
        """Let go of the connections."""
        with self._lock:
            session, self._session = self._session, None
        if session:
            session[0].close()

    def _opened(self) -> tuple[httpx.Client, ApiToken]:
        try:
            return self.open()
        except InputError as error:
            raise ApiError(str(error)) from None

    def _request(self, method: str, path: str, visit: Callable[[Row], None] | None = None, **options: Any) -> Any:
        client, token = self._opened()

        def harmless(message: object) -> str:
            return printable(str(message).replace(token.secret, "[secret]")[:300])

        try:
            with client.stream(method, path, **options) as reply:
                if visit and reply.status_code == 200:
                    return _visit_rows(reply.iter_text(), visit)
                reply.read()
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            # Other threads may be in mid-request, so the old client is dropped rather than closed.
            self._session = None
            if cause := _certificate_error(error):
                raise TlsError(f"the certificate of {self.url} is not trusted: {harmless(cause)}") from None
            raise ApiError(f"cannot connect to {self.url}: {harmless(error)}") from None
        except (httpx.HTTPError, OSError, RuntimeError) as error:
            # httpx raises RuntimeError if `close` has come in between.
            raise ApiError(f"{method} {path}: no reply: {harmless(error)}", may_have_run=True) from None

        body = _body(reply)
        status = reply.status_code
        if status == 200 and "data" in body:
            return body["data"]
        if status == 401:
            self._session = None
        said = [str(body.get("message") or reply.reason_phrase)]
        said += [f"{name}: {why}" for name, why in table(body.get("errors")).items()]
        meaning = _MEANINGS.get(status, f"{self.url} does not answer like Proxmox")
        message = f"{method} {path}: {meaning} ({status} {harmless(' '.join(' '.join(said).split()))})"
        raise ApiError(message, status, may_have_run=status not in _TURNED_DOWN)


class GentleApi:
    """An API asked no more often than a given rate, and only to read."""

    def __init__(self, api: Api, per_second: float) -> None:
        self._api = api
        self._gap_s = 1 / per_second
        self._next_s = 0.0

    def get(self, path: str, /, **parameters: str | int) -> Any:
        """The `data` of a reply."""
        time.sleep(max(0.0, self._next_s - time.monotonic()))
        self._next_s = time.monotonic() + self._gap_s
        return self._api.get(path, **parameters)


ReadApi = Api | GentleApi


def optional_rows(api: ReadApi, path: str, /, **parameters: str | int) -> list[Row] | None:
    """A list that crsd can do without; None if this version or this token does not give it."""
    try:
        return rows(api.get(path, **parameters))
    except ApiError as error:
        if not error.concerns_one_guest:
            raise
        return None


def _visit_rows(chunks: Iterable[str], visit: Callable[[Row], None]) -> None:
    decoder = json.JSONDecoder()
    rest = ""
    for chunk in chunks:
        rest += chunk
        end = 0
        # A row that does not parse has not arrived in full yet.
        with contextlib.suppress(ValueError, RecursionError):
            while start := _NEXT_ROW.match(rest, end):
                row, end = decoder.raw_decode(rest, start.end())
                visit(row)
        rest = rest[end:]
    if not _END_OF_ROWS.match(rest):
        raise httpx.DecodingError("the reply is no list")


def _body(reply: httpx.Response) -> Any:
    try:
        return table(reply.json())
    except (ValueError, RecursionError):
        return {}


def _certificate_error(error: BaseException | None) -> str:
    while error is not None:
        if isinstance(error, ssl.SSLCertVerificationError):
            return error.verify_message
        error = error.__cause__ or error.__context__
    return ""
