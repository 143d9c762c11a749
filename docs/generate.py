"""Writes the references of commands and of settings from the code. `make docs` runs it.

Each of those pages is written by hand above MARK, and by this script below it.
"""

import inspect
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic.fields import FieldInfo

from crsd.cli.main import all_commands
from crsd.settings.schema import Settings

DOCS = Path(__file__).parent
SAMPLE = DOCS.parent / "config" / "crsd.toml"
MARK = "<!-- `make docs` writes the rest. -->\n"
COMMON_OPTIONS = ("--config", "--json")


@dataclass
class Row:
    """A comment in the sample, and the keys below it with their defaults."""

    meaning: str
    defaults: dict[str, str]

    @property
    def section(self) -> str:
        table, dot, _ = next(iter(self.defaults)).partition(".")
        return f"`{table}`" if dot else "Top level"


def schema_field(key: str) -> FieldInfo:
    model: Any = Settings
    for name in key.replace(".NAME", "").split("."):
        field: FieldInfo = model.model_fields[name]
        model = field.annotation
        if get_origin(model) in (dict, tuple):
            model = get_args(model)[get_origin(model) is dict]
    return field


def default_of(key: str, written: str) -> str:
    """The default, as the sample spells it. Where the sample has an example instead, the schema's, if any."""
    field = schema_field(key)
    if field.is_required():
        return "required"
    if key == "node" or field.default is None:
        return ""
    if key.startswith(("nodes.", "guests.", "rules.")):
        return f"`{json.dumps(field.default)}`" if field.default else ""
    return f"`{written}`"


def sample_rows(sample: str) -> list[Row]:
    """A comment describes the keys up to the next comment. One that is followed by an empty line describes none."""
    rows: list[Row] = []
    comment: list[str] = []
    prefix = ""
    for line in sample.splitlines():
        if header := re.fullmatch(r"#?\[+(.*?)\]+", line):
            prefix = re.sub(r"^(nodes|guests)\..*", r"\1.NAME", header[1]) + "."
        elif setting := re.fullmatch(r"#(\w+) = (.*)", line):
            if comment:
                rows.append(Row(" ".join(comment), {}))
                comment = []
            key = prefix + setting[1]
            if not any(key in row.defaults for row in rows):
                rows[-1].defaults[key] = default_of(key, setting[2])
        else:
            comment = [*comment, line.removeprefix("# ")] if line else []
    return [row for row in rows if row.defaults]


def settings_reference() -> Iterator[str]:
    for section, rows in groupby(sample_rows(SAMPLE.read_text()), lambda row: row.section):
        yield f"\n## {section}\n\n| Key | Default | Meaning |\n|---|---|---|"
        for row in rows:
            keys = "<br>".join(f"`{key}`" for key in row.defaults)
            defaults = "<br>".join(row.defaults.values()) if any(row.defaults.values()) else ""
            yield f"| {keys} | {defaults} | {row.meaning} |"


def commands_reference() -> Iterator[str]:
    for name, command in all_commands().items():
        context = command.make_context(name, [], resilient_parsing=True)
        yield f"\n## crsd {name}\n\n{inspect.cleandoc(command.help)}"
        parameters = [parameter for parameter in command.params if parameter.opts[0] not in COMMON_OPTIONS]
        records = [record for parameter in parameters if (record := parameter.get_help_record(context))]
        if records:
            yield ""
        for usage, meaning in records:
            yield f"- `{re.sub(r' <.*>', '', usage)}`: {' '.join(meaning.split())}"


PAGES: dict[Path, Callable[[], Iterator[str]]] = {
    DOCS / "reference" / "commands.md": commands_reference,
    DOCS / "reference" / "configuration.md": settings_reference,
}


def current_text(page: Path) -> str:
    """What the page should hold."""
    return page.read_text().partition(MARK)[0] + MARK + "\n".join(PAGES[page]()) + "\n"


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(current_text(path))
