"""Values in requests, which are written as on the command line."""

from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from crsd.model.cluster import Name
from crsd.model.words.doubts import warnings_to
from crsd.model.words.options import parse_cores, parse_memory
from crsd.report.since import parse_since


def as_text(parse: Callable[[str], object], example: str, kind: object = str) -> BeforeValidator:
    """Reads a value with its unit. What a command would warn of is a mistake here, where nobody reads warnings."""

    def refuse(warning: str) -> None:
        raise ValueError(warning.partition(": ")[2])

    def read(value: object) -> object:
        with warnings_to(refuse):
            return parse(str(value))

    return BeforeValidator(read, json_schema_input_type=Annotated[kind, Field(examples=[example])])


Names = Annotated[tuple[Name, ...], Field(max_length=5000), AfterValidator(lambda names: tuple(dict.fromkeys(names)))]
Cores = Annotated[float, as_text(parse_cores, "4", float | str)]
Memory = Annotated[int, as_text(parse_memory, "16GiB", int | str)]
Since = Annotated[float, as_text(parse_since, "30d")]
