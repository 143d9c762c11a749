"""`crsd simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from crsd.cli.common import ConfigOption, JsonOption, print_json, settings_from


def simulate(
    scenario: Annotated[Path, typer.Argument(metavar="SCENARIO", help="A folder, as `snapshot --history` saves it.")],
    config: ConfigOption = None,
    compare: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A further configuration for the table; may be repeated.")
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a setting of --config; may be repeated."),
    ] = None,
    scale: Annotated[
        str | None, typer.Option(metavar="SHARE", help="Multiply the guests' CPU and memory, such as by 120%.")
    ] = None,
    without: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="Let this node fail at the start; may be repeated.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw each node's load and the moves, as PNG, SVG or PDF.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Replay recorded load against a configuration, in virtual time. Moves nothing."""
    from crsd.cli.views.layout import console
    from crsd.cli.views.simulate import print_overloads, print_scores, replay_progress
    from crsd.files.scenario import load_scenario
    from crsd.model.words.options import option_value, parse_scale
    from crsd.replay.plot import check_plot, draw
    from crsd.replay.result import NO_BALANCER, SimulateResult
    from crsd.replay.run import replay
    from crsd.replay.what_if import WhatIf
    from crsd.settings.load import DEFAULT_PATH

    def label_of(file: Path) -> str:
        return f"./{file}" if str(file) in (NO_BALANCER, "defaults") else str(file)

    if plot:
        check_plot(plot)
    main = label_of(config) if config else str(DEFAULT_PATH) if DEFAULT_PATH.exists() else "defaults"
    factor = 1.0 if scale is None else option_value("--scale", parse_scale, scale)
    what_if = WhatIf(tuple(changes or ()), factor, tuple(dict.fromkeys(without or ())))
    main += " and --set" if what_if.set else ""
    runs = {main: what_if.settings(settings_from(config))}
    runs |= {label_of(file): settings_from(file) for file in compare or ()}
    errors = console(stderr=True)
    with errors.status("Reading the scenario"):
        loaded = what_if.scenario(load_scenario(scenario), runs[main])
        replays = {NO_BALANCER: replay(loaded, None)}
    for label, settings in runs.items():
        with replay_progress(errors, label) as show:
            replays[label] = replay(loaded, settings, show)
    if as_json:
        print_json(SimulateResult.of(replays, main))
    else:
        print_scores(console(), loaded, replays, what_if)
        print_overloads(console(), loaded, replays[main].overloads, main)
    if plot:
        draw(plot, replays, loaded.duration_s)
