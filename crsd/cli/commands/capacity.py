"""`crsd capacity`."""

from pathlib import Path
from typing import Annotated

import typer

from crsd.cli.common import ConfigOption, JsonOption, print_json, settings_from
from crsd.model.errors import InputError


def capacity(
    source: Annotated[
        Path | None,
        typer.Argument(
            metavar="CLUSTER",
            help="A file as for `plan`, or a folder that `snapshot --history` has saved [default: ask the leader].",
        ),
    ] = None,
    maxcpu: Annotated[
        str | None, typer.Option("--maxcpu", metavar="CORES", help="With --maxmem: the new guests' cores.")
    ] = None,
    maxmem: Annotated[
        str | None, typer.Option("--maxmem", metavar="SIZE", help="Count how many more guests of this size fit.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show which failures the cluster survives, how many more guests fit, and when room runs out."""
    from crsd.cli.views.capacity import print_capacity
    from crsd.cli.views.layout import report_console
    from crsd.model.words.options import option_value, parse_cores, parse_memory

    if maxcpu is not None and maxmem is None:
        raise InputError("needs the guests' memory too: add --maxmem SIZE", place="--maxcpu")
    cores = 1.0 if maxcpu is None else option_value("--maxcpu", parse_cores, maxcpu)
    size = None if maxmem is None else option_value("--maxmem", parse_memory, maxmem)
    if size == 0:
        raise InputError("must be above 0, such as 8GiB", place="--maxmem")
    settings = settings_from(config)
    if source is None:
        from crsd.client.api import Client, call

        result = call(settings, Client.capacity, cores, size)
    else:
        from crsd.client.offline import capacity_of

        result = capacity_of(source, settings, cores, size)
    if as_json:
        print_json(result)
    else:
        print_capacity(report_console(), result, cores, size or 0, live=source is None)
