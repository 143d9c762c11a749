"""Reads JSON and TOML files as people save them, and turns what is wrong with one into an InputError."""

import json
import tomllib
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError

from crsd.model.errors import InputError

Model = TypeVar("Model", bound=BaseModel)


def read_text(path: Path) -> str:
    """A file's text, whatever its encoding and line ends."""
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except (OSError, UnicodeError) as error:
        raise InputError(str(error), file=path) from None


def read_document(path: Path, syntax: Literal["json", "toml"]) -> Any:
    """The data in a JSON or TOML file."""
    text = read_text(path)
    try:
        return json.loads(text) if syntax == "json" else tomllib.loads(text)
    except ValueError as error:
        raise InputError(str(error), file=path) from None


def validate(model: type[Model], data: object, file: object) -> Model:
    """The data as a model, or an InputError naming the first place that is wrong."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(first["msg"], file=file, place=".".join(map(str, first["loc"]))) from None
