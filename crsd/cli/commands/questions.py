"""`crsd status` and `crsd explain`: what the leader does, and why."""

import contextlib
import sys
import time
from collections.abc import Generator
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from crsd.cli.common import ConfigOption, GuestArgument, JsonOption, print_json, settings_from
from crsd.model.errors import InputError, UnavailableError

if TYPE_CHECKING:
    from crsd.client.results import StatusResult
    from crsd.settings.schema import Settings

WATCH_S = 2.0


def status(
    watch: Annotated[bool, typer.Option("--watch", help="Keep it up to date until Ctrl-C.")] = False,
    check: Annotated[
        bool,
        typer.Option(
            "--check",
            help="One line for a monitoring system. Exits with 0 if well, 1 on a warning, 2 if critical, 3 if unknown.",
        ),
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the nodes' loads, what the leader is doing, and why."""
    from crsd.cli.views.status import print_status, watch_in_a_pipe, watch_on_screen
    from crsd.client.api import Client, call

    if check and watch:
        raise InputError("--check gives one answer, so it cannot go with --watch")
    settings = settings_from(config)
    if check:
        _check(call(settings, Client.status), as_json=as_json)
    show = print_json if as_json else print_status
    if not watch:
        show(call(settings, Client.status))
        return
    with contextlib.suppress(KeyboardInterrupt), contextlib.closing(_statuses(settings)) as statuses:
        if sys.stdout.isatty() and not as_json:
            watch_on_screen(statuses, WATCH_S)
        else:
            watch_in_a_pipe(statuses, show, as_json=as_json)


def explain(sid: GuestArgument, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Say why a guest last moved, and why it stays or is about to move."""
    from crsd.cli.views.explain import explanation_view
    from crsd.cli.views.layout import report_console
    from crsd.client.api import Client, call

    result = call(settings_from(config), Client.explain, sid)
    if as_json:
        print_json(result)
    else:
        report_console().print(explanation_view(result))


def _check(status: "StatusResult", *, as_json: bool) -> NoReturn:
    from crsd.client.check import EXIT_STATUS, CheckResult

    result = CheckResult.of(status)
    if as_json:
        print_json(result)
    else:
        print(result.line())
    raise typer.Exit(EXIT_STATUS[result.state])


def _statuses(settings: "Settings") -> Generator["StatusResult | UnavailableError", None, None]:
    from crsd.client.api import BlockingClient, Client

    with BlockingClient(settings) as client:
        while True:
            try:
                yield client.call(Client.status)
            except UnavailableError as error:
                yield error
            time.sleep(WATCH_S)
