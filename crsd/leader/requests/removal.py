"""The order `forget`, which is the leader's part in removing a node."""

from dataclasses import replace

from crsd.leader.config.in_force import overrides_of
from crsd.leader.ledger.given import subject_of
from crsd.leader.requests import rolls
from crsd.leader.requests.order_input import Applied, OrderInput
from crsd.model.errors import InputError
from crsd.model.hypervisor import Outcome
from crsd.model.words.names import Names
from crsd.model.words.text import listed
from crsd.settings.cluster.keys import show_key


def forget(order: OrderInput) -> Applied:
    """A silent node is taken for dead, whatever it ran."""
    if len(order.request.nodes) != 1:
        raise InputError("forget needs one node")
    (node,) = order.request.nodes
    writer = order.writer
    tracker = order.balancer.tracker
    is_known = order.removals.knows(node) or node in writer.ledger.draining
    if not is_known or subject_of("forget", node) in writer.ledger.given:
        return Applied(f"The leaders know no node {node}.", False, nodes=(node,))
    names = Names(order.guests)
    boot = order.removals.reporting_boot(node, order.now_s)
    running = listed([names.show(sid) for sid in _running_on(node, order)])
    if boot and running:
        raise InputError(f"{node} still runs {running}: empty it first, with `crsd drain {node} --wait`")
    migrations = [each for each in writer.ledger.flights.values() if node in (each.move.source, each.move.target)]
    if boot and migrations:
        raise InputError(f"{names.show(migrations[0].move.sid)} is migrating to or from {node}: wait until that ends")
    rolls.note_undrain(order)

    for migration in migrations:
        tracker.close(migration, Outcome("unknown", f"{node} was removed"), order.now_s, blame=False)
    if node in writer.ledger.draining:
        writer.undrain([node])
    own = show_key(("nodes", node))
    if keys := [(key,) for key in overrides_of(writer.ledger) if key.startswith(f"{own}.")]:
        writer.lift("set", keys)
    writer.put_in_force("forget", [(node,)], replace(order.given(), value=boot))
    lost = f" When it last reported, it ran {running}." if running else ""
    return Applied(f"The leaders have forgotten {node}.{lost}", True, nodes=(node,))


def _running_on(node: str, order: OrderInput) -> list[str]:
    """By its last report, with those that were arriving."""
    if (report := order.balancer.reports.latest.get(node)) is None:
        return []
    running = {sid for sid, guest in report.guests.items() if guest.state not in ("stopped", "template")}
    return sorted(running | report.sample.arriving.keys())
