"""What each of an operator's orders does to the ledger. Giving one twice is harmless."""

from crsd.leader.balancer import Balancer
from crsd.model.errors import InputError
from crsd.model.lookup import require_guest, require_node
from crsd.protocol.operator import Request


def carry_out(order: Request, balancer: Balancer, now_s: float, wall_s: float) -> str:
    """Apply an order, and say what now holds."""
    writer = balancer.writer
    if order.verb in ("pause", "resume"):
        writer.change(paused=order.verb == "pause")
        return "Paused: no new migration starts." if writer.ledger.paused else "Resumed."
    if order.verb == "retry":
        if order.sid not in writer.ledger.guests:
            require_guest(order.sid, balancer.round_input(now_s, wall_s).snapshot.guests)
        balancer.retry(order.sid, now_s)
        return f"{order.sid} has no failures against it."
    if not order.nodes:
        raise InputError(f"{order.verb} needs a node")
    for node in order.nodes:
        require_node(node, balancer.reports.latest.keys() | writer.ledger.draining.keys())
    if order.verb == "drain":
        writer.change(draining=writer.ledger.draining | dict.fromkeys(order.nodes, order.ceiling))
        return f"Draining {', '.join(order.nodes)}."
    writer.undrain(set(order.nodes))
    return f"Back in service: {', '.join(order.nodes)}."
