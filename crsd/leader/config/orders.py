"""The orders `set` and `unset`."""

import json
from dataclasses import replace

from crsd.leader.config.in_force import is_set, overrides_of
from crsd.leader.requests.order_input import Applied, OrderInput
from crsd.model.errors import InputError
from crsd.model.words.lookup import require_guest, require_node
from crsd.model.words.names import Names
from crsd.protocol.base import MAX_DETAIL
from crsd.scheduler.rules.members import Members
from crsd.settings.cluster.keys import MAX_KEY, Key, parse_key, show_key
from crsd.settings.cluster.overrides import checked_value, value_of
from crsd.settings.cluster.values import show_value

MAX_SET = 2000


def set_value(order: OrderInput) -> Applied:
    key = _as_known(parse_key(order.request.key), order)
    name = show_key(key)
    value = checked_value(key, order.request.value)
    stored = json.dumps(value)
    overrides = overrides_of(order.writer.ledger)
    if overrides.get(name) == stored:
        return _applied(key, f"is {show_value(value)} for the whole cluster already.", False, order)
    if len(stored) > MAX_DETAIL or len(name) > MAX_KEY:
        raise InputError("is too long to be set for the cluster: write it in the files", place=name)
    if name not in overrides and len(overrides) >= MAX_SET:
        raise InputError(f"{MAX_SET:,} values are set for the cluster, which is the most: use the files, or tags")
    before = value_of(order.balancer.settings, key)
    order.writer.lift("set", [(name,)])
    order.writer.put_in_force("set", [(name,)], replace(order.given(), value=stored))
    was = "" if before in (None, value) else f"; it was {show_value(before)}"
    return _applied(key, f"is now {show_value(value)} for the whole cluster{was}.", True, order)


def unset_value(order: OrderInput) -> Applied:
    # What is set may be about a guest that has gone, or be a later release's key.
    if (name := order.request.key.strip()) in overrides_of(order.writer.ledger) and not _is_key(name):
        order.writer.lift("set", [(name,)])
        return Applied(f"{name} is no longer set for the cluster.", True, keys=(name,))
    key = parse_key(name)
    if not is_set(order.writer.ledger, key):
        key = _as_known(key, order)
    if not is_set(order.writer.ledger, key):
        return _applied(key, "was not set for the cluster.", False, order)
    order.writer.lift("set", [(show_key(key),)])
    after = value_of(order.balancer.file_settings, key)
    left = "" if after is None else f", so it is {show_value(after)} by the leader's file or the default"
    return _applied(key, f"is no longer set for the cluster{left}.", True, order)


def _is_key(text: str) -> bool:
    try:
        return bool(parse_key(text))
    except InputError:
        return False


def _as_known(key: Key, order: OrderInput) -> Key:
    """The key of a node or a guest that exists. A guest goes by its sid, unless a setting has another word for it."""
    table, word, *rest = key
    settings = order.balancer.settings
    if table == "nodes":
        require_node(word, order.balancer.reports.latest.keys() | settings.nodes.keys())
    if table != "guests":
        return key
    guests = order.guests
    sid = require_guest(word, guests).sid
    members = Members(guests)
    # Of two entries for one guest the stricter counts, so only the same entry can be overridden.
    words = [each for each in settings.guests if members.called(each) == [sid]]
    given = [each for each in words if rest[0] in settings.guests[each].model_fields_set]
    return table, (*given, *words, sid)[0], *rest


def _applied(key: Key, what: str, changed: bool, order: OrderInput) -> Applied:
    name = show_key(key)
    sids = tuple(Members(order.guests).called(key[1])) if key[0] == "guests" else ()
    about = "".join(f"{Names(order.guests).show(sid)}: " for sid in sids[:1])
    return Applied(f"{about}{name} {what}", changed, sids, key[1:2] if key[0] == "nodes" else (), (name,))
