"""`crsd demo`."""

from functools import partial
from typing import Annotated

import typer

from crsd.cli.common import ConfigOption, JsonOption, print_json, settings_from
from crsd.model.errors import InputError


def demo(
    duration: Annotated[str, typer.Option("--duration", metavar="DURATION", help="How long it runs.")] = "60s",
    broker: Annotated[
        str | None, typer.Option(metavar="URL", help="Use this broker in place of the embedded one.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Watch crsd even out a simulated cluster. Touches no real one."""
    import uvloop

    from crsd.cli.values import option_value
    from crsd.cli.views.demo import demo_display, summary
    from crsd.cli.views.layout import report_console
    from crsd.demo.run import run_demo
    from crsd.model.units import parse_duration
    from crsd.settings.addresses import parse_broker
    from crsd.settings.schema import Settings

    duration_s = option_value("--duration", parse_duration, duration)
    if not duration_s:
        raise InputError("must be more than 0s", place="--duration")
    if broker is not None:
        option_value("--broker", parse_broker, broker)
    # The file of a real installation is read only when it is named.
    given = settings_from(config) if config else Settings(node="demo")
    out = report_console(stderr=as_json)
    state = uvloop.run(run_demo(given, broker, duration_s, partial(demo_display, out)))
    out.print(summary(state))
    if as_json:
        print_json(state.result())
