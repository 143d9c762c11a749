"""What each of an operator's orders does to the ledger. Giving one twice is harmless."""

from crsd.control.balancer import Balancer
from crsd.model.errors import InputError
from crsd.protocol.operator import Request
from crsd.scheduler.lookup import require_guest, require_node


def carry_out(order: Request, balancer: Balancer, now_s: float, wall_s: float) -> str:
    """Apply an order, and say what now holds."""
    books = balancer.books
    if order.verb in ("pause", "resume"):
        books.change(paused=order.verb == "pause")
        return "Paused: no new migration starts." if books.ledger.paused else "Resumed."
    if order.verb == "retry":
        if order.sid not in books.ledger.guests:
            require_guest(order.sid, balancer.situation(now_s, wall_s).picture.guests)
        balancer.retry(order.sid, now_s)
        return f"{order.sid} has no failures against it."
    if not order.nodes:
        raise InputError(f"{order.verb} needs a node")
    for node in order.nodes:
        require_node(node, balancer.fleet.views.keys() | books.ledger.draining.keys())
    if order.verb == "drain":
        books.change(draining=books.ledger.draining | dict.fromkeys(order.nodes, order.ceiling))
        return f"Draining {', '.join(order.nodes)}."
    books.undrain(set(order.nodes))
    return f"Back in service: {', '.join(order.nodes)}."
