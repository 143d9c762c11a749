"""The part of `crsd status` that shows operators' orders."""

import time
from collections.abc import Iterator
from datetime import datetime

from crsd.cli.views.layout import TextRow, cell, guest_cell, route
from crsd.client.results import ShownOrder, StatusResult
from crsd.model.words.text import show_guest
from crsd.model.words.times import show_time


def pause_in_words(status: StatusResult) -> str:
    until = next((order.until for order in status.in_force if order.order == "pause"), None)
    is_own = any(error.check == "orders" for error in status.errors)
    return f"paused until {_time(until) if until and not is_own else '`crsd resume`'}"


def in_force_rows(status: StatusResult) -> Iterator[TextRow]:
    for order in sorted(status.in_force, key=lambda order: order.order != "pause"):
        lasting = f"since {_time(order.since)}" + (f", until {_time(order.until)}" if order.until else "")
        why = f": {order.reason}" if order.reason else ""
        yield cell(order.order), cell(_about(order)), cell(f"by {order.by} {lasting}{why}")


def waiting_rows(status: StatusResult, *, plain: bool) -> Iterator[TextRow]:
    """The ordered moves that have not begun."""
    running = {migration.order for migration in status.migrations}
    for entry in status.ordered:
        if entry.state == "ordered" and entry.key not in running:
            why = entry.refusal.reason if entry.refusal else "it is next"
            for move in entry.moves:
                yield (
                    guest_cell(move),
                    route(move, plain=plain),
                    cell(f"by {move.by}, until {_time(entry.until)}; {why}"),
                )


def _about(order: ShownOrder) -> str:
    guest = order.sid and show_guest(order.sid, order.name)
    return " to ".join(filter(None, (guest, order.node)))


def _time(iso: str) -> str:
    return show_time(datetime.fromisoformat(iso).timestamp(), time.time())
