"""What each of an operator's orders does to the ledger. Giving one twice is harmless."""

from collections.abc import Collection

from crsd.control.balancer import Balancer
from crsd.model.errors import InputError, suggest
from crsd.protocol.operator import Request


def require(name: str, known: Collection[str], kind: str) -> None:
    """Raise InputError, naming the nearest known one, unless this node or guest is known."""
    if name not in known:
        raise InputError(f"there is no {kind} {name!r}{suggest(name, known)}")


def carry_out(order: Request, balancer: Balancer, now_s: float, wall_s: float) -> str:
    """Apply an order, and say what now holds."""
    books = balancer.books
    if order.verb in ("pause", "resume"):
        books.change(paused=order.verb == "pause")
        return "Paused: no new migration starts." if books.ledger.paused else "Resumed."
    if order.verb == "retry":
        guests, word = balancer.situation(now_s, wall_s).picture.guests, order.sid.casefold()
        named = [sid for sid, guest in guests.items() if word in (guest.name.casefold(), sid.partition(":")[2])]
        if order.sid not in guests and order.sid not in books.ledger.guests:
            require(order.sid, named if word and named else guests, "guest")
        balancer.retry(order.sid, now_s)
        return f"{order.sid} has no failures against it."
    if not order.nodes:
        raise InputError(f"{order.verb} needs a node")
    for node in order.nodes:
        require(node, balancer.fleet.views.keys() | books.ledger.draining.keys(), "node")
    if order.verb == "drain":
        books.change(draining=books.ledger.draining | dict.fromkeys(order.nodes, order.ceiling))
        return f"Draining {', '.join(order.nodes)}."
    books.undrain(set(order.nodes))
    return f"Back in service: {', '.join(order.nodes)}."
