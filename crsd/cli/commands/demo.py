"""`crsd demo`."""

from functools import partial
from typing import Annotated

import typer

from crsd.cli.common import ConfigOption, JsonOption, print_json, settings_from
from crsd.model.errors import InputError

DURATION_S = 60.0


def demo(
    web: Annotated[
        bool, typer.Option("--web", help="Open a larger cluster in the console, advising, until it is stopped.")
    ] = False,
    duration: Annotated[
        str | None,
        typer.Option(
            "--duration", metavar="DURATION", help="How long it runs [default: 60s, or while its console is open]."
        ),
    ] = None,
    broker: Annotated[
        str | None, typer.Option(metavar="URL", help="Use this broker in place of the embedded one.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Watch crsd even out a simulated cluster. Touches no real one."""
    import uvloop

    from crsd.cli.views.demo import demo_display, print_showcase, summary, what_next
    from crsd.cli.views.layout import report_console
    from crsd.demo.run import run_demo, run_showcase
    from crsd.model.words.options import option_value
    from crsd.model.words.units import parse_duration
    from crsd.settings.addresses import parse_broker
    from crsd.settings.schema import Settings

    duration_s = None if duration is None else option_value("--duration", parse_duration, duration)
    if duration_s == 0:
        raise InputError("must be more than 0s", place="--duration")
    if broker is not None:
        option_value("--broker", parse_broker, broker)
    # The file of a real installation is read only when it is named.
    given = settings_from(config) if config else Settings(node="demo")
    if web:
        uvloop.run(run_showcase(given, broker, duration_s, print_json if as_json else print_showcase))
        return
    out = report_console(stderr=as_json)
    display = partial(demo_display, out)
    state = uvloop.run(
        run_demo(given, broker, duration_s or DURATION_S, display, has_console=not as_json, lingers=duration is None)
    )
    out.print(summary(state))
    if as_json:
        print_json(state.result())
    else:
        out.print(what_next())
