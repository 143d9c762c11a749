"""The table of orders: what each does to the ledger. Giving one twice is harmless."""

from collections.abc import Callable, Mapping

from crsd.leader.balancer import Balancer
from crsd.model.errors import InputError
from crsd.model.lookup import require_guest, require_node
from crsd.protocol.operator import Request


def _pause(_order: Request, balancer: Balancer, _now_s: float, _wall_s: float) -> str:
    balancer.writer.pause()
    return "Paused: no new migration starts."


def _resume(_order: Request, balancer: Balancer, _now_s: float, _wall_s: float) -> str:
    balancer.writer.resume()
    return "Resumed."


def _retry(order: Request, balancer: Balancer, now_s: float, wall_s: float) -> str:
    sid = order.sid
    if sid not in balancer.writer.ledger.guests:
        sid = require_guest(sid, balancer.round_input(now_s, wall_s).snapshot.guests).sid
    balancer.tracker.retry(sid, now_s)
    return f"{sid} has no failures against it."


def _drain(order: Request, balancer: Balancer, _now_s: float, _wall_s: float) -> str:
    _require_nodes(order, balancer)
    balancer.writer.drain(order.nodes, order.ceiling, order.risks)
    return f"Draining {', '.join(order.nodes)}."


def _undrain(order: Request, balancer: Balancer, _now_s: float, _wall_s: float) -> str:
    _require_nodes(order, balancer)
    balancer.writer.undrain(dict.fromkeys(order.nodes))
    return f"Back in service: {', '.join(order.nodes)}."


def _require_nodes(order: Request, balancer: Balancer) -> None:
    if not order.nodes:
        raise InputError(f"{order.verb} needs a node")
    for node in order.nodes:
        require_node(node, balancer.reports.latest.keys() | balancer.writer.ledger.draining.keys())


ORDER_TABLE: Mapping[str, Callable[[Request, Balancer, float, float], str]] = {
    "drain": _drain,
    "undrain": _undrain,
    "pause": _pause,
    "resume": _resume,
    "retry": _retry,
}
"""A row applies its order and says what then holds, or raises InputError before it has changed anything."""
