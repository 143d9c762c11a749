"""Logs people in, and knows them again by their cookie or their token. Nothing is stored, and no password kept."""

import contextlib
import math
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import structlog

from crsd.drivers.choose import driver_name
from crsd.model.errors import InputError, UnavailableError
from crsd.settings.schema import Settings
from crsd.transport.clock import now
from crsd.web.logins.person import LoginError, Person, TooManyTriesError
from crsd.web.logins.proxmox import TICKET_LIFE_S, ProxmoxAccounts, Ticket
from crsd.web.logins.throttle import Throttle
from crsd.web.logins.tokens import fingerprint, read_tokens

RECHECK_S = 60.0
"""How long a change of privileges in Proxmox VE may go unnoticed."""
RENEW_S = 900.0
MOST_SESSIONS_EACH = 50
MOST_KNOWN = 10_000

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Notice:
    """What an order did. `level` is 'good', 'warning' or 'critical'."""

    level: str
    text: str
    details: tuple[str, ...] = ()
    at: float = field(default_factory=time.time)


@dataclass(slots=True)
class Session:
    person: Person
    began_s: float
    ticket: Ticket | None = None
    renewed_s: float = 0.0
    checked_s: float = 0.0
    notices: list[Notice] = field(default_factory=list)
    """For the next page to show."""


class Logins:
    def __init__(self, settings: Settings) -> None:
        self._life_s = settings.web.session
        self._tokens = read_tokens(settings)
        self.accounts = ProxmoxAccounts(settings.agent.proxmox) if driver_name(settings) == "proxmox" else None
        self._sessions: dict[bytes, Session] = {}
        self._throttle = Throttle()
        self._known: set[tuple[str, Person]] = set()
        self._realms: dict[str, str] = {}
        self._realms_due_s = -math.inf
        if not (self._tokens or self.accounts):
            raise InputError("nobody could log in: without Proxmox VE, add a [[web.tokens]] table", place="web.tokens")

    @property
    def takes_tokens(self) -> bool:
        return bool(self._tokens)

    async def realms(self) -> dict[str, str]:
        """Those of Proxmox VE, as last seen. Anyone can call for the login page, so it is seldom asked."""
        if self.accounts and now() >= self._realms_due_s:
            self._realms_due_s = now() + RECHECK_S
            with contextlib.suppress(LoginError, UnavailableError):
                self._realms = await self.accounts.realms()
        return self._realms

    def by_token(self, token: str, address: str) -> Session:
        """A script that has been here before is not locked out by another's mistakes at the same address."""
        person = self._tokens.get(fingerprint(token.strip()))
        if person is None or (address, person) not in self._known:
            with self._trying(address):
                if person is None:
                    raise LoginError("this token is not known")
            if len(self._known) < MOST_KNOWN:
                self._known.add((address, person))
        return Session(person, now())

    async def by_password(self, user: str, password: str, address: str) -> Session | Ticket:
        """A ticket is the challenge for `by_factor`."""
        with self._trying(address, user):
            ticket = await self._proxmox().log_in(user, password)
            return ticket if ticket.needs_factor else await self._of_ticket(ticket)

    async def by_factor(self, challenge: Ticket, kind: str, code: str, address: str) -> Session:
        with self._trying(address, challenge.user):
            return await self._of_ticket(await self._proxmox().answer(challenge, kind, code))

    def open(self, session: Session, address: str) -> str:
        """Remember the session, and give its cookie."""
        own = [key for key, other in self._sessions.items() if other.person.name == session.person.name]
        ended = [key for key, other in self._sessions.items() if self._has_ended(other)]
        for key in {*ended, *own[: 1 - MOST_SESSIONS_EACH]}:
            del self._sessions[key]
        cookie = secrets.token_urlsafe(32)
        self._sessions[fingerprint(cookie)] = session
        log.info("logged in", person=session.person.name, role=session.person.role, address=address)
        return cookie

    def close(self, cookie: str) -> None:
        self._sessions.pop(fingerprint(cookie), None)

    async def by_cookie(self, cookie: str) -> Session | None:
        session = self._sessions.get(fingerprint(cookie))
        if session and not self._has_ended(session) and await self._still_holds(session):
            return session
        self.close(cookie)
        return None

    def _has_ended(self, session: Session) -> bool:
        lapsed = session.ticket is not None and now() >= session.renewed_s + TICKET_LIFE_S
        return lapsed or now() >= session.began_s + self._life_s

    async def _still_holds(self, session: Session) -> bool:
        """While Proxmox VE cannot be asked, a login lasts as long as its ticket: that is when the console is needed."""
        if session.ticket is None or now() < session.checked_s + RECHECK_S:
            return True
        session.checked_s = now()
        try:
            if now() >= session.renewed_s + RENEW_S:
                session.ticket = await self._proxmox().renew(session.ticket)
                session.renewed_s = now()
            session.person = Person(session.person.name, await self._proxmox().role(session.ticket))
        except LoginError:
            return False
        except UnavailableError as error:
            log.warning("login not checked", person=session.person.name, why=str(error))
        return True

    async def _of_ticket(self, ticket: Ticket) -> Session:
        person = Person(ticket.user, await self._proxmox().role(ticket))
        return Session(person, now(), ticket, renewed_s=now(), checked_s=now())

    def _proxmox(self) -> ProxmoxAccounts:
        if self.accounts is None:
            raise LoginError("there is no Proxmox VE here: log in with a token")
        return self.accounts

    @contextlib.contextmanager
    def _trying(self, address: str, user: str = "") -> Iterator[None]:
        keys = (f"from {address}", *([f"as {user.casefold()}"] if user else []))
        if wait_s := self._throttle.admit(keys, now()):
            raise TooManyTriesError(wait_s)
        try:
            yield
        except LoginError as error:
            # The name is left out, since people type their password there by mistake.
            log.warning("login refused", address=address, why=str(error))
            raise
        self._throttle.forgive(keys)
