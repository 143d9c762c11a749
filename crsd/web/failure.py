"""How a request ends that has failed: a status, and the cause as JSON or as a page."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from crsd.model.errors import InputError, UnavailableError
from crsd.web.answers import INTERNAL_ERROR
from crsd.web.console import is_api
from crsd.web.pages.templates import TEMPLATES

_NO_JSON = "the body must be a JSON object, sent with Content-Type: application/json"


def failure_reply(request: Request, error: Exception) -> Response:
    headers = None
    match error:
        case HTTPException():
            status, cause, headers = error.status_code, error.detail, error.headers
        case RequestValidationError():
            status, cause = 400, mistakes((one["loc"][1:], one) for one in error.errors())
        case InputError() | UnavailableError():
            status, cause = 400 if isinstance(error, InputError) else 503, str(error)
        case _:
            status, cause = 500, INTERNAL_ERROR
    if is_api(request):
        return Response(json.dumps({"error": cause}), status, headers, "application/json")
    page = TEMPLATES.get_template("parts/failure.html").render(status=status, cause=cause)
    return HTMLResponse(page.encode(errors="replace"), status, headers)


def mistakes(errors: Iterable[tuple[Sequence[object], Mapping[str, Any]]]) -> str:
    """pydantic's first errors, each with its place in the request."""
    causes = []
    for steps, error in islice(errors, 5):
        place = ".".join(map(str, steps))[:100]
        cause = "unknown key" if error["type"] == "extra_forbidden" else error["msg"].removeprefix("Value error, ")
        if error["type"] == "json_invalid" or (not place and error["type"] != "value_error"):
            causes.append(_NO_JSON)
        else:
            causes.append(f"{place}: {cause}" if place else cause)
    return "; ".join(causes)
