"""`crsd status`, `crsd history` and `crsd explain`: what the leader does, has done, and why."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, cast

import typer

from crsd.cli.common import ConfigOption, JsonOption, print_json, settings_from
from crsd.model.errors import UnavailableError
from crsd.model.text import printable

if TYPE_CHECKING:
    from crsd.model.moves import Explanation
    from crsd.protocol.operator import Status
    from crsd.settings.schema import Settings

WATCH_S = 2.0

SidArgument = Annotated[str, typer.Argument(metavar="SID", help="The guest, such as vm:100.")]


def status(
    watch: Annotated[bool, typer.Option("--watch", help="Keep it up to date until Ctrl-C.")] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the nodes' loads, what the leader is doing, and why."""
    from crsd.client.asking import ask_once

    settings = settings_from(config)
    if not watch:
        _print_status(cast("Status", ask_once(settings, "status").status), settings, as_json)
        return
    with contextlib.suppress(KeyboardInterrupt):
        if sys.stdout.isatty() and not as_json:
            _watch_on_screen(settings)
        else:
            _watch_in_a_pipe(settings, as_json)


def history(
    last: Annotated[int | None, typer.Option("--last", metavar="N", min=1, help="Only the latest N.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List past migrations, with their reason, outcome and effect."""
    from crsd.cli.views.history import HistoryView
    from crsd.cli.views.listing import report_console
    from crsd.client.asking import ask_once
    from crsd.client.results import records_as_json

    records = ask_once(settings_from(config), "history").records[-(last or 0) :]
    out = report_console()
    if as_json:
        print_json({"migrations": records_as_json(records)})
    else:
        out.print(HistoryView(records) if records else "No migration is on record.")


def explain(sid: SidArgument, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Say why a guest last moved, and why it stays or is about to move."""
    from crsd.cli.views.history import explanation_view
    from crsd.cli.views.listing import report_console
    from crsd.client.asking import ask_once
    from crsd.client.results import explanation_as_json

    reply = ask_once(settings_from(config), "explain", sid=sid)
    out = report_console()
    explanation = cast("Explanation", reply.explanation)
    if as_json:
        print_json(explanation_as_json(explanation, reply.records))
    else:
        out.print(explanation_view(explanation, reply.records))


def _print_status(status: "Status", settings: "Settings", as_json: bool) -> None:
    from crsd.cli.views.listing import report_console
    from crsd.cli.views.status import status_view
    from crsd.client.results import status_as_json

    if as_json:
        print_json(status_as_json(status))
    else:
        out = report_console()
        out.print(status_view(status, settings, plain=out.options.ascii_only))


def _statuses(settings: "Settings") -> Iterator["Status | UnavailableError"]:
    from crsd.client.asking import status_of
    from crsd.client.session import Client

    with Client(settings) as client:
        while True:
            try:
                yield status_of(client)
            except UnavailableError as error:
                yield error
            time.sleep(WATCH_S)


def _watch_in_a_pipe(settings: "Settings", as_json: bool) -> None:
    for news in _statuses(settings):
        if isinstance(news, UnavailableError):
            print(f"crsd: {printable(news)}", file=sys.stderr)
            continue
        if not as_json:
            print(f"--- {time.strftime('%X')}")
        _print_status(news, settings, as_json)
        sys.stdout.flush()


def _watch_on_screen(settings: "Settings") -> None:
    from rich.console import Group
    from rich.live import Live

    from crsd.cli.views.listing import report_console
    from crsd.cli.views.loads import cell
    from crsd.cli.views.status import status_view

    out = report_console()
    view = Group()
    since = ""
    with Live(cell("Asking the leader", "dim"), console=out, screen=True, refresh_per_second=2) as screen:
        for news in _statuses(settings):
            if isinstance(news, UnavailableError):
                top = cell(f"{since and f'As of {since}: '}{news}", "bold red")
            else:
                view = status_view(news, settings, plain=out.options.ascii_only)
                since = time.strftime("%X")
                top = cell(f"{since}, every {WATCH_S:g} s. Ctrl-C ends.", "dim")
            screen.update(Group(top, "", view), refresh=True)
