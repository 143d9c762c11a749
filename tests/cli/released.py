"""What release 3b6f830 offers to scripts. `released.json` was taken from runs of it, and is never edited."""

import json
from pathlib import Path

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


def keys_of(value, path="$"):
    """Each key in a JSON value with its type, such as '$.nodes[].cpu number'. A null gives the bare key."""
    keys = {path if value is None else f"{path} {_TYPES[type(value)]}"}
    if isinstance(value, dict):
        keys = keys.union(*(keys_of(inner, f"{path}.{key}") for key, inner in value.items()))
    elif isinstance(value, list):
        keys = keys.union(*(keys_of(inner, f"{path}[]") for inner in value))
    return keys


def assert_released_keys(label, output):
    found = keys_of(output)
    assert set(RELEASED["json"][label]) - found - {key.split(" ")[0] for key in found} == set(), label


def parameters_of(command):
    """A command's arguments by position and its options by name, with what a caller must know of each."""
    described = []
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    for one in command.params:
        name = f"argument {arguments.index(one)}" if one in arguments else " ".join(one.opts)
        traits = {
            "required": one.required,
            "flag": getattr(one, "is_flag", False),
            "repeats": one.multiple or one.nargs < 0,
        }
        described.append(" ".join([name, *(trait for trait, holds in traits.items() if holds)]))
    return described
