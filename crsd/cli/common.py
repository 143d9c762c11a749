"""The options and the output that all commands share."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from crsd.settings.schema import Settings

INCOMPLETE = 3
"""The exit status of a drain or a rule repair that leaves something undone."""

ConfigOption = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The configuration [default: /etc/crsd/crsd.toml].")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else.")]
GuestArgument = Annotated[str, typer.Argument(metavar="GUEST", help="The guest, such as vm:100.")]


def settings_from(config: Path | None) -> "Settings":
    """The settings that `--config` names."""
    from crsd.settings.load import load_settings

    return load_settings(config)


def print_json(result: object) -> None:
    """Print one of the result types as JSON."""
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(result, by_alias=False), allow_nan=False))
