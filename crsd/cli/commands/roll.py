"""`crsd roll`."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated

import typer

from crsd.cli.common import (
    INCOMPLETE,
    ConfigOption,
    DoubleUpOption,
    JsonOption,
    ReasonOption,
    print_json,
    settings_from,
)
from crsd.model.errors import InputError

_STANDARD_ERROR = 2


def roll(
    nodes: Annotated[
        list[str] | None, typer.Argument(metavar="[NODE...]", help="In this order [default: all].", show_default=False)
    ] = None,
    run: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="Update each node with this, run here with its name in CRSD_NODE."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check every node, and touch none.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on at the node where the roll has stopped.")] = False,
    abort: Annotated[bool, typer.Option("--abort", help="Give the roll up, and put its node back in service.")] = False,
    timeout: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Stop if one step takes longer, such as an update.")
    ] = None,
    ceiling: Annotated[
        str | None, typer.Option(metavar="SHARE", help="How full a drain may make a node, such as 95%.")
    ] = None,
    double_up: DoubleUpOption = False,
    reason: ReasonOption = "",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Update one node after another: drain it, update it, and bring its guests back."""
    from crsd.cli.views.layout import report_console
    from crsd.cli.views.orders.roll import RollView
    from crsd.client.api import BlockingClient
    from crsd.client.roll import course
    from crsd.client.roll.follow import ShellCommand
    from crsd.model.words.options import option_value, parse_ceiling
    from crsd.model.words.units import parse_duration

    share = None if ceiling is None else option_value("--ceiling", parse_ceiling, ceiling)
    timeout_s = None if timeout is None else option_value("--timeout", parse_duration, timeout)
    if timeout_s == 0:
        raise InputError("must be longer than 0", place="--timeout")
    if run is not None and not run.strip():
        raise InputError("needs a command", place="--run")
    if abort:
        given = {"--run": run, "--resume": resume, "--timeout": timeout, "--ceiling": ceiling, "--double-up": double_up}
        _require_none("--abort", given)
    if abort or resume:
        _require_none("--abort" if abort else "--resume", {"a node": nodes, "--dry-run": dry_run})
    view = RollView(report_console(stderr=as_json))
    with BlockingClient(settings_from(config)) as client, view.following():
        line = client.call(course.kept_command) if resume and run is None else run
        command = ShellCommand(line, _STANDARD_ERROR if as_json else None) if line else None
        if dry_run:
            result = client.call(course.plan_roll, nodes or (), share, double_up, command)
            view.show(result)
        elif abort:
            result = client.call(course.abort_roll, reason=reason, wait=True, notify=view.show)
        else:
            result = client.call(
                course.resume_roll if resume else partial(course.roll, nodes=nodes or ()),
                run=command,
                ceiling=share,
                double_up=double_up,
                timeout_s=timeout_s,
                reason=reason,
                wait=True,
                notify=view.show,
            )
    if as_json:
        print_json(result)
    else:
        view.print_result(result)
    if result.skipped or result.left or not (abort or result.state in ("planned", "done")):
        raise typer.Exit(INCOMPLETE)


def _require_none(option: str, others: Mapping[str, object]) -> None:
    for name, value in others.items():
        if value:
            raise InputError(f"does not go with {name}: leave out one of them", place=option)
