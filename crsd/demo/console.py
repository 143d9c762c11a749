"""The console of the demo's cluster, on a free port of this machine."""

import contextlib
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass

from crsd.settings.schema import Settings
from crsd.settings.web import TokenSettings, WebSettings
from crsd.transport.clock import now
from crsd.web.console import Console
from crsd.web.server import serving

OPEN_S = 120.0
"""A tab that is out of sight asks nothing, so a console counts as open for this long after it was last seen."""


@dataclass(frozen=True, slots=True)
class DemoConsole:
    """`address` logs in with `token`."""

    address: str
    token: str
    _console: Console

    @property
    def is_open(self) -> bool:
        return now() < self._console.visited_s + OPEN_S


@contextlib.asynccontextmanager
async def demo_console(settings: Settings) -> AsyncIterator[DemoConsole]:
    token = secrets.token_urlsafe(16)
    file = settings.state_dir.parent / "web.token"
    file.write_text(token)
    web = WebSettings(listen="127.0.0.1:0", tokens=(TokenSettings(name="you", role="operator", token_file=str(file)),))
    console = Console(settings.model_copy(update={"web": web}), is_demo=True)
    async with serving(console) as address:
        yield DemoConsole(f"{address}/login?token={token}", token, console)
