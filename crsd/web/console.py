"""What all requests share, and what a request says about itself."""

import math

from starlette.requests import Request

from crsd.settings.schema import Settings
from crsd.transport.credentials import login_for
from crsd.web.answers import Answers
from crsd.web.logins.sessions import Logins, Session
from crsd.web.tls import Certificate
from crsd.web.trials import Trials

API = "/api/v1"


class Console:
    """Raises InputError if nobody could log in, or if it could not log in to the broker itself."""

    def __init__(self, settings: Settings, *, is_demo: bool = False) -> None:
        login_for(settings, "operator")
        self.settings = settings
        self.is_demo = is_demo
        self.logins = Logins(settings)
        self.answers = Answers(settings)
        self.trials = Trials()
        self.certificate: Certificate | None = None
        self.visited_s = -math.inf
        """When a page was last shown, or brought up to date."""

    async def close(self) -> None:
        await self.trials.close()
        await self.answers.close()


def console_of(request: Request) -> Console:
    console: Console = request.app.state.console
    return console


def session_of(request: Request) -> Session:
    """The guards have put it there."""
    session: Session = request.state.session
    return session


def is_api(request: Request) -> bool:
    path: str = request.scope["path"]
    return path.startswith("/api/")


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""


def cookie_name(request: Request) -> str:
    """Cookies ignore ports, and one machine may show several consoles, as through SSH tunnels."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"crsd-{port}" if port.isascii() and port.isdigit() else "crsd"
