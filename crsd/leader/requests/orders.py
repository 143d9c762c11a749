"""The table of orders: what each does to the ledger. Giving one twice is harmless."""

from collections.abc import Callable, Mapping

from crsd.leader.config.orders import set_value, unset_value
from crsd.leader.ledger.given import PAUSE, in_force, subject_of
from crsd.leader.requests import moves, rolls
from crsd.leader.requests.order_input import Applied, OrderInput
from crsd.leader.requests.removal import forget
from crsd.model.errors import InputError
from crsd.model.words.lookup import require_guest, require_sid
from crsd.model.words.names import Names
from crsd.model.words.text import count, listed
from crsd.model.words.units import show_duration
from crsd.protocol.ledger import GuestLog, Ledger
from crsd.protocol.orders import OrderRecord

MAX_RECENT_ORDERS = 200
MAX_RECORDED_SIDS = 200


def apply_order(order: OrderInput) -> Applied:
    """Apply an order, and record it for the history if it changes anything."""
    applied = ORDER_TABLE[order.request.verb](order)
    if applied.changed:
        request = order.request
        about = applied.sids[:MAX_RECORDED_SIDS], applied.nodes
        record = OrderRecord(
            order.key, request.verb, order.operator, request.reason, order.wall_s, applied.text, *about
        )
        order.writer.change(recent_orders=(*order.writer.ledger.recent_orders, record)[-MAX_RECENT_ORDERS:])
    return applied


def _pause(order: OrderInput) -> Applied:
    before = order.writer.ledger
    for_s = order.request.for_s
    order.writer.pause(order.given(for_s))
    # The first release does not enter who has paused.
    is_new = order.writer.ledger.given[PAUSE] != before.given[PAUSE] if PAUSE in before.given else bool(for_s)
    text = f"Paused{_lasting(for_s)}: no new migration starts.{_cut_short(order, before, 'pause', [PAUSE])}"
    return Applied(text, not before.paused or is_new)


def _resume(order: OrderInput) -> Applied:
    was_paused = order.writer.ledger.paused
    order.writer.resume()
    return Applied("Resumed." if was_paused else "crsd was not paused.", was_paused)


def _retry(order: OrderInput) -> Applied:
    guests = order.guests
    sid = order.request.sid
    if sid not in order.writer.ledger.guests:
        sid = require_guest(sid, guests).sid
    shown = Names(guests).show(sid)
    before = order.writer.ledger
    log = order.writer.log_of(sid)
    order.balancer.tracker.retry(sid, order.now_s)
    if before.flights.keys() != order.writer.ledger.flights.keys():
        text = f"crsd no longer waits for the outcome of the migration of {shown}, and may move it again."
    elif _has_setback(log):
        after = f" after {count(log.failures, 'failed migration')}" if log.failures else ""
        text = f"Released {shown}, which was {'parked' if log.parked else 'waiting'}{after}: crsd may move it again."
    else:
        return Applied(f"{shown} has no failures against it, so there is nothing to release.", False, (sid,))
    return Applied(text, True, (sid,))


def _retry_all(order: OrderInput) -> Applied:
    sids = tuple(sorted(sid for sid, log in order.writer.ledger.guests.items() if _has_setback(log)))
    for sid in sids:
        order.writer.release(sid)
    if not sids:
        return Applied("No guest has a failure against it, so there is nothing to release.", False)
    return Applied(f"Released {_shown(order, sids)}: crsd may move {_them(sids)} again.", True, sids)


def _has_setback(log: GuestLog) -> bool:
    return bool(log.parked or log.failures or log.failed_targets or log.setback_s is not None)


def _drain(order: OrderInput) -> Applied:
    nodes = order.nodes()
    before = order.writer.ledger
    rolls.note_drain(order)
    order.writer.drain(nodes, order.request.ceiling, order.request.risks, order.given())
    after = order.writer.ledger
    changed = (before.draining, before.drain_risks) != (after.draining, after.drain_risks)
    return Applied(f"Draining {', '.join(nodes)}.", changed, nodes=nodes)


def _undrain(order: OrderInput) -> Applied:
    nodes = order.nodes()
    changed = not order.writer.ledger.draining.keys().isdisjoint(nodes)
    rolls.note_undrain(order)
    order.writer.undrain(nodes)
    return Applied(f"Back in service: {', '.join(nodes)}.", changed, nodes=nodes)


def _pin(order: OrderInput) -> Applied:
    guests = order.guests
    sids = tuple(dict.fromkeys(require_guest(word, guests).sid for word in _words(order)))
    for_s = order.request.for_s
    before = order.writer.ledger
    changed = order.writer.put_in_force("pin", [(sid,) for sid in sids], order.given(for_s))
    text = f"Pinned {_shown(order, sids)}{_lasting(for_s)}: only a drain moves {_them(sids)}."
    text += _cut_short(order, before, "pin", [subject_of("pin", sid) for sid in sids])
    if migrating := tuple(sid for sid in sids if guests[sid].migrating_to):
        text += f" The migration of {_shown(order, migrating)} may already be too far on to stop."
    return Applied(text, changed, sids)


def _unpin(order: OrderInput) -> Applied:
    ledger = order.writer.ledger
    # A pin outlasts its guest, whose node may only be silent.
    names = dict.fromkeys((given.about[0] for given in in_force(ledger, "pin")), "")
    names |= {sid: guest.name for sid, guest in order.guests.items()}
    sids = tuple(dict.fromkeys(require_sid(word, names) for word in _words(order)))
    pinned = tuple(sid for sid in sids if subject_of("pin", sid) in ledger.given)
    order.writer.lift("pin", [(sid,) for sid in sids])
    text = f"Unpinned {_shown(order, pinned)}." if pinned else f"There was no pin on {_shown(order, sids)}."
    return Applied(text, bool(pinned), sids)


def _cut_short(order: OrderInput, before: Ledger, verb: str, subjects: list[str]) -> str:
    """A sentence, if the order has brought forward the end of an earlier one, which may be a colleague's."""
    after = order.writer.ledger.given
    for old, new in ((before.given[key], after[key]) for key in subjects if key in before.given):
        if new.until_s is not None and (old.until_s is None or new.until_s < old.until_s):
            left = "no end" if old.until_s is None else f"{show_duration(old.until_s - new.at_s)} left"
            return f" That replaces a {verb} of {old.by}, which had {left}."
    return ""


def _words(order: OrderInput) -> tuple[str, ...]:
    if not order.request.guests:
        raise InputError(f"{order.request.verb} needs a guest")
    return order.request.guests


def _shown(order: OrderInput, sids: tuple[str, ...]) -> str:
    return listed(list(map(Names(order.guests).show, sids)))


def _them(sids: tuple[str, ...]) -> str:
    return "it" if len(sids) == 1 else "them"


def _lasting(for_s: float | None) -> str:
    return f" for {show_duration(round(for_s))}" if for_s else ""


ORDER_TABLE: Mapping[str, Callable[[OrderInput], Applied]] = {
    "drain": _drain,
    "undrain": _undrain,
    "pause": _pause,
    "pause_for": _pause,
    "resume": _resume,
    "retry": _retry,
    "retry_all": _retry_all,
    "pin": _pin,
    "unpin": _unpin,
    "move": moves.move,
    "approve": moves.approve,
    "dismiss": moves.dismiss,
    "restore": moves.restore,
    "set": set_value,
    "unset": unset_value,
    "forget": forget,
    "roll": rolls.start,
    "resume_roll": rolls.resume,
    "abort_roll": rolls.abort,
    "end_update": rolls.end_update,
}
"""A row applies its order, or raises InputError before it has changed anything."""
