"""Reads JSON and TOML files as people save them, and turns what is wrong with one into an InputError."""

import json
import re
import sys
import tomllib
import unicodedata
from collections import Counter
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError

from crsd.files.text import to_text
from crsd.files.validation import first_mistake
from crsd.model.errors import InputError
from crsd.model.words.units import MIB, show_size

Model = TypeVar("Model", bound=BaseModel)

MAX_FILE_BYTES = 256 * MIB
MAX_TOML_CHARACTERS = 64 * MIB
MAX_DEPTH = 64
STANDARD_INPUT = Path("-")

_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"
_JSON_START = re.compile(r"\s*(\{|\[\s*(\{|\]))")
# tomllib needs quadratic time and memory for the parts of one dotted key.
_LONG_DOTTED_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}""")
_TOML_PLACE = re.compile(r"(.*) \(at (?:line (\d+), column (\d+)|end of document)\)", re.DOTALL)
_UNQUOTED = re.compile(r"""\s*([\w.-]+)\s*=\s*(?!true|false)[^\s"'\[{#]""")


def read_text(path: Path) -> str:
    """A file's text, from UTF-8, UTF-16 or UTF-32 with any line ends. The path `-` is the standard input."""
    try:
        return to_text(_read_bytes(path), "strict").lstrip("\N{BYTE ORDER MARK}")
    except UnicodeDecodeError as error:
        line = to_text(error.object[: error.start]).count("\n") + 1
        cause = f"is not {error.encoding[:6].upper()} text: save the file as UTF-8"
        raise InputError(cause, file=path, place=f"line {line}") from None


def read_document(path: Path, syntax: Literal["json", "toml"] | None = None) -> Any:
    """The data in a JSON or TOML file. Without `syntax`, its first characters and then its name tell which."""
    return parse_document(read_text(path), path, syntax)


def parse_document(text: str, path: Path, syntax: Literal["json", "toml"] | None = None) -> Any:
    """As `read_document`, for text that has been read already."""
    is_json = syntax == "json" if syntax else _JSON_START.match(text) or path.suffix.lower() == ".json"
    try:
        if syntax != "toml":
            _check_is_data(text)
        data = _parse_json(text) if is_json else _parse_toml(text)
        _check_depth(data)
    except InputError as error:
        raise InputError(error.cause, file=path, place=error.place) from None
    except RecursionError:
        raise InputError(_TOO_DEEP, file=path) from None
    except ValueError:
        raise InputError(f"has a number of more than {sys.get_int_max_str_digits()} digits", file=path) from None
    return data


def validate(model: type[Model], data: object, file: object) -> Model:
    """The data as a model, or an InputError naming the first place that is wrong and how to fix it."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        place, cause = first_mistake(error, model, data)
        raise InputError(cause, file=file, place=place) from None


def _read_bytes(path: Path) -> bytes:
    too_large = InputError(f"is larger than the limit of {show_size(MAX_FILE_BYTES)}", file=path)
    try:
        with open(0 if path == STANDARD_INPUT else path, "rb", closefd=path != STANDARD_INPUT) as file:
            if path != STANDARD_INPUT and path.stat().st_size > MAX_FILE_BYTES:
                raise too_large
            # A pipe or a device has no size to go by.
            data = bytearray()
            while chunk := file.read(MIB):
                data += chunk
                if len(data) > MAX_FILE_BYTES:
                    raise too_large
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", file=path) from None
    return bytes(data)


def _check_is_data(text: str) -> None:
    """Name what a command leaves behind that has failed, or has printed for people."""
    if not text.strip():
        raise InputError("is empty")
    if text.lstrip().startswith(("┌", "+--")):
        raise InputError("is a table for people, not data: give pvesh the option --output-format json")


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_unambiguous)
    except json.JSONDecodeError as error:
        rest = text[error.pos : error.pos + 200].lstrip(", \t\n")
        if rest.startswith(("//", "/*", "#")):
            cause = "JSON has no comments: remove this one, or write the file in TOML"
        elif rest.startswith(("}", "]")) and text[: error.pos + 1].rstrip("}] \t\n").endswith(","):
            cause = "JSON allows no comma before a closing bracket: remove it"
        elif foreign := _foreign(rest[:1]):
            cause = f"is not valid JSON{foreign}"
        else:
            cause = f"is not valid JSON: {error.msg.removesuffix(' at')}" + ("" if rest else "; is the file cut short?")
        raise InputError(cause, place=f"line {error.lineno}, column {error.colno}") from None


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        owner = table.get("sid", table.get("name"))
        place = owner[:255] if isinstance(owner, str) else ""
        raise InputError(f"the key {key[:60]!r} is given twice in one object: keep one", place=place)
    return table


def _parse_toml(text: str) -> Any:
    if len(text) > MAX_TOML_CHARACTERS:
        raise InputError(f"is larger than the limit of {show_size(MAX_TOML_CHARACTERS)} for TOML")
    if _LONG_DOTTED_KEY.search(text):
        raise InputError(_TOO_DEEP)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        match = _TOML_PLACE.fullmatch(str(error))
        cause = f"is not valid TOML: {match[1] if match else error}"
        lines = text.rstrip("\n").split("\n")
        number = min(int(match[2]), len(lines)) if match and match[2] else len(lines)
        line = lines[number - 1]
        if foreign := match and match[3] and _foreign(line[int(match[3]) - 1 : int(match[3])]):
            cause += foreign
        elif (unquoted := _UNQUOTED.match(line)) and "overwrite" not in cause:
            # The value is not repeated, since it could be a secret.
            cause += f'; text and numbers with a unit need quotes: {unquoted[1][:60]} = "..."'
        column = f", column {match[3]}" if match and match[3] else ""
        raise InputError(cause, place=f"line {number}{column}") from None


def _foreign(char: str) -> str:
    """A clause on a character that looks like syntax and is none, such as a curly quote pasted from a web page."""
    if char.isascii():
        return ""
    return f"; the character here is a {unicodedata.name(char, 'control code').lower()}: use ASCII outside of quotes"


def _check_depth(data: object) -> None:
    level = [data]
    for _ in range(MAX_DEPTH + 1):
        containers = [
            item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
        ]
        if not containers:
            return
        level = [item for container in containers for item in container if type(item) in (dict, list)]
    raise InputError(_TOO_DEEP)
