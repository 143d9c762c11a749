"""`crsd advice`, `approve`, `dismiss` and `move`."""

from typing import Annotated

import typer

from crsd.cli.common import (
    ConfigOption,
    DryRunOption,
    GuestArgument,
    JsonOption,
    ReasonOption,
    TimeoutOption,
    WaitOption,
    print_json,
    print_order,
    settings_from,
)
from crsd.model.errors import InputError
from crsd.model.words.text import split_list

_IDS = typer.Argument(metavar="ID...", help="Moves, as `crsd advice` lists them.")


def advice(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show every move that crsd would make, and why."""
    from crsd.cli.views.layout import report_console
    from crsd.cli.views.orders.moves import print_advice
    from crsd.client import moves
    from crsd.client.api import call

    result = call(settings_from(config), moves.advice)
    if as_json:
        print_json(result)
    else:
        print_advice(report_console(), result)


def approve(
    ids: Annotated[list[str] | None, _IDS] = None,
    every: Annotated[bool, typer.Option("--all", help="All that is advised now.")] = False,
    wait: WaitOption = False,
    timeout: TimeoutOption = None,
    reason: ReasonOption = "",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make advised moves, in any mode, if the gate still admits them when their turn comes."""
    from crsd.cli.values import wait_of
    from crsd.cli.views.orders.moves import showing_moves
    from crsd.client import moves
    from crsd.client.api import call

    if every == bool(ids):
        raise InputError("give either the ids that `crsd advice` shows, or --all")
    wait_s = wait_of(wait, timeout)
    chosen = _split(ids) if ids else None
    with showing_moves(as_json) as view:
        view.end(call(settings_from(config), moves.approve, chosen, reason=reason, wait_s=wait_s, notify=view.show))


def dismiss(
    ids: Annotated[list[str], _IDS],
    length: Annotated[str | None, typer.Option("--for", metavar="DURATION", help="For how long [default: 1d].")] = None,
    reason: ReasonOption = "",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Stop advising and making a move for a while."""
    from crsd.cli.values import length_of
    from crsd.client import moves
    from crsd.client.api import call

    print_order(call(settings_from(config), moves.dismiss, _split(ids), length_of(length), reason=reason), as_json)


def move(
    guest: GuestArgument,
    node: Annotated[str | None, typer.Argument(metavar="[NODE]", help="Where to [default: the best target].")] = None,
    wait: WaitOption = False,
    timeout: TimeoutOption = None,
    dry_run: DryRunOption = False,
    reason: ReasonOption = "",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Move one guest through the gate, in any mode. Balancing then leaves it there for a day."""
    from crsd.cli.values import wait_of
    from crsd.cli.views.orders.moves import showing_moves
    from crsd.client import moves
    from crsd.client.api import call

    wait_s = wait_of(wait, timeout, dry_run=dry_run)
    settings = settings_from(config)
    with showing_moves(as_json) as view:
        view.end(
            call(settings, moves.move, guest, node, dry_run=dry_run, reason=reason, wait_s=wait_s, notify=view.show)
        )


def _split(words: list[str]) -> list[str]:
    return [part for word in words for part in split_list(word) or [word]]
