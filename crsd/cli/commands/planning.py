"""`crsd plan` and `crsd place`: what would happen, on a cluster file or on the live cluster."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from crsd.cli.common import INCOMPLETE, ConfigOption, JsonOption, console, print_json, settings_from
from crsd.model.errors import InputError

if TYPE_CHECKING:
    from crsd.model.cluster import Cluster
    from crsd.model.moves import Plan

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
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the moves that crsd would make. Nothing is moved."""
    from crsd.cli.values import option_value, parse_ceiling
    from crsd.cli.views.plans import plan_as_json, print_plan

    settings = settings_from(config)
    nodes = tuple(dict.fromkeys(drain or ()))
    share = None if ceiling is None else option_value("--ceiling", parse_ceiling, ceiling)
    if share is not None and not nodes:
        raise InputError("applies to a drain: add --drain NODE, or set limits.memory_ceiling", place="--ceiling")
    if file is None:
        from crsd.client.asking import ask_once

        result = cast("Plan", ask_once(settings, "plan", nodes=nodes, ceiling=share).plan)
    else:
        from crsd.scheduler import whole_plan

        cluster, gaps = _read_cluster(file)
        result = whole_plan.plan(cluster, settings, drain=nodes, ceiling=share)
        result = replace(result, warnings=(*gaps, *result.warnings))
    if as_json:
        print_json(plan_as_json(result))
    else:
        print_plan(console(), result, settings)
    if not result.complete:
        raise typer.Exit(INCOMPLETE)


def place(
    maxcpu: Annotated[str, typer.Option("--maxcpu", metavar="CORES", help="The guest's cores; 0 for no limit.")],
    maxmem: Annotated[str, typer.Option("--maxmem", metavar="SIZE", help="The guest's memory, such as 8GiB.")],
    file: ClusterArgument = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank the nodes for a new guest, best first."""
    from crsd.cli.values import option_value, parse_cores, parse_memory
    from crsd.cli.views.plans import print_placements
    from crsd.scheduler import placement

    cores = option_value("--maxcpu", parse_cores, maxcpu)
    size = option_value("--maxmem", parse_memory, maxmem)
    settings = settings_from(config)
    if file is None:
        from crsd.client.asking import ask_once

        cluster = cast("Cluster", ask_once(settings, "snapshot").cluster)
        gaps = list[str]()
    else:
        cluster, gaps = _read_cluster(file)
    ranked = placement.place(cluster, cores, size, settings)
    if as_json:
        print_json({"nodes": ranked, "warnings": gaps})
    else:
        print_placements(console(), ranked, gaps, settings)


def _read_cluster(file: Path) -> tuple["Cluster", list[str]]:
    """The cluster in a file of either kind, and a sentence for each kind of fact that the file lacks."""
    from crsd.drivers.proxmox.stats.resources import cluster_from_resources
    from crsd.files.cluster_file import is_resources_reply, parse_cluster
    from crsd.files.documents import read_document

    data = read_document(file)
    return cluster_from_resources(data, file) if is_resources_reply(data) else (parse_cluster(data, file), [])
