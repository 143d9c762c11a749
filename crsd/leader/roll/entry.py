"""Enters a roll's next state in the ledger, together with the drain or the return that goes with it."""

from dataclasses import replace

from crsd.leader.balancer import Balancer
from crsd.leader.restore import restore_nodes
from crsd.leader.roll.homecoming import return_ceiling
from crsd.leader.roll.steps import holds_drain
from crsd.protocol.orders import Given
from crsd.protocol.roll import Roll


def enter(balancer: Balancer, roll: Roll, now_s: float, wall_s: float, *, is_order: bool = False) -> None:
    """What no successor may lack counts as an order. It would find out the rest again by itself."""
    writer = balancer.writer
    before = writer.ledger
    old = before.roll if before.roll and before.roll.id == roll.id else roll
    node = roll.node.name
    given = Given(roll.by, roll.reason or "for a roll", wall_s, writer.clock(now_s))
    if holds_drain(roll) and not holds_drain(old):
        roll = replace(roll, keeps_drain=node in before.draining)
        risks = tuple(sorted({*roll.risks, *before.drain_risks.get(node, ())}))
        writer.drain([node], roll.ceiling or before.draining.get(node), risks, given)
    elif holds_drain(old) and not holds_drain(roll) and not roll.keeps_drain:
        guests = balancer.round_input(now_s, wall_s).snapshot.guests
        ceiling = return_ceiling(roll.ceiling, balancer.settings)
        restoring = restore_nodes(writer, [node], guests, given, f"roll-{roll.id}-{roll.position}", ceiling)
        roll = replace(roll.with_node(replace(roll.node, away=restoring.skipped)), homeward=restoring.keys)
    if old.is_open and not roll.is_open:
        roll = replace(roll, last=before.records[-1].id if before.records else "")
    has_switched_on = roll.maintenance > old.maintenance or roll.noout > old.noout
    is_order |= has_switched_on or holds_drain(roll) != holds_drain(old) or roll.claim != old.claim
    writer.set_roll(roll, is_order=is_order)
