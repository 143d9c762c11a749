"""The orders about single moves. They only enter moves in the ledger: the gate judges each when its turn comes."""

import contextlib
from collections.abc import Container, Mapping
from dataclasses import replace

from crsd.leader.ledger import chains, ordered
from crsd.leader.ledger.given import in_force, subject_of
from crsd.leader.requests.order_input import Applied, OrderInput
from crsd.leader.requests.rolls import note_undrain
from crsd.leader.restore import restore_nodes
from crsd.model.errors import InputError
from crsd.model.moves import Move, Reason, Refusal, Skipped, Work, move_id, with_needs
from crsd.model.words.lookup import require_guest
from crsd.model.words.names import Names
from crsd.model.words.text import count, listed
from crsd.model.words.units import show_duration
from crsd.protocol.ledger import Ledger
from crsd.protocol.orders import OrderedMoves
from crsd.scheduler.constraints.work import PAUSED, WORK_TABLE

GOOD_FOR_S = 3600.0
"""How long a move that was ordered or approved may wait for its turn."""
DISMISSED_S = 86400.0

_NOT_ADVISED = Refusal(Reason.EXPIRED, "this move is no longer advised: see `crsd advice`")


def move(order: OrderInput) -> Applied:
    guests = order.guests
    guest = require_guest(order.request.sid, guests)
    target, *others = nodes = order.nodes()
    if others:
        raise InputError("a guest moves to one node")
    shown = Names(guests).show(guest.sid)
    ledger = order.writer.ledger
    if (key := ordered.bound_for(ledger, guest.sid, target)) is not None and not _gives_way(ledger, key):
        return Applied(f"{shown} is already to move to {target}.", False, (guest.sid,), nodes, (key,))
    if guest.node == target and not (guest.migrating_to or chains.coming(ledger, guest.sid)):
        changed = _call_off(order, {guest.sid})
        return Applied(f"{shown} is already on {target}.", changed, (guest.sid,), nodes)
    if refusal := _against(order, guest.sid):
        skipped = Skipped(guest.sid, guest.node, refusal, guest.name)
        return Applied(skipped.sentence(), False, (guest.sid,), nodes, skipped=(skipped,))
    _call_off(order, {guest.sid})
    reason = order.request.reason or "ordered by hand"
    planned = Move(guest.sid, guest.node, target, Work.MANUAL, reason, name=guest.name)
    order.writer.order_moves({order.key: OrderedMoves((planned,), order.given(GOOD_FOR_S))})
    return Applied(f"Ordered {_route(planned, Names(guests))}.", True, (guest.sid,), (guest.node, target), (order.key,))


def _gives_way(ledger: Ledger, key: str) -> bool:
    """An approved move waits for more than a person's own does, and does not keep its guest there."""
    entry = ordered.waiting(ledger).get(key)
    is_needed = any(key in other.needs for other in ledger.ordered.values())
    return entry is not None and len(entry.moves) == 1 and entry.moves[0].work is Work.APPROVED and not is_needed


def _against(order: OrderInput, sid: str) -> Refusal | None:
    guest = order.guests[sid]
    if order.writer.ledger.paused:
        return PAUSED
    if guest.migrating_to:
        return Refusal(Reason.MIGRATING, f"it is on its way to {guest.migrating_to}")
    if coming := chains.coming(order.writer.ledger, sid):
        return Refusal(Reason.MIGRATING, f"it is about to move to {coming.target}")
    if order.request.source not in ("", guest.node):
        return Refusal(Reason.ABSENT, f"it is no longer on {order.request.source}")
    return None


def approve(order: OrderInput) -> Applied:
    entered = _entered(order)
    wanted = _wanted(order, entered)
    chains = with_needs(order.advice.fresh(order.now_s), wanted.keys() - entered.keys())
    advised = {move_id(own) for chain in chains for own in chain.moves}
    left = {name: own for name, own in wanted.items() if name not in entered}
    refused = {name: _NOT_ADVISED for name in left if name not in advised}
    if order.writer.ledger.paused:
        chains, refused = [], dict.fromkeys(left, PAUSED)
    keys = {chain.id: entered.get(chain.id, f"{order.key}.{number}") for number, chain in enumerate(chains)}
    given = order.given(GOOD_FOR_S)
    new = {
        keys[chain.id]: OrderedMoves(
            tuple(replace(own, work=Work.APPROVED) for own in chain.moves),
            given,
            needs=tuple(keys[name] for name in chain.needs),
            spares_nodes=not chain.adds_overload,
            keeps_headroom=WORK_TABLE[chain.moves[0].work].keeps_headroom,
        )
        for chain in chains
        if chain.id not in entered
    }
    made = [own for entry in new.values() for own in entry.moves]
    _call_off(order, {own.sid for own in made}, sparing=set(keys.values()))
    order.writer.order_moves(new)
    return Applied(
        _approval(made, wanted, Names(order.guests), is_repeat=not left),
        bool(new),
        *_about(made),
        keys=tuple(dict.fromkeys((*(entered[name] for name in wanted if name in entered), *keys.values()))),
        skipped=tuple(
            Skipped(left[name].sid, left[name].source, why, left[name].name) for name, why in refused.items()
        ),
    )


