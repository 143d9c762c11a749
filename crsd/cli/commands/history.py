"""`crsd history` and `crsd report`: what was done, one by one and in sum."""

from pathlib import Path
from typing import Annotated

import typer

from crsd.cli.common import ConfigOption, JsonOption, print_json, print_warning, settings_from
from crsd.model.errors import InputError

MOST_SHOWN = 500
MOST_AS_JSON = 2000

_SINCE_HELP = "A span such as 12h, 30d or 1y, or a date such as 2026-03-01."


def history(
    guest: Annotated[str | None, typer.Argument(metavar="[GUEST]", help="Only this sid, VMID or name.")] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help=_SINCE_HELP)] = None,
    node: Annotated[str | None, typer.Option("--node", metavar="NODE", help="Only from or to this node.")] = None,
    last: Annotated[
        int | None,
        typer.Option("--last", metavar="N", min=1, help=f"Only the latest N [default: 500; {MOST_AS_JSON} as JSON]."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="However many there are.")] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List a year's migrations, by anyone, with their reason, outcome and effect; and the orders given."""
    from crsd.client.api import Client, call
    from crsd.model.words.options import option_value
    from crsd.model.words.text import count
    from crsd.report.since import parse_since

    if last and everything:
        raise InputError("give either --last or --all")
    for name, word in (("GUEST", guest), ("--node", node)):
        if word is not None and not word.strip():
            raise InputError("is empty", place=name)
    start = 0.0 if since is None else option_value("--since", parse_since, since)
    limit = None if everything else last or (MOST_AS_JSON if as_json else MOST_SHOWN)
    result = call(settings_from(config), Client.archive, guest or "", node or "", start, limit)
    if as_json:
        print_json(result)
    else:
        from crsd.cli.views.history import print_history

        print_history(result, narrowed=bool(guest or node or since))
    for warning in result.warnings:
        print_warning(warning)
    for omitted, noun in ((result.omitted, "older migration"), (result.omitted_orders, "older order")):
        if omitted and not last:
            print_warning(f"this leaves out {count(omitted, noun)}: ask for less, or give --last N or --all")


def report(
    since: Annotated[str, typer.Option(metavar="WHEN", help=_SINCE_HELP)] = "30d",
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write it as one page, with charts.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Sum a period up: migrations, failures, overload, and the guests that moved most."""
    from crsd.cli.views.layout import cell, report_console
    from crsd.cli.views.report import report_view
    from crsd.client.api import Client, call
    from crsd.model.words.options import option_value
    from crsd.report.since import parse_since

    start = option_value("--since", parse_since, since)
    result = call(settings_from(config), Client.report, start)
    if html:
        from crsd.report.page import report_page

        try:
            html.write_text(report_page(result), encoding="utf-8")
        except OSError as error:
            raise InputError(f"cannot be written: {error.strerror}", file=html) from None
    if as_json:
        print_json(result)
    else:
        report_console().print(report_view(result), *([cell(f"\nWrote {html}.")] if html else []))
    for warning in result.warnings:
        print_warning(warning)
