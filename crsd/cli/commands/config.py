"""`crsd config set`, `unset` and `show`: the settings of the whole cluster."""

from typing import Annotated

import typer

from crsd.cli.common import (
    ConfigOption,
    JsonOption,
    ReasonOption,
    print_json,
    print_order,
    print_warning,
    settings_from,
)

app = typer.Typer(help="Change or show the settings of the whole cluster.", no_args_is_help=True, rich_markup_mode=None)

KeyArgument = Annotated[
    str, typer.Argument(metavar="KEY", help="Such as balancer.mode, nodes.pve1.reserve or guests.db01.automation.")
]


@app.command("set")
def set_value(
    key: KeyArgument,
    value: Annotated[str, typer.Argument(metavar="VALUE", help="Such as auto, 85% or 2h; for a list, a,b.")],
    reason: ReasonOption = "",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Set a key of [balancer], [limits], [nodes] or [guests] for the whole cluster, above the files."""
    from crsd.client.api import Client, call

    print_order(call(settings_from(config), Client.set_setting, key, value, reason=reason), as_json)


@app.command()
def unset(
    key: KeyArgument, reason: ReasonOption = "", config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Leave a key to the files again."""
    from crsd.client.api import Client, call

    print_order(call(settings_from(config), Client.unset_setting, key, reason=reason), as_json)


@app.command()
def show(
    key: Annotated[str, typer.Argument(metavar="[KEY]", help="Only this key or table.", show_default=False)] = "",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the settings that the leader works with, and where each comes from."""
    from crsd.cli.views.layout import report_console
    from crsd.cli.views.orders.config import settings_view
    from crsd.client.api import Client, call

    result = call(settings_from(config), Client.show_settings, key)
    if as_json:
        print_json(result)
        return
    report_console().print(settings_view(result))
    for warning in result.warnings:
        print_warning(warning)
