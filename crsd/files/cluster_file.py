"""The cluster file: a cluster at one moment, in JSON or TOML."""

import contextlib
import math
from collections.abc import Callable, Collection
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import to_jsonable_python

from crsd.files.documents import read_document, validate
from crsd.files.plausible import doubt_cluster
from crsd.files.rule_entry import RuleEntry, tidy_domains
from crsd.files.validation import Format, shown
from crsd.files.writable import has_size
from crsd.model.cluster import Cluster, Guest, Node, Objection, Pressure, Rule, Stranding
from crsd.model.errors import InputError, suggest_or_list
from crsd.model.words.doubts import Doubts
from crsd.model.words.text import split_list
from crsd.model.words.units import parse_size

FORMAT = 1
MAX_NODES = 20_000
MAX_GUESTS = 1_000_000

_SIZE = ("maxcpu", "maxmem")
_BYTES = frozenset({"maxmem", "mem", "memhost", "arcsize", "reserve", "preallocated"})
_TABLES_OF_BYTES = frozenset({"free", "takes"})
_NESTED: dict[str, type[Objection | Stranding | Pressure]] = {
    "pressure": Pressure,
    "objections": Objection,
    "stranded": Stranding,
}


def _bytes(key: str, value: object) -> object:
    """Memory is a number of bytes, in quotes or not, or a size with its unit."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return int(value)
        try:
            value = float(value)
        except ValueError:
            try:
                return parse_size(value)
            except ValueError as error:
                raise InputError(str(error), place=key) from None
    if isinstance(value, float) and 0 < value < 2**20 and not value.is_integer():
        raise InputError(f'{value:g} is not a number of bytes: give its unit, as in "{value:g}GiB"', place=key)
    return round(value) if isinstance(value, float) and 0 < value < math.inf else value


def _check_nested(key: str, value: object) -> None:
    known = [field.name for field in fields(_NESTED[key])]
    for table in value if isinstance(value, list) else [value]:
        for inner in table if isinstance(table, dict) else ():
            if inner not in known:
                raise InputError(f"unknown key {shown(inner)}{suggest_or_list(str(inner), known)}", place=key)


def _percentages(pressure: object) -> object:
    """45 and "45%" are the same."""
    if not isinstance(pressure, dict) or any(type(value) is bool for value in pressure.values()):
        raise InputError('give it in percent, like {"cpu": 45, "memory": 0}', place="pressure")
    return {
        key: value.strip().removesuffix("%") if isinstance(value, str) else value for key, value in pressure.items()
    }


def _tags(tags: object) -> object:
    """No tag holds a separator, so 'a;b' is two, in a list or not."""
    texts = [tags] if isinstance(tags, str) else tags
    if isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts):
        return split_list(" ".join(texts))
    return tags


def _domains(domains: object) -> object:
    try:
        return tidy_domains(domains)
    except ValueError as error:
        raise InputError(str(error), place="domains") from None


def _with_targets_split(guest: Guest, nodes: Collection[str]) -> Guest:
    """Read 'a, b' in `allowed_nodes` as two nodes, unless a node has that name."""
    if not guest.allowed_nodes or all(name in nodes for name in guest.allowed_nodes):
        return guest
    names = list[str]()
    for name in guest.allowed_nodes:
        parts = split_list(name)
        names += parts if name not in nodes and any(part in nodes for part in parts) else [name]
    return replace(guest, allowed_nodes=tuple(names))


def _tidier(kind: type[Node | Guest], needs_no_size: str) -> Callable[[object], object]:
    """What turns an entry as people write it into the fields of a node or guest, which pydantic then checks."""
    known = frozenset(field.name for field in fields(kind))

    def tidy(entry: object) -> object:
        if not isinstance(entry, dict):
            return entry
        tidied: dict[str, object] = {}
        for key, value in entry.items():
            if key not in known:
                raise InputError(f"unknown key{suggest_or_list(str(key), known)}", place=str(key))
            if type(value) is bool:
                raise InputError(f"cannot be {shown(value)}", place=key)
            if key in _NESTED:
                _check_nested(key, value)
            if key in _TABLES_OF_BYTES and isinstance(value, dict):
                tidied[key] = {name: _bytes(key, size) for name, size in value.items()}
            elif key == "pressure" and value is not None:
                tidied[key] = _percentages(value)
            elif value is not None:
                tidied[key] = _bytes(key, value) if key in _BYTES and type(value) is not int else value
        for key in _SIZE:
            if key not in tidied and tidied.get("state") != needs_no_size:
                raise InputError(f'is missing, which only the state "{needs_no_size}" allows', place=key)
        if "tags" in tidied:
            tidied["tags"] = _tags(tidied["tags"])
        if "domains" in tidied:
            tidied["domains"] = _domains(tidied["domains"])
        return tidied

    return tidy


class _ClusterFile(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    format: Format = FORMAT
    nodes: Annotated[
        tuple[Annotated[Node, BeforeValidator(_tidier(Node, "offline"))], ...], Field(min_length=1, fail_fast=True)
    ]
    guests: Annotated[
        tuple[Annotated[Guest, BeforeValidator(_tidier(Guest, "unknown"))], ...], Field(fail_fast=True)
    ] = ()
    rules: Annotated[tuple[RuleEntry, ...], Field(fail_fast=True)] = ()

    @model_validator(mode="before")
    @classmethod
    def _within_limits(cls, data: object) -> object:
        if not isinstance(data, dict):
            raise ValueError(f'a cluster file is a table with "nodes" and "guests", but this is {shown(data)}')
        for key, most in (("nodes", MAX_NODES), ("guests", MAX_GUESTS), ("rules", MAX_GUESTS)):
            if isinstance(data.get(key), list) and len(data[key]) > most:
                raise InputError(f"has more than the limit of {most:,} entries", place=key)
        return {key: value for key, value in data.items() if value is not None}


def _check_nodes(nodes: tuple[Node, ...], file: object) -> dict[str, int]:
    seen: dict[str, int] = {}
    for index, node in enumerate(nodes):
        if seen.setdefault(node.name, index) != index:
            key = "name"
            cause = f"is also the name of nodes[{seen[node.name]}]"
        elif node.state != "offline" and not has_size(node):
            key = "maxcpu" if node.maxmem else "maxmem"
            cause = 'a node cannot be of size 0: give its size, or the state "offline"'
        else:
            continue
        raise InputError(cause, file=file, place=f"nodes[{index}].{key} ({node.name})")
    return seen


def _check_guests(guests: tuple[Guest, ...], nodes: dict[str, int], file: object) -> None:
    seen: dict[str, int] = {}
    for index, guest in enumerate(guests):
        if seen.setdefault(guest.sid, index) != index:
            key = "sid"
            cause = f"is also the sid of guests[{seen[guest.sid]}]"
        elif guest.node not in nodes:
            key = "node"
            cause = f"there is no node {guest.node!r}{suggest_or_list(guest.node, nodes)}"
        elif (target := guest.migrating_to) is not None and target not in nodes:
            key = "migrating_to"
            cause = f"there is no node {target!r}{suggest_or_list(target, nodes)}"
        elif target == guest.node:
            key = "migrating_to"
            cause = f"the guest is already on {target!r}"
        else:
            continue
        raise InputError(cause, file=file, place=f"guests[{index}].{key} ({guest.sid})")


def parse_cluster(data: object, file: object = "") -> Cluster:
    """The cluster in a cluster file's data. An InputError names `file`, the place and the cause of a mistake.

    What is valid but probably a slip, such as memory without its unit, raises an InputWarning.
    """
    document = validate(_ClusterFile, data, file)
    nodes = _check_nodes(document.nodes, file)
    _check_guests(document.guests, nodes, file)
    guests = tuple(_with_targets_split(guest, nodes) for guest in document.guests)
    cluster = Cluster(document.nodes, guests, tuple(entry.rule() for entry in document.rules))
    doubts = Doubts(file)
    doubt_cluster(cluster, doubts)
    doubts.warn()
    return cluster


def is_resources_reply(data: object) -> bool:
    """Whether a document is a reply of /cluster/resources, with or without its `data` wrapper, not a cluster file."""
    return isinstance(data, list) or (isinstance(data, dict) and "data" in data and "nodes" not in data)


def load_cluster(path: str | Path) -> Cluster:
    """The cluster in a JSON or TOML file."""
    data = read_document(Path(path))
    if is_resources_reply(data):
        cause = "looks like a reply of Proxmox: save a cluster file with `crsd snapshot --proxmox`"
        raise InputError(cause, file=path)
    return parse_cluster(data, path)


def dump_cluster(cluster: Cluster) -> dict[str, Any]:
    """A cluster as a cluster file's data, without the keys that hold their default. `parse_cluster` undoes it."""
    return {
        "format": FORMAT,
        "nodes": _entries(Node, cluster.nodes, _SIZE),
        "guests": _entries(Guest, cluster.guests, _SIZE),
        "rules": [
            entry | ({"nodes": dict(rule.nodes)} if rule.type == "nodes" else {})
            for rule, entry in zip(cluster.rules, _entries(Rule, cluster.rules, ()), strict=True)
        ],
    }


def _entries(
    kind: type[Node | Guest | Rule], items: tuple[object, ...], always: tuple[str, ...]
) -> list[dict[str, Any]]:
    defaults = {field.name: field.default for field in fields(kind) if field.name != "nodes"}
    return [
        {
            key: value if isinstance(value, str | int | float) else to_jsonable_python(value)
            for key, default in defaults.items()
            if (value := getattr(item, key)) != default or key in always
        }
        for item in items
    ]
