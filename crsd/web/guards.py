"""What every request passes before any route sees it, and the headers that every reply gets."""

import ipaddress
import os
from collections.abc import Collection
from urllib.parse import urlencode, urlsplit

import structlog
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from crsd.settings.addresses import is_loopback
from crsd.web.console import Console, address_of, cookie_name, is_api
from crsd.web.failure import failure_reply
from crsd.web.logins.person import LoginError, TooManyTriesError
from crsd.web.logins.sessions import Session

MAX_BODY = 256 * 1024
_STATIC = "/static/"
_SAFE_METHODS = ("GET", "HEAD")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
    " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    # With no-referrer, browsers would also withhold the Origin of our own forms.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_BEARER = {"WWW-Authenticate": "Bearer"}
_TOO_LARGE = f"the request is larger than {MAX_BODY // 1024} KiB"

log = structlog.get_logger()


class Guards:
    def __init__(self, app: ASGIApp, console: Console) -> None:
        self._app = app
        self._console = console
        web = console.settings.web
        own = (os.uname().nodename, console.settings.node, web.listen.rpartition(":")[0], *web.hosts)
        self._names = frozenset(_host_of(name) for name in own)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        started = False

        async def send_guarded(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                headers = MutableHeaders(scope=message)
                if scope["path"].startswith(_STATIC) and message["status"] in (200, 304):
                    headers["Cache-Control"] = "max-age=31536000, immutable"
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            app = await self._admitted(request)
            await app(scope, _limited(receive), send_guarded)
        except ClientDisconnect:
            return
        except Exception as error:
            if not isinstance(error, HTTPException):
                log.exception("internal error", path=scope["path"])
            if not started:
                await failure_reply(request, error)(scope, receive, send_guarded)

    async def _admitted(self, request: Request) -> ASGIApp:
        """What answers the request. Raises HTTPException if that is a refusal."""
        path = request.scope["path"]
        self._require_own_host(request)
        _require_own_origin(request)
        if int(request.headers.get("content-length", 0)) > MAX_BODY:
            raise HTTPException(413, _TOO_LARGE)
        if path == "/login" or path.startswith(_STATIC):
            return self._app
        if session := await self._session(request):
            request.state.session = session
            return self._app
        if is_api(request):
            raise HTTPException(401, 'send a token, as "Authorization: Bearer TOKEN"', _BEARER)
        wanted = request.scope["raw_path"] + b"?" + request.scope["query_string"]
        query = {"next": wanted.rstrip(b"?")} if request.method in _SAFE_METHODS else {}
        query |= {"expired": "1"} if cookie_name(request) in request.cookies else {}
        return RedirectResponse(f"/login?{urlencode(query)}", 303)

    async def _session(self, request: Request) -> Session | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return await self._console.logins.by_cookie(request.cookies.get(cookie_name(request), ""))
        try:
            return self._console.logins.by_token(token, address_of(request))
        except TooManyTriesError as error:
            raise HTTPException(429, str(error), {"Retry-After": str(error.wait_s)}) from None
        except LoginError as error:
            raise HTTPException(401, str(error), _BEARER) from None

    def _require_own_host(self, request: Request) -> None:
        """Another site could point a name of its own at this address, and so pass for us in a browser."""
        host = _host_of(request.headers.get("host", ""))
        certificate = self._console.certificate
        names = self._names | (certificate.names if certificate else frozenset())
        if not (
            host and (is_loopback(host) or _is_named(host, names) or _is_address(host, request.scope["server"][0]))
        ):
            raise HTTPException(400, f"this console does not answer to the name {host[:100]!r}: add it to web.hosts")


def _require_own_origin(request: Request) -> None:
    """Browsers say where a request comes from. Scripts do not, and need not: they have no cookie to be misused."""
    if request.method in _SAFE_METHODS:
        return
    origin = request.headers.get("origin")
    if origin is None:
        is_own = "authorization" in request.headers or cookie_name(request) not in request.cookies
    else:
        is_own = origin.partition("://")[2].lower() == request.headers["host"].lower()
    if not is_own or request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise HTTPException(403, "this request does not come from the console's own pages")


def _host_of(authority: str) -> str:
    try:
        parts = urlsplit(f"//{authority}")
    except ValueError:
        return ""
    return (parts.hostname or "").rstrip(".") if parts.netloc == authority and "@" not in authority else ""


def _is_named(host: str, names: Collection[str]) -> bool:
    return host in names or f"*.{host.partition('.')[2]}" in names


def _is_address(host: str, own: str) -> bool:
    try:
        return ipaddress.ip_address(host) == ipaddress.ip_address(own.removeprefix("::ffff:"))
    except ValueError:
        return False


def _limited(receive: Receive) -> Receive:
    """A body that is sent in chunks does not announce its size."""
    size = 0

    async def receive_some() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_BODY:
            raise HTTPException(413, _TOO_LARGE)
        return message

    return receive_some
