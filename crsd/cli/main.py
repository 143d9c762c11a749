"""The `crsd` command. Commands import what they need when they run, so that `--help` and the agent stay light."""

import gc
import io
import os
import sys
from typing import Annotated, Any

import typer

from crsd.cli.commands import (
    capacity,
    config,
    daemons,
    demo,
    doctor,
    history,
    moves,
    orders,
    planning,
    questions,
    roll,
    setup,
    simulate,
    snapshot,
)
from crsd.cli.common import showing_warnings
from crsd.cli.failure import ending_on_failure
from crsd.version import VERSION

app = typer.Typer(
    help="Keeps Proxmox VE and libvirt clusters evenly loaded, with as few migrations as it can.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for command in (
    demo.demo,
    setup.setup,
    questions.status,
    history.history,
    history.report,
    questions.explain,
    moves.advice,
    moves.approve,
    moves.dismiss,
    moves.move,
    orders.pin,
    orders.unpin,
    orders.drain,
    orders.undrain,
    roll.roll,
    orders.pause,
    orders.resume,
    orders.retry,
    snapshot.snapshot,
    planning.plan,
    planning.place,
    capacity.capacity,
    simulate.simulate,
    daemons.agent,
    daemons.leader,
    daemons.web,
    daemons.check_config,
    doctor.doctor,
):
    app.command()(command)
app.add_typer(config.app, name="config")
app.add_typer(setup.node, name="node")


def all_commands() -> dict[str, Any]:
    """Each command that does something, by its words, such as 'node add'. For the manual."""
    found: dict[str, Any] = {}
    top: Any = typer.main.get_command(app)
    for name, command in top.commands.items():
        below = getattr(command, "commands", {})
        found |= {f"{name} {word}": each for word, each in below.items()} or {name: command}
    return found


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"crsd {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    context.with_resource(showing_warnings())


def main() -> None:
    """Run a command, and turn its expected failures into a message and an exit status."""
    # NumPy would start a thread for each of a hypervisor's cores, and they spin after every matrix product.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A large cluster is many objects and no cycles. At the usual 700, the collector goes over them again and again.
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks is spelt out, as on the standard error.
        sys.stdout.reconfigure(errors="backslashreplace")
    with ending_on_failure(sys.argv[1:]):
        app(prog_name="crsd")
