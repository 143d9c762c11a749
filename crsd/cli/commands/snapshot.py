"""`crsd snapshot`: the live cluster as a cluster file, or with its history as a scenario."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from crsd.cli.common import ConfigOption, JsonOption, print_json, print_warning, settings_from
from crsd.model.errors import InputError, UnavailableError
from crsd.model.words.text import count, printable

if TYPE_CHECKING:
    from crsd.client.offline import SavedScenario
    from crsd.model.cluster import Cluster
    from crsd.model.series import Series


def snapshot(
    proxmox: Annotated[
        str | None, typer.Option(metavar="URL", help="Read a Proxmox VE cluster through its API, with no broker.")
    ] = None,
    history: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save the last week there, as a scenario for `crsd simulate`.")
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
        from crsd.cli.views.layout import console
        from crsd.drivers.proxmox.remote import RemoteCluster
        from crsd.settings.nodes import with_domains

        remote = RemoteCluster(proxmox, settings, token_file=token_file, ca_file=ca_file)
        with console(stderr=True).status("Reading the cluster"):
            cluster, warnings = remote.snapshot()
        cluster = with_domains(cluster, settings)
        _output(cluster, remote.history(cluster), warnings, history, as_json)
        return
    if token_file or ca_file:
        raise InputError("applies to --proxmox URL: add that", place="--token-file" if token_file else "--ca-file")

    from crsd.client.api import BlockingClient, Client

    with BlockingClient(settings) as client:
        cluster = client.call(Client.snapshot)
        if not cluster.nodes:
            raise UnavailableError("no agent has reported to the leader, so there is no cluster to save")
        _output(cluster, client.all_load_history(), [], history, as_json)


def _output(
    cluster: "Cluster", history: Iterator["Series"], warnings: list[str], folder: Path | None, as_json: bool
) -> None:
    from crsd.files.cluster_file import dump_cluster
    from crsd.files.writable import writable
    from crsd.model.words.units import show_duration

    _warn(warnings)
    if folder is None:
        print(json.dumps(dump_cluster(writable(cluster)), indent=None if as_json else 2))
        return
    saved = _save(folder, cluster, history, warnings)
    _warn(saved.warnings[len(warnings) :])
    if as_json:
        print_json(saved)
    else:
        what = f"{show_duration(saved.span_s)} of {count(saved.nodes, 'node')} and {count(saved.guests, 'guest')}"
        print(printable(f"Saved {what} in {folder}. `crsd simulate` replays it."))


def _save(folder: Path, cluster: "Cluster", history: Iterator["Series"], warnings: list[str]) -> "SavedScenario":
    from rich.progress import track

    from crsd.cli.views.layout import console
    from crsd.client.offline import save_scenario

    errors = console(stderr=True)
    total = len(cluster.nodes) + len(cluster.guests)
    shown = track(history, "Reading the history", total, console=errors, transient=True, disable=not errors.is_terminal)
    return save_scenario(folder, cluster, shown, warnings)


def _warn(warnings: Sequence[str]) -> None:
    for warning in warnings:
        print_warning(warning)
