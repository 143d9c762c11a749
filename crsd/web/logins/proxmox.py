"""Asks Proxmox VE who someone is, and what they may do."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import httpx

from crsd.drivers.proxmox.access import tls_context
from crsd.drivers.proxmox.values import rows, table
from crsd.model.errors import InputError, UnavailableError
from crsd.settings.schema import ProxmoxSettings
from crsd.settings.web import Role
from crsd.web.logins.person import LoginError

VIEWER = frozenset({"Sys.Audit", "VM.Audit"})
OPERATOR = VIEWER | {"VM.Migrate", "Sys.Modify"}
TICKET_LIFE_S = 7200.0
_TIMEOUT_S = 15.0


@dataclass(frozen=True, slots=True)
class Ticket:
    """While it `needs_factor`, it is only the challenge for the second step, and no login."""

    user: str
    value: str = field(repr=False)
    needs_factor: bool = False


class ProxmoxAccounts:
    """Each method raises LoginError if Proxmox VE says no, and UnavailableError if it cannot be asked."""

    def __init__(self, settings: ProxmoxSettings) -> None:
        if not settings.url.startswith("https://"):
            raise InputError(f"{settings.url} would get passwords unencrypted: use https://", place="agent.proxmox.url")
        self._settings = settings

    async def realms(self) -> dict[str, str]:
        """The descriptions of the realms that take a password, by name, the default first."""
        listed = sorted(rows(await self._ask("GET", "/access/domains")), key=lambda row: not row.get("default"))
        return {
            str(row.get("realm")): str(row.get("comment") or row.get("realm"))
            for row in listed
            if row.get("type") != "openid"
        }

    async def log_in(self, user: str, password: str) -> Ticket:
        return await self._ticket({"username": user, "password": password})

    async def answer(self, challenge: Ticket, kind: str, code: str) -> Ticket:
        """The second step. `kind` is 'totp', 'recovery' or 'yubico'."""
        form = {"username": challenge.user, "password": f"{kind}:{code}", "tfa-challenge": challenge.value}
        return await self._ticket(form)

    async def renew(self, ticket: Ticket) -> Ticket:
        return await self.log_in(ticket.user, ticket.value)

    async def role(self, ticket: Ticket) -> Role:
        if ticket.needs_factor:
            raise LoginError("this account needs its second factor")
        cookie = {"Cookie": f"PVEAuthCookie={quote(ticket.value, safe='')}"}
        # A privilege is held if its key is there: the value only says whether it propagates.
        held = table(table(await self._ask("GET", "/access/permissions", headers=cookie)).get("/")).keys()
        if lacking := sorted(VIEWER - held):
            raise LoginError(f"{ticket.user} lacks {' and '.join(lacking)} on / in Proxmox VE")
        return "operator" if held >= OPERATOR else "viewer"

    async def _ticket(self, form: dict[str, str]) -> Ticket:
        data = table(await self._ask("POST", "/access/ticket", data=form))
        user, value = data.get("username"), data.get("ticket")
        if not (isinstance(user, str) and isinstance(value, str)):
            raise UnavailableError(f"{self._settings.url} does not answer like Proxmox VE")
        return Ticket(user, value, bool(data.get("NeedTFA")) or "!tfa!" in value or value.startswith("PVE:tfa!"))

    async def _ask(self, method: str, path: str, **options: Any) -> object:
        url = self._settings.url.removesuffix("/api2/json")
        try:
            trust = tls_context(url, self._settings.ca_file, self._settings.root)
            async with httpx.AsyncClient(verify=trust, timeout=_TIMEOUT_S, trust_env=False) as client:
                reply = await client.request(method, f"{url}/api2/json{path}", **options)
            if reply.status_code in (400, 401, 403):
                raise LoginError("Proxmox VE does not accept this login")
            return table(reply.raise_for_status().json()).get("data")
        except (httpx.HTTPError, ValueError) as error:
            raise UnavailableError(f"cannot ask Proxmox VE at {url}: {error or 'it does not answer'}") from None
