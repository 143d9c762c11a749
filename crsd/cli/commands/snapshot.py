"""`crsd snapshot`: the live cluster as a cluster file, or with its past as a scenario."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from crsd.cli.common import ConfigOption, JsonOption, console, print_json, settings_from
from crsd.model.errors import InputError, UnavailableError
from crsd.model.text import count, printable

if TYPE_CHECKING:
    from crsd.client.session import Client
    from crsd.model.cluster import Cluster
    from crsd.model.series import Series

_DAY_S = 86400


def snapshot(
    proxmox: Annotated[
        str | None, typer.Option(metavar="URL", help="Read a Proxmox VE cluster through its API, with no broker.")
    ] = None,
    history: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save the past week there, as a scenario for `crsd simulate`.")
    ] = None,
    token_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="For --proxmox: holds USER@REALM!ID=SECRET [default: $CRSD_PROXMOX_TOKEN]."),
    ] = None,
    ca_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For --proxmox: the cluster's pve-root-ca.pem.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the cluster as a file for `crsd plan`, or save its history. Changes nothing."""
    settings = settings_from(config)
    if proxmox is not None:
        from crsd.drivers.proxmox.remote import RemoteCluster

        remote = RemoteCluster(proxmox, settings, token_file=token_file, ca_file=ca_file)
        with console(stderr=True).status("Reading the cluster"):
            cluster, warnings = remote.snapshot()
        _put_out(cluster, remote.history(cluster), warnings, history, as_json)
        return
    if token_file or ca_file:
        raise InputError("applies to --proxmox URL: add that", place="--token-file" if token_file else "--ca-file")

    from crsd.client.session import Client

    with Client(settings) as client:
        cluster = cast("Cluster", client.ask("snapshot").cluster)
        if not cluster.nodes:
            raise UnavailableError("no agent has reported to the leader, so there is no cluster to save")
        _put_out(cluster, _leaders_past(client), [], history, as_json)


def _leaders_past(client: "Client") -> Iterator["Series"]:
    after = ""
    while page := client.ask("past", after=after).series:
        yield from page
        after = page[-1].id


def _put_out(
    cluster: "Cluster", past: Iterator["Series"], warnings: list[str], folder: Path | None, as_json: bool
) -> None:
    from crsd.files.cluster_file import dump_cluster
    from crsd.model.units import show_duration

    _warn(warnings)
    if folder is None:
        print(json.dumps(dump_cluster(cluster), indent=None if as_json else 2))
        return
    series, span_s = _save(folder, cluster, past)
    if span_s < _DAY_S:
        warnings.append(f"only {show_duration(span_s)} of history is on record, which says little about a setting")
        _warn(warnings[-1:])
    nodes = len(cluster.nodes)
    guests = len(cluster.guests)
    if as_json:
        sizes = {"nodes": nodes, "guests": guests, "series": series, "span_s": span_s}
        print_json({"scenario": folder, **sizes, "warnings": warnings})
    else:
        what = f"{show_duration(span_s)} of {count(nodes, 'node')} and {count(guests, 'guest')}"
        print(printable(f"Saved {what} in {folder}. `crsd simulate` replays it."))


def _save(folder: Path, cluster: "Cluster", past: Iterator["Series"]) -> tuple[int, float]:
    """Write the scenario. Gives how many guests and nodes have a past, and the seconds that it spans."""
    from rich.progress import track

    from crsd.files.scenario import trace_ids, write_scenario

    ids = set(trace_ids(cluster))
    ends = list[float]()
    errors = console(stderr=True)

    def noted() -> Iterator["Series"]:
        hidden = not errors.is_terminal
        for series in track(past, "Reading the history", len(ids), console=errors, transient=True, disable=hidden):
            if series.times and series.id in ids:
                ends.extend((min(series.times), max(series.times)))
            yield series

    write_scenario(folder, cluster, noted())
    return len(ends) // 2, max(ends, default=0) - min(ends, default=0)


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        print(f"Warning: {printable(warning)}", file=sys.stderr)
