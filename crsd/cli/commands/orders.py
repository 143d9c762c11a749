"""`crsd drain`, `undrain`, `pause`, `resume` and `retry`. Giving any of them twice is harmless."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from crsd.cli.commands.questions import SidArgument
from crsd.cli.common import INCOMPLETE, ConfigOption, JsonOption, print_json, settings_from
from crsd.model.errors import InputError
from crsd.model.text import printable

if TYPE_CHECKING:
    from crsd.protocol.operator import Order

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
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the moves, and make none.")] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Empty a node, and keep it empty until `crsd undrain`."""
    from crsd.cli.commands.draining import Draining
    from crsd.cli.values import option_value, parse_ceiling
    from crsd.client.session import Client
    from crsd.model.units import parse_duration

    share = None if ceiling is None else option_value("--ceiling", parse_ceiling, ceiling)
    timeout_s = option_value("--timeout", parse_duration, DEFAULT_TIMEOUT if timeout is None else timeout)
    wait = wait or timeout is not None
    if wait and dry_run:
        raise InputError("moves nothing, so there is nothing to wait for: leave out one of them", place="--dry-run")
    settings = settings_from(config)
    with Client(settings) as client:
        draining = Draining(client, settings, tuple(dict.fromkeys(nodes)), share, as_json=as_json)
        well = draining.rehearse() if dry_run else draining.order(timeout_s if wait else None)
    if not well:
        raise typer.Exit(INCOMPLETE)


def undrain(nodes: NodesArgument, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Put a drained node back in service."""
    _order("undrain", config, as_json, nodes=tuple(dict.fromkeys(nodes)))


def pause(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Start no new migration, not even for a drain. Those under way go on."""
    _order("pause", config, as_json)


def resume(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """End a pause."""
    _order("resume", config, as_json)


def retry(sid: SidArgument, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Release a parked guest, and forget its failures."""
    _order("retry", config, as_json, sid=sid)


def _order(verb: "Order", config: Path | None, as_json: bool, **fields: Any) -> None:
    from crsd.client.asking import ask_once

    text = ask_once(settings_from(config), verb, **fields).text
    if as_json:
        print_json({"order": verb, **fields, "message": text})
    else:
        print(printable(text))
