"""`crsd drain`, `undrain`, `pause`, `resume`, `pin`, `unpin` and `retry`. Giving any of them twice is harmless."""

from typing import Annotated

import typer

from crsd.cli.common import (
    INCOMPLETE,
    ConfigOption,
    DoubleUpOption,
    DryRunOption,
    JsonOption,
    ReasonOption,
    TimeoutOption,
    WaitOption,
    print_json,
    print_order,
    settings_from,
)
from crsd.model.errors import InputError

ForOption = Annotated[
    str | None, typer.Option("--for", metavar="DURATION", help="End by itself after so long, such as 2h or 3d.")
]
GuestsArgument = Annotated[list[str], typer.Argument(metavar="GUEST...", help="Each by its sid, VMID or name.")]
NodesArgument = Annotated[list[str], typer.Argument(metavar="NODE...", help="One node or several.")]


def drain(
    nodes: NodesArgument,
    wait: WaitOption = False,
    timeout: TimeoutOption = None,
    ceiling: Annotated[
        str | None, typer.Option(metavar="SHARE", help="How full the drain may make a node, such as 95%.")
    ] = None,
    double_up: DoubleUpOption = False,
    dry_run: DryRunOption = False,
    reason: ReasonOption = "",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Empty a node, and keep it empty until `crsd undrain`."""
    from crsd.cli.values import wait_of
    from crsd.cli.views.layout import report_console
    from crsd.cli.views.orders.drain import DrainView, print_dry_run
    from crsd.client.api import call
    from crsd.client.drain import drain as run_drain
    from crsd.client.drain import plan_drain
    from crsd.client.trial import noting_unused_settings
    from crsd.model.words.options import option_value, parse_ceiling

    share = None if ceiling is None else option_value("--ceiling", parse_ceiling, ceiling)
    wait_s = wait_of(wait, timeout, dry_run=dry_run)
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
        result = call(
            settings,
            run_drain,
            names,
            ceiling=share,
            double_up=double_up,
            reason=reason,
            wait_s=wait_s,
            outwait_locks=timeout is not None,
            notify=view.show,
        )
    if as_json:
        print_json(result)
    else:
        view.print_result(result)
    if result.leaves_guests:
        raise typer.Exit(INCOMPLETE)


def undrain(
    nodes: NodesArgument,
    restore: Annotated[bool, typer.Option("--restore", help="Bring back the guests that the drain took.")] = False,
    wait: WaitOption = False,
    timeout: TimeoutOption = None,
    reason: ReasonOption = "",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Put a drained node back in service."""
    from crsd.cli.values import wait_of
    from crsd.cli.views.orders.moves import showing_moves
    from crsd.client import moves
    from crsd.client.api import Client, call

    names = tuple(dict.fromkeys(nodes))
    wait_s = wait_of(wait, timeout)
    if restore:
        with showing_moves(as_json) as view:
            view.end(call(settings_from(config), moves.restore, names, reason=reason, wait_s=wait_s, notify=view.show))
    elif wait_s is not None:
        raise InputError("has nothing to wait for without --restore", place="--wait")
    else:
        print_order(call(settings_from(config), Client.undrain, names, reason=reason), as_json)


def pause(
    length: ForOption = None, reason: ReasonOption = "", config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Start no new migration, not even for a drain. Those under way go on."""
    from crsd.cli.values import length_of
    from crsd.client.api import Client, call

    print_order(call(settings_from(config), Client.pause, length_of(length), reason=reason), as_json)


def resume(reason: ReasonOption = "", config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """End a pause."""
    from crsd.client.api import Client, call

    print_order(call(settings_from(config), Client.resume, reason=reason), as_json)


def pin(
    guests: GuestsArgument,
    length: ForOption = None,
    until: Annotated[str | None, typer.Option(metavar="DATE", help="End at this time, such as 2027-03-01.")] = None,
    reason: ReasonOption = "",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Keep guests where they are. Only a drain moves them."""
    from crsd.cli.values import length_of
    from crsd.client.api import Client, call

    print_order(call(settings_from(config), Client.pin, guests, length_of(length, until), reason=reason), as_json)


def unpin(
    guests: GuestsArgument, reason: ReasonOption = "", config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """End a pin."""
    from crsd.client.api import Client, call

    print_order(call(settings_from(config), Client.unpin, guests, reason=reason), as_json)


def retry(
    sid: Annotated[str | None, typer.Argument(metavar="GUEST", help="Its sid, VMID or name.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every guest that is parked or has failed.")] = False,
    reason: ReasonOption = "",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Release a parked guest, and forget its failures."""
    from crsd.client.api import Client, call

    if every == (sid is not None):
        raise InputError("give either a GUEST or --all")
    if sid is None:
        print_order(call(settings_from(config), Client.retry_all, reason=reason), as_json)
    else:
        print_order(call(settings_from(config), Client.retry, sid, reason=reason), as_json)
