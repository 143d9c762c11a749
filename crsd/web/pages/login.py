"""Logging in and out."""

import re
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Request
from pydantic import BaseModel, Field
from starlette.responses import HTMLResponse, RedirectResponse, Response

from crsd.model.errors import UnavailableError
from crsd.web.console import address_of, console_of, cookie_name
from crsd.web.logins.person import LoginError, TooManyTriesError
from crsd.web.logins.proxmox import Ticket
from crsd.web.logins.sessions import Session
from crsd.web.pages.templates import TEMPLATES

router = APIRouter()

Typed = Annotated[str, Field(max_length=4096)]


class LoginForm(BaseModel):
    """A token, or an account's first or second step."""

    next: str = "/"
    token: Typed = ""
    username: Typed = ""
    realm: Typed = ""
    password: Typed = ""
    challenge: Typed = ""
    factor: Literal["totp", "recovery", "yubico"] = "totp"
    code: Typed = ""


@router.get("/login")
async def login_page(request: Request, next: str = "/", expired: str = "", token: str = "") -> Response:
    form = LoginForm(next=next)
    # A token in an address ends up in browsers' histories, which will do for the demo alone.
    if token and console_of(request).is_demo:
        return await log_in(request, LoginForm(next=next, token=token[:4096]))
    return await _page(request, form, note="Your login has expired." if expired else "")


@router.post("/login")
async def log_in(request: Request, form: Annotated[LoginForm, Form()]) -> Response:
    try:
        outcome = await _attempt(request, form)
    except TooManyTriesError as error:
        page = await _page(request, form, error=str(error), http_status=429)
        page.headers["Retry-After"] = str(error.wait_s)
        return page
    except (LoginError, UnavailableError) as error:
        return await _page(request, form, error=str(error), http_status=401 if isinstance(error, LoginError) else 503)
    if isinstance(outcome, Ticket):
        return await _page(request, LoginForm(next=form.next, username=outcome.user, challenge=outcome.value))
    logins = console_of(request).logins
    logins.close(request.cookies.get(cookie_name(request), ""))
    reply = RedirectResponse(form.next if re.fullmatch(r"/(?!/)[!-\[\]-~]*", form.next) else "/", 303)
    # Behind a proxy, only the browser knows whether it speaks TLS.
    is_tls = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
    reply.set_cookie(cookie_name(request), logins.open(outcome, address_of(request)), secure=is_tls, httponly=True)
    return reply


@router.post("/logout")
async def log_out(request: Request) -> Response:
    console_of(request).logins.close(request.cookies.get(cookie_name(request), ""))
    reply = RedirectResponse("/login", 303)
    reply.delete_cookie(cookie_name(request))
    return reply


async def _attempt(request: Request, form: LoginForm) -> Session | Ticket:
    logins = console_of(request).logins
    user = form.username.strip()
    if not user:
        return logins.by_token(form.token, address_of(request))
    if form.challenge:
        challenge = Ticket(user, form.challenge, needs_factor=True)
        return await logins.by_factor(challenge, form.factor, "".join(form.code.split()), address_of(request))
    # People type root@pam whatever the list shows, but a name from a directory may hold an @ of its own.
    realms = await logins.realms()
    has_realm = "@" in user and (not realms or user.rpartition("@")[2] in realms)
    account = user if has_realm else f"{user}@{form.realm or 'pam'}"
    return await logins.by_password(account, form.password, address_of(request))


async def _page(
    request: Request, form: LoginForm, *, note: str = "", error: str = "", http_status: int = 200
) -> Response:
    console = console_of(request)
    text = TEMPLATES.get_template("login.html").render(
        form=form,
        note=note,
        error=error,
        realms=await console.logins.realms(),
        has_accounts=console.logins.accounts is not None,
        is_demo=console.is_demo,
        takes_tokens=console.logins.takes_tokens,
    )
    return HTMLResponse(text.encode(errors="replace"), http_status)
