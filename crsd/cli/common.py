"""The options and the output that all commands share."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from rich.console import Console

    from crsd.settings.schema import Settings

INCOMPLETE = 3
"""The exit status of a drain or a rule repair that leaves something undone."""

ConfigOption = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The configuration [default: /etc/crsd/crsd.toml].")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else.")]


def settings_from(config: Path | None) -> "Settings":
    """The settings that `--config` names."""
    from crsd.settings.load import load_settings

    return load_settings(config)


def console(*, stderr: bool = False) -> "Console":
    """A console that reads no markup in what it prints. Pass other people's text through `printable` first."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_json(result: object) -> None:
    """Print data, dataclasses or models as JSON."""
    from pydantic_core import to_jsonable_python

    print(json.dumps(result, default=to_jsonable_python, allow_nan=False))
