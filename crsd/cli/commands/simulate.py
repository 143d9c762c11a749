"""`crsd simulate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from crsd.cli.common import ConfigOption, JsonOption, console, print_json, settings_from
from crsd.model.text import count, printable

if TYPE_CHECKING:
    from crsd.files.scenario import Scenario
    from crsd.replay.run import Replay
    from crsd.settings.schema import Settings

NO_BALANCER = "no balancer"


def simulate(
    scenario: Annotated[Path, typer.Argument(metavar="SCENARIO", help="A folder, as `snapshot --history` saves it.")],
    config: ConfigOption = None,
    compare: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A further configuration for the table; may be repeated.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw each node's load and the moves, as PNG, SVG or PDF.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Replay recorded load against a configuration, in virtual time. Moves nothing."""
    from crsd.files.scenario import load_scenario
    from crsd.replay.plot import check_plot, draw
    from crsd.settings.load import DEFAULT_PATH

    if plot:
        check_plot(plot)
    own = _label(config) if config else str(DEFAULT_PATH) if DEFAULT_PATH.exists() else "defaults"
    runs = {NO_BALANCER: None, own: settings_from(config)} | {
        _label(file): settings_from(file) for file in compare or ()
    }
    with console(stderr=True).status("Reading the scenario"):
        loaded = load_scenario(scenario)
    replays = _replay_all(loaded, runs)
    if as_json:
        _print_result(replays, own)
    else:
        _print_table(loaded, replays)
    if plot:
        draw(plot, replays, loaded.duration_s)


def _label(file: Path) -> str:
    return f"./{file}" if str(file) in (NO_BALANCER, "defaults") else str(file)


def _replay_all(scenario: "Scenario", runs: "dict[str, Settings | None]") -> "dict[str, Replay]":
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    from crsd.replay.run import replay

    errors = console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())

    def run(label: str, settings: "Settings | None") -> "Replay":
        task = bar.add_task(label, total=1)
        # A log has no use for a bar, and gets a line now and then.
        quarters = [0.75, 0.5, 0.25] if settings and bar.disable else []

        def show(done: float) -> None:
            bar.update(task, completed=done)
            if quarters and done >= quarters[-1]:
                errors.print(f"{label}: {quarters.pop():.0%} replayed", soft_wrap=True)

        result = replay(scenario, settings, show)
        bar.update(task, completed=1)
        return result

    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        return {label: run(printable(label), settings) for label, settings in runs.items()}


def _print_result(replays: "dict[str, Replay]", own: str) -> None:
    results = {label: {"config": label, "figures": one.figures, "moves": one.moves} for label, one in replays.items()}
    others = [result for label, result in results.items() if label not in (own, NO_BALANCER)]
    print_json({**results[own], "no_balancer": replays[NO_BALANCER].figures, "compared": others})


def _print_table(scenario: "Scenario", replays: "dict[str, Replay]") -> None:
    from rich.table import Table

    from crsd.model.units import GIB, show_duration, show_size

    table = Table(box=None, pad_edge=False)
    table.add_column(overflow="fold")
    for heading in ("overload", "out of\nmemory", "moves", "returns", "failed", "moved", "imbalance"):
        table.add_column(heading, justify="right", no_wrap=True)
    for label, replay in replays.items():
        figures = replay.figures
        table.add_row(
            printable(label),
            f"{figures.overload:,.1f}",
            show_duration(60 * figures.out_of_memory_minutes),
            *(f"{number:,}" for number in (figures.migrations, figures.returns, figures.failed)),
            show_size(figures.moved_gib * GIB),
            f"{figures.imbalance:.1f}%",
        )
    cluster, out = scenario.cluster, console()
    size = f"{count(len(cluster.nodes), 'node')} and {count(len(cluster.guests), 'guest')}"
    out.print(f"{size} over {show_duration(scenario.duration_s)}\n")
    out.print(table)
    out.print("\nOverload: hours times percentage points above 80% CPU or 90% memory.")
    out.print("Returns: moves back to a node that the guest left less than 6 hours before.")
