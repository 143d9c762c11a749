"""The template engine, which escapes all that it is given, and the words and addresses that templates make."""

import re
import zlib
from collections.abc import Mapping
from datetime import UTC, datetime, tzinfo
from functools import cache
from importlib import resources
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from crsd.client.drain import evacuates
from crsd.client.results import OrderedProgress, RunningMigration, StatusResult
from crsd.model.moves import Move
from crsd.model.words.text import listed, printable
from crsd.model.words.units import show_duration, show_size
from crsd.version import VERSION


def address(path: str, query: Mapping[str, object] | None = None, /, **more: object) -> str:
    """A path with a query, which leaves out what is empty."""
    given = {key: value for key, value in {**(query or {}), **more}.items() if value}
    return f"{path}?{urlencode(given, doseq=True, safe=':')}" if given else path


def node_address(name: str) -> str:
    return f"/nodes/{quote(name, safe='')}"


def guest_address(sid: str) -> str:
    return f"/guests/{quote(sid, safe=':')}"


def _prose(text: str) -> Markup:
    """One of the leader's sentences, with its `commands` set as such."""
    parts = re.split(r"`([^`]+)`", printable(text))
    return Markup().join(Markup("<code>{}</code>").format(part) if odd % 2 else part for odd, part in enumerate(parts))


@pass_context
def _when(context: Context, time: str | float, seconds: bool = False) -> Markup:
    """A Unix time, or one in ISO 8601, in the viewer's zone."""
    zone: tzinfo = context.get("zone", UTC)
    local = (datetime.fromisoformat(time) if isinstance(time, str) else datetime.fromtimestamp(time, UTC)).astimezone(
        zone
    )
    today = datetime.now(zone)
    day = "" if local.date() == today.date() else "%a %-d %b " if local.year == today.year else "%-d %b %Y "
    shown = local.strftime(f"{day}%H:%M{':%S' if seconds else ''}")
    return Markup('<time datetime="{}">{}</time>').format(local.isoformat(timespec="seconds"), shown)


def _under_way(status: StatusResult, sid: str, node: str) -> tuple[list[RunningMigration], list[OrderedProgress]]:
    """The running migrations, and the ordered moves that wait or came to nothing: all, or one guest's or node's."""

    def concerns(move: Move) -> bool:
        return sid in ("", move.sid) and node in ("", move.source, move.target)

    begun = {migration.order for migration in status.migrations}
    others = (entry for entry in status.ordered if entry.state != "done" and entry.key not in begun)
    waiting = sorted((own for own in others if any(map(concerns, own.moves))), key=lambda own: own.state != "ordered")
    return list(filter(concerns, status.migrations)), waiting


def _static(name: str) -> str:
    """The address changes with the content, so browsers may keep the file for good."""
    content = resources.files("crsd.web").joinpath("static", name).read_bytes()
    return f"/static/{name}?{zlib.crc32(content):x}"


TEMPLATES = Environment(
    loader=PackageLoader("crsd.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals |= {"address": address, "static": cache(_static), "version": VERSION}
TEMPLATES.filters |= {
    "counted": lambda number, noun: f"{number:,} {noun}{'' if number == 1 else 's'}",
    "duration": show_duration,
    "guest_address": guest_address,
    "listed": lambda names: listed(list(names)),
    "node_address": node_address,
    "percent": "{:.0%}".format,
    "printable": printable,
    "prose": _prose,
    "size": show_size,
    "under_way": _under_way,
    "when": _when,
}
TEMPLATES.tests["evacuating"] = evacuates
