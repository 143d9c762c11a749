"""The options and the output that all commands share."""

import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from crsd.model.words.doubts import warnings_to
from crsd.model.words.text import printable

if TYPE_CHECKING:
    from crsd.client.results import OrderResult
    from crsd.settings.schema import Settings

INCOMPLETE = 3
"""The exit status of an order that is refused, or leaves something undone."""

ConfigOption = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The configuration [default: /etc/crsd/crsd.toml].")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else.")]
ReasonOption = Annotated[str, typer.Option(metavar="TEXT", help="Why, for `crsd status` and the history.")]
WaitOption = Annotated[bool, typer.Option("--wait", help="Show progress until the end.")]
TimeoutOption = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Wait this long at most; implies --wait [default: 1h].")
]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Show the moves, and make none.")]
DoubleUpOption = Annotated[
    bool, typer.Option("--double-up", help="Let a drained guest join one of its apart group, if every node has one.")
]
GuestArgument = Annotated[str, typer.Argument(metavar="GUEST", help="Its sid, VMID or name: vm:100, 100 or db01.")]


_warned: list[str] = []
"""The warnings about this command's input."""


def print_warning(warning: str) -> None:
    print(f"Warning: {printable(warning)}", file=sys.stderr)


def print_error(error: Exception) -> None:
    print(f"crsd: {printable(error)}", file=sys.stderr)


def print_json_error(cause: str) -> None:
    print(json.dumps({"error": cause}), flush=True)


@contextlib.contextmanager
def showing_warnings() -> Iterator[None]:
    """Print each warning about the input once, and keep it for `print_json`."""

    def show(warning: str) -> None:
        if warning not in _warned:
            _warned.append(warning)
            print_warning(warning)

    try:
        with warnings_to(show):
            yield
    finally:
        _warned.clear()


def settings_from(config: Path | None) -> "Settings":
    """The settings that `--config` names."""
    from crsd.settings.load import load_settings

    return load_settings(config)


def print_order(result: "OrderResult", as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        print(printable(result.message))


def print_json(result: object) -> None:
    """Print one of the result types as JSON. Its `warnings` begin with those about the input."""
    from pydantic_core import to_jsonable_python

    data = to_jsonable_python(result, by_alias=False)
    if _warned and isinstance(data.setdefault("warnings", []), list):
        data["warnings"][:0] = _warned
    print(json.dumps(data, allow_nan=False), flush=True)
