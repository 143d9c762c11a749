"""Values as Proxmox writes them. Perl keeps no types, so any of them may be a number, a string or absent."""

import math
import re
from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any, TypeVar, cast

Row = Mapping[str, Any]
Value = TypeVar("Value", bound=Hashable)

LABEL_LENGTH = 255
_PREFIXES = {"qemu": "vm", "lxc": "ct"}
_SID = re.compile(r"(vm|ct):([0-9]{1,9})")
_NODE = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,200})")


def number(value: object) -> float | None:
    """A finite number, or None for 'U' and anything else."""
    if not isinstance(value, int | float | str):
        return None
    try:
        parsed = float(value)
    except (ValueError, OverflowError):
        return None
    return parsed if math.isfinite(parsed) else None


def flag(value: object, default: bool = False) -> bool:
    """A boolean in any of its spellings."""
    return default if value is None else str(value).strip().lower() in ("1", "1.0", "on", "yes", "true")


def text(value: object) -> str:
    """A string or a number as text that fits a label; nothing for anything else."""
    # JSON can spell half of a surrogate pair, which no file or message can hold.
    return str(value)[:LABEL_LENGTH].encode(errors="replace").decode() if isinstance(value, str | int | float) else ""


def words(value: object) -> tuple[str, ...]:
    """The distinct members of a list such as 'a;b' or 'a, b', in order."""
    parts = re.split(r"[;,\s]+", str(value)) if isinstance(value, str | int) else ()
    return tuple(dict.fromkeys(text(part) for part in parts if part))


def ranges(value: object) -> tuple[tuple[int, int], ...]:
    """The first and last number of each member of a list such as '0-3,8'."""
    found = (re.fullmatch(r"([0-9]{1,6})(?:-([0-9]{1,6}))?", word) for word in words(value))
    return tuple((int(match[1]), int(match[2] or match[1])) for match in found if match)


def blocker(cause: str, way_out: str) -> str:
    """What ties a guest to its node, with the way out in parentheses. A long cause is cut so that both fit a label."""
    return f"{cause[: LABEL_LENGTH - len(way_out) - 3]} ({way_out})"


def shared(value: Value) -> Value:
    """An equal value that has been seen lately, or else this one: most guests and nodes are alike."""
    return cast("Value", _first_seen(value))


@lru_cache(maxsize=256, typed=True)
def _first_seen(value: Hashable) -> Hashable:
    return value


def table(value: object) -> Row:
    """An object, or an empty one for anything else."""
    return value if isinstance(value, dict) else {}


def items(value: object) -> list[Any]:
    """A list, or an empty one for anything else."""
    return value if isinstance(value, list) else []


def rows(value: object) -> list[Row]:
    """The objects in a list."""
    return [row for row in items(value) if isinstance(row, dict)]


def properties(value: object, default_key: str = "") -> Row:
    """A property string such as 'local:iso/a.iso,media=cdrom'. The API hands some of these over already parsed."""
    if not isinstance(value, str):
        return table(value)
    pairs = (part.strip().partition("=") for part in value.split(","))
    return {key if equals else default_key: setting if equals else key for key, equals, setting in pairs if key}


def node_name(value: object) -> str:
    """A node's name, which is then safe in a request's path; nothing if it cannot be one."""
    return str(value) if isinstance(value, str | int) and _NODE.fullmatch(str(value)) else ""


def sid_of(kind: object, vmid: object) -> str:
    """'vm:100' for 'qemu' and 100; nothing if they name no guest."""
    sid = f"{_PREFIXES.get(text(kind))}:{vmid}"
    return sid if is_sid(sid) else ""


def is_sid(sid: str) -> bool:
    """Whether this can name a guest on Proxmox."""
    return bool(_SID.fullmatch(sid))


def vmid_of(sid: str) -> str:
    """'100' for 'vm:100'."""
    return sid.partition(":")[2]


def guest_path(node: str, sid: str) -> str:
    """Where the API keeps a guest."""
    return f"/nodes/{node}/{'lxc' if sid.startswith('ct:') else 'qemu'}/{vmid_of(sid)}"
