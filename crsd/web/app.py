"""Puts the routes together, behind the guards."""

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.gzip import GZipMiddleware
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from crsd.model.errors import InputError, UnavailableError
from crsd.version import VERSION
from crsd.web import api
from crsd.web.console import API, Console
from crsd.web.failure import failure_reply
from crsd.web.guards import Guards
from crsd.web.pages import cluster, guests, history, login, ordering, planning, settings


def make_app(console: Console) -> ASGIApp:
    app = FastAPI(
        title="crsd",
        version=VERSION,
        description="Each route gives what the command of its name prints with `--json`.",
        openapi_url=f"{API}/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.console = console
    for kind in (HTTPException, RequestValidationError, InputError, UnavailableError, Exception):
        app.add_exception_handler(kind, failure_reply)
    app.include_router(api.router, prefix=API)
    for page in (login, cluster, guests, history, planning, settings, ordering):
        app.include_router(page.router, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[("crsd.web", "static")]))
    return Guards(GZipMiddleware(app, compresslevel=3), console)
