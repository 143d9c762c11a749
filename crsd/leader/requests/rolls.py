"""The orders about a roll. `leader/roll/` carries it out."""

from dataclasses import replace

from crsd.leader.requests.order_input import Applied, OrderInput
from crsd.leader.roll.entry import enter
from crsd.leader.roll.inquiry import objections_to_roll
from crsd.leader.roll.steps import holds_drain
from crsd.leader.roll.verdicts import after_update
from crsd.model.errors import InputError
from crsd.model.words.text import listed
from crsd.protocol.roll import Roll, RollNode, RollRequest


def start(order: OrderInput) -> Applied:
    """The asker has made the checks that take long."""
    request = order.request
    asked = _asked(order)
    nodes = order.nodes()
    ledger = order.writer.ledger
    reports = order.balancer.reports
    if ledger.roll and ledger.roll.id == asked.id:
        return Applied("The roll has begun already.", False, nodes=nodes)
    if objection := next(objections_to_roll(order.balancer, nodes, order.now_s), None):
        raise InputError(objection)
    roll = Roll(
        asked.id,
        order.operator,
        request.reason,
        order.wall_s,
        tuple(map(RollNode, nodes)),
        after=ledger.records[-1].id if ledger.records else "",
        peers=tuple(node for node in sorted(reports.latest) if reports.is_fresh(node, order.now_s) or node in nodes),
        runner=asked.runner,
        ceiling=request.ceiling,
        risks=request.risks,
        timeout_s=asked.timeout_s,
        noout=bool(ledger.roll and ledger.roll.noout),
    )
    return _entered(order, roll, f"Rolling {listed(nodes)}.", nodes)


def resume(order: OrderInput) -> Applied:
    asked = _asked(order)
    roll = _meant(order)
    if not roll.is_open:
        return Applied("The roll has ended.", False)
    if roll.doubted:
        raise InputError(f"the roll cannot be resumed, since {roll.failure}: `crsd roll --abort` ends it")
    if roll.aborting:
        return Applied("The roll is being aborted.", False)
    if roll.runner and not asked.runner and any(node.update in ("", "failed") for node in roll.nodes):
        raise InputError("the roll was begun with --run, and its command is not kept in the cluster: give --run again")
    claim = roll.claim
    # Only a roll that has stopped has told its operator to make sure that the update is over.
    if claim and roll.open_claim and roll.state == "failed" and claim.runner not in ("", asked.runner):
        claim = replace(claim, forsaken=True)
    onward = replace(
        roll,
        state="running",
        failure="",
        runner=asked.runner or roll.runner,
        claim=claim,
        timeout_s=asked.timeout_s or roll.timeout_s,
        ceiling=order.request.ceiling or roll.ceiling,
        risks=tuple(sorted({*roll.risks, *order.request.risks})),
    )
    if holds_drain(roll) and (onward.ceiling, onward.risks) != (roll.ceiling, roll.risks):
        order.writer.drain([roll.node.name], onward.ceiling, onward.risks, order.given())
    return _entered(order, onward, f"The roll goes on at {roll.node.name}.")


def abort(order: OrderInput) -> Applied:
    roll = _meant(order)
    if not roll.is_open:
        return Applied("The roll has ended.", False)
    onward = replace(roll, state="aborted" if roll.doubted else "running", aborting=True)
    return _entered(order, onward, f"Aborting the roll at {roll.node.name}.")


def end_update(order: OrderInput) -> Applied:
    """The runner's word on how its command has ended."""
    asked = _asked(order)
    roll = order.writer.ledger.roll
    claim = roll.open_claim if roll else None
    if not (roll and claim and claim.runner and (claim.id, claim.runner) == (asked.claim, asked.runner)):
        return Applied("That update is no longer awaited.", False)
    return _entered(order, after_update(roll, asked.end, asked.detail), f"The update of {roll.node.name}: {asked.end}.")


def note_drain(order: OrderInput) -> None:
    """A node that an operator has drained too stays drained after its update."""
    roll = order.writer.ledger.roll
    if roll and roll.is_open and holds_drain(roll) and roll.node.name in order.request.nodes:
        order.writer.set_roll(replace(roll, keeps_drain=True), is_order=True)


def note_undrain(order: OrderInput) -> None:
    """Raises InputError for the node that a roll is working on. One that it has left behind now counts as well."""
    roll = order.writer.ledger.roll
    if roll is None or not holds_drain(roll) or roll.node.name not in order.request.nodes:
        return
    if roll.is_open:
        raise InputError(f"{roll.node.name} is drained for a roll: `crsd roll --abort` puts it back in service")
    order.writer.set_roll(replace(roll, step="restoring"), is_order=True)


def _asked(order: OrderInput) -> RollRequest:
    if order.request.roll is None:
        raise InputError(f"{order.request.verb} needs a roll")
    return order.request.roll


def _meant(order: OrderInput) -> Roll:
    roll = order.writer.ledger.roll
    if roll is None or roll.id != _asked(order).id:
        raise InputError("that roll is no longer in the ledger: see `crsd status`")
    return roll


def _entered(order: OrderInput, roll: Roll, text: str, nodes: tuple[str, ...] = ()) -> Applied:
    changed = roll != order.writer.ledger.roll
    if changed:
        enter(order.balancer, roll, order.now_s, order.wall_s, is_order=True)
    return Applied(text, changed, nodes=nodes or (roll.node.name,))