def _approval(made: list[Move], wanted: Container[str], names: Names, *, is_repeat: bool) -> str:
    if not made:
        return "That was approved already." if is_repeat else "Nothing was approved."
    text = f"Approved {listed([_route(own, names) for own in made if move_id(own) in wanted])}."
    if along := [_route(own, names) for own in made if move_id(own) not in wanted]:
        text += f" That brings along {count(len(along), 'move')}: {listed(along)}."
    return text


def dismiss(order: OrderInput) -> Applied:
    wanted = _wanted(order, _entered(order))
    writer = order.writer
    for_s = order.request.for_s
    subjects = [(own.sid, own.target) for own in wanted.values()]
    if for_s is None:
        subjects = [about for about in subjects if subject_of("dismiss", *about) not in writer.ledger.given]
    changed = writer.put_in_force("dismiss", subjects, order.given(for_s or DISMISSED_S))
    for key, entry in ordered.waiting(writer.ledger).items():
        if not wanted.keys().isdisjoint(map(move_id, entry.moves)):
            changed = True
            writer.end_ordered(key, "refused", Refusal(Reason.DISMISSED, f"{order.operator} dismissed it"), order.now_s)
    names = Names(order.guests)
    routes = listed([_route(own, names) for own in wanted.values()])
    text = f"Dismissed for {show_duration(round(for_s or DISMISSED_S))}" if changed else "Already dismissed"
    text += f": {routes}."
    if late := [names.show(own.sid) for own in chains.under_way(writer.ledger) if move_id(own) in wanted]:
        text += f" The migration of {listed(late)} may already be too far on to stop."
    return Applied(text, changed, *_about(list(wanted.values())))


def restore(order: OrderInput) -> Applied:
    nodes = order.nodes()
    before = order.writer.ledger
    note_undrain(order)
    restoring = restore_nodes(order.writer, nodes, order.guests, order.given(), order.key)
    after = order.writer.ledger
    text = f"Back in service: {', '.join(nodes)}. "
    text += f"{count(len(restoring.keys), 'guest')} will return" if restoring.keys else "No guest is to return"
    text += ", once `crsd resume` ends the pause." if after.paused and restoring.keys else "."
    changed = before.draining != after.draining or before.ordered != after.ordered
    sids = tuple(after.ordered[key].moves[0].sid for key in restoring.keys)
    return Applied(text, changed, sids, nodes, restoring.keys, restoring.skipped)


def _entered(order: OrderInput) -> dict[str, str]:
    """By a move's id: the key under which it waits, is under way, or has brought its guest to where it is."""
    guests = order.guests
    return {
        move_id(own): key
        for key, entry in order.writer.ledger.ordered.items()
        for own in entry.moves
        if entry.state == "ordered"
        or (entry.state == "done" and own.sid in guests and guests[own.sid].node == own.target)
    }


def _wanted(order: OrderInput, entered: Mapping[str, str]) -> dict[str, Move]:
    """By id: the moves that the order names. Raises InputError for an id that this leader has never given out."""
    ledger = order.writer.ledger
    guests = order.guests
    others = [own for key in set(entered.values()) for own in ledger.ordered[key].moves]
    for sid, target in (given.about for given in in_force(ledger, "dismiss")):
        if sid in guests:
            others.append(Move(sid, guests[sid].node, target, Work.APPROVED, "", name=guests[sid].name))
    known = {move_id(own): own for own in others} | order.advice.ever
    if not order.request.ids:
        raise InputError(f"{order.request.verb} needs the id of a move: see `crsd advice`")
    for word in order.request.ids:
        if word.strip().lower() not in known:
            raise InputError(f"no advised move has the id {word!r}: {_id_hint(order, word)}")
    return {name: known[name] for name in (word.strip().lower() for word in order.request.ids)}


def _id_hint(order: OrderInput, word: str) -> str:
    """People also give the guest. That is never taken for its move, which need not be the one that they have read."""
    with contextlib.suppress(InputError):
        sid = require_guest(word, order.guests).sid
        for own in (own for chain in order.advice.fresh(order.now_s) for own in chain.moves if own.sid == sid):
            return f"that of {_route(own, Names(order.guests))} has the id {move_id(own)}"
    return "see `crsd advice`"


def _call_off(order: OrderInput, sids: set[str], sparing: Container[str] = ()) -> bool:
    """End what these guests were waiting to do, since the later order counts. Tell whether there was any."""
    refusal = Refusal(Reason.DISMISSED, f"a later order of {order.operator} has taken its place")
    waiting = ordered.waiting(order.writer.ledger)
    keys = [key for key in waiting if key not in sparing and any(own.sid in sids for own in waiting[key].moves)]
    for key in keys:
        order.writer.end_ordered(key, "refused", refusal, order.now_s)
    return bool(keys)


def _route(move: Move, names: Names) -> str:
    return f"{names.show(move.sid)} from {move.source} to {move.target}"


def _about(moves: list[Move]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    nodes = (node for own in moves for node in (own.source, own.target))
    return tuple(dict.fromkeys(own.sid for own in moves)), tuple(dict.fromkeys(nodes))
