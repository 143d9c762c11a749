"""`crsd plan` and `crsd place`: what would happen, on a cluster file or on the live cluster."""

from pathlib import Path
from typing import Annotated

import typer

from crsd.cli.common import INCOMPLETE, ConfigOption, DoubleUpOption, JsonOption, print_json, settings_from
from crsd.model.errors import InputError

ClusterArgument = Annotated[
    Path | None,
    typer.Argument(
        metavar="CLUSTER",
        help="A cluster file, a saved /cluster/resources reply, or - for the standard input [default: ask the leader].",
    ),
]


def plan(
    file: ClusterArgument = None,
    drain: Annotated[
        list[str] | None, typer.Option("--drain", metavar="NODE", help="Empty this node. May be given several times.")
    ] = None,
    ceiling: Annotated[
        str | None, typer.Option("--ceiling", metavar="SHARE", help="How full a drain may make a node, such as 95%.")
    ] = None,
    double_up: DoubleUpOption = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the moves that crsd would make. Nothing is moved."""
    from crsd.cli.views.layout import console
    from crsd.cli.views.plans import print_plan
    from crsd.model.words.options import option_value, parse_ceiling

    settings = settings_from(config)
    nodes = tuple(dict.fromkeys(drain or ()))
    share = None if ceiling is None else option_value("--ceiling", parse_ceiling, ceiling)
    if share is not None and not nodes:
        raise InputError("applies to a drain: add --drain NODE, or set limits.memory_ceiling", place="--ceiling")
    if double_up and not nodes:
        raise InputError("applies to a drain: add --drain NODE", place="--double-up")
    if file is None:
        from crsd.client.api import Client, call
        from crsd.client.trial import noting_unused_settings

        result = call(settings, Client.plan, nodes, share, double_up=double_up)
        if config:
            result = call(settings, noting_unused_settings, result, config)
    else:
        from crsd.client.offline import plan_file

        result = plan_file(file, settings, nodes, share, double_up)
    if as_json:
        print_json(result)
    else:
        print_plan(console(), result)
    if not result.complete:
        raise typer.Exit(INCOMPLETE)


def place(
    maxcpu: Annotated[str, typer.Option("--maxcpu", metavar="CORES", help="The guest's cores; 0 for no limit.")],
    maxmem: Annotated[str, typer.Option("--maxmem", metavar="SIZE", help="The guest's memory, such as 8GiB.")],
    file: ClusterArgument = None,
    count: Annotated[int | None, typer.Option("--count", metavar="N", help="Place this many such guests.")] = None,
    tags: Annotated[
        list[str] | None,
        typer.Option("--tag", metavar="TAG", help="A tag that they will have, for its rules; may be repeated."),
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank the nodes for a new guest, best first, or place several together."""
    from crsd.cli.views.layout import console
    from crsd.cli.views.plans import print_placements
    from crsd.client import offline
    from crsd.model.words.options import option_value, parse_cores, parse_memory

    cores = option_value("--maxcpu", parse_cores, maxcpu)
    size = option_value("--maxmem", parse_memory, maxmem)
    settings = settings_from(config)
    if file is None:
        from crsd.client.api import Client, call

        result = call(settings, Client.place, cores, size, count, tags or ())
    else:
        cluster, warnings = offline.read_cluster(file)
        result = offline.place(cluster, cores, size, settings, warnings, 1 if count is None else count, tags or ())
    if as_json:
        print_json(result)
    else:
        print_placements(console(), result)
    if count is not None and None in result.placements:
        raise typer.Exit(INCOMPLETE)
