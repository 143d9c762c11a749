"""One request for a page: who asks, what the leader has answered so far, and the reply."""

import contextlib
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Annotated, Any, Generic, TypeVar
from zoneinfo import ZoneInfo

from fastapi import Depends, Request
from starlette.responses import HTMLResponse

from crsd.client.results import StatusResult
from crsd.model.errors import InputError, UnavailableError
from crsd.transport.clock import now
from crsd.web.answers import Answer
from crsd.web.console import console_of, session_of
from crsd.web.pages.templates import TEMPLATES

PATIENCE_S = 0.4
"""After this a page is shown with what there is, and fetches the rest."""
REPEAT_HEADER = "crsd-repeat"
ZONE_COOKIE = "crsd-zone"

Value = TypeVar("Value")


class Visit:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.console = console_of(request)
        self.session = session_of(request)
        self.zone = _zone(request)
        self.status: Answer[StatusResult] = Answer()
        self._is_repeat = REPEAT_HEADER in request.headers
        self._until_s = now() + PATIENCE_S
        self._answers: list[Answer[Any]] = []

    async def begin(self) -> None:
        self.console.visited_s = now()
        self.status = await self.console.answers.status(self._until_s)
        self._answers.append(self.status)

    async def ask(self, question: Callable[..., Awaitable[Value]], *arguments: Hashable) -> Answer[Value]:
        answer = await self.console.answers.get(question, *arguments, until_s=self._until_s, is_repeat=self._is_repeat)
        self._answers.append(answer)
        return answer

    async def ask_afresh(self, question: Callable[..., Awaitable[Value]], *arguments: Hashable) -> Answer[Value]:
        """For what someone is about to confirm, where waiting is better than an old answer."""
        answer = await self.ask(question, *arguments)
        if answer.is_superseded:
            answer = Answer()
            self._answers.append(answer)
        return answer

    def page(self, template: str, http_status: int = 200, **facts: object) -> HTMLResponse:
        notices = self.session.notices
        if self._is_repeat:
            notices = []
        else:
            self.session.notices = []
        oldest = min((answer.at for answer in self._answers if answer.value is not None), default=None)
        lost = self.status.error
        text = TEMPLATES.get_template(template).render(
            status=self.status.value,
            lost=lost if isinstance(lost, UnavailableError) else None,
            oldest=oldest,
            age_s=0 if oldest is None else round(time.time() - oldest),
            pending=any(answer.is_pending for answer in self._answers),
            person=self.session.person,
            notices=notices,
            cluster=self.console.settings.cluster,
            is_demo=self.console.is_demo,
            zone=self.zone,
            query=dict(self.request.query_params),
            **facts,
        )
        return HTMLResponse(text.encode(errors="replace"), http_status)

    def missing(self, section: str, error: InputError) -> HTMLResponse:
        """It stays live, since a node or a guest may be gone only for a moment."""
        return self.page("parts/missing.html", 200 if self._is_repeat else 404, section=section, cause=str(error))


async def _begun(request: Request) -> Visit:
    visit = Visit(request)
    await visit.begin()
    return visit


Visiting = Annotated[Visit, Depends(_begun)]


def _zone(request: Request) -> tzinfo:
    """The script tells the browser's."""
    with contextlib.suppress(KeyError, ValueError, OSError):
        return ZoneInfo(request.cookies[ZONE_COOKIE])
    return UTC


@dataclass(frozen=True, slots=True)
class Sheet(Generic[Value]):
    """One page of a long list. `first` counts from 1."""

    rows: Sequence[Value]
    number: int
    first: int
    total: int

    @property
    def last(self) -> int:
        return self.first + len(self.rows) - 1


def sheet_of(rows: Sequence[Value], number: int, size: int) -> Sheet[Value]:
    """The list may have shrunk since the link was made, so any number gives a page."""
    number = max(min(number, -(-len(rows) // size)), 1)
    start = (number - 1) * size
    return Sheet(rows[start : start + size], number, start + 1, len(rows))
