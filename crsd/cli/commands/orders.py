"""`crsd drain`, `undrain`, `pause`, `resume` and `retry`. Giving any of them twice is harmless."""

from typing import TYPE_CHECKING, Annotated

import typer

from crsd.cli.common import (
    INCOMPLETE,
    ConfigOption,
    DoubleUpOption,
    GuestArgument,
    JsonOption,
    print_json,
    settings_from,
)
from crsd.model.errors import InputError
from crsd.model.text import printable

if TYPE_CHECKING:
    from crsd.client.results import OrderResult

DEFAULT_TIMEOUT = "1h"

NodesArgument = Annotated[list[str], typer.Argument(metavar="NODE...", help="One node or several.")]


def drain(
    nodes: NodesArgument,
    wait: Annotated[bool, typer.Option("--wait", help="Show progress until the drain has ended.")] = False,
    timeout: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help=f"Wait this long at most; implies --wait [default: {DEFAULT_TIMEOUT}]."),
    ] = None,
    ceiling: Annotated[
        str | None, typer.Option(metavar="SHARE", help="How full the drain may make a node, such as 95%.")
    ] = None,
    double_up: DoubleUpOption = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the moves, and make none.")] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Empty a node, and keep it empty until `crsd undrain`."""
    from crsd.cli.values import option_value, parse_ceiling
    from crsd.cli.views.drain import DrainView, print_dry_run
    from crsd.cli.views.layout import report_console
    from crsd.client.api import call
    from crsd.client.drain import drain as run_drain
    from crsd.client.drain import plan_drain
    from crsd.client.trial import noting_unused_settings
    from crsd.model.units import parse_duration

    share = None if ceiling is None else option_value("--ceiling", parse_ceiling, ceiling)
    timeout_s = option_value("--timeout", parse_duration, DEFAULT_TIMEOUT if timeout is None else timeout)
    wait = wait or timeout is not None
    if wait and dry_run:
        raise InputError("moves nothing, so there is nothing to wait for: leave out one of them", place="--dry-run")
    settings = settings_from(config)
    names = tuple(dict.fromkeys(nodes))
    out = report_console(stderr=as_json)
    if dry_run:
        plan = call(settings, plan_drain, names, share, double_up)
        if config:
            plan = call(settings, noting_unused_settings, plan, config)
        if as_json:
            print_json(plan)
        else:
            print_dry_run(out, plan)
        raise typer.Exit(0 if plan.complete else INCOMPLETE)
    view = DrainView(out, names)
    with view.progress():
        wait_s = timeout_s if wait else None
        result = call(settings, run_drain, names, ceiling=share, double_up=double_up, wait_s=wait_s, notify=view.show)
    if as_json:
        print_json(result)
    else:
        view.print_result(result)
    if result.leaves_guests:
        raise typer.Exit(INCOMPLETE)


def undrain(nodes: NodesArgument, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Put a drained node back in service."""
    from crsd.client.api import Client, call

    _print(call(settings_from(config), Client.undrain, tuple(dict.fromkeys(nodes))), as_json)


def pause(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Start no new migration, not even for a drain. Those under way go on."""
    from crsd.client.api import Client, call

    _print(call(settings_from(config), Client.pause), as_json)


def resume(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """End a pause."""
    from crsd.client.api import Client, call

    _print(call(settings_from(config), Client.resume), as_json)


def retry(sid: GuestArgument, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Release a parked guest, and forget its failures."""
    from crsd.client.api import Client, call

    _print(call(settings_from(config), Client.retry, sid), as_json)


def _print(result: "OrderResult", as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        print(printable(result.message))
