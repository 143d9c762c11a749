"""Prints the man page: crsd.1.in, with the commands and their options taken from the program itself."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from crsd.cli.main import all_commands
from crsd.version import VERSION


def escaped(text: str) -> str:
    """Text that roff prints as it stands, even at the start of a line."""
    return r"\&" + " ".join(text.split()).replace("\\", r"\e").replace("-", r"\-")


def describe(name: str, command: Any) -> Iterator[str]:
    context = command.make_context(name, [], resilient_parsing=True)
    yield ".SS " + escaped(" ".join(["crsd", name, *command.collect_usage_pieces(context)]))
    for paragraph in inspect.cleandoc(command.help).split("\n\n"):
        yield from (".PP", escaped(paragraph))
    for parameter in command.params:
        if record := parameter.get_help_record(context):
            yield from (".TP", rf"\fB{escaped(record[0])}\fR", escaped(record[1]))


def page() -> str:
    lines = [line for name, command in all_commands().items() for line in describe(name, command)]
    template = Path(__file__).with_name("crsd.1.in").read_text()
    return template.replace("@VERSION@", VERSION).replace("@COMMANDS@", "\n".join(lines))


if __name__ == "__main__":
    print(page(), end="")
