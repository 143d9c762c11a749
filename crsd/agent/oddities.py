"""Fits a sample to the protocol's limits, so that one odd guest cannot silence its node.

Such a guest is still reported, with as much as can be told of it, and with a blocker that keeps it in place.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any, TypeVar

from pydantic import TypeAdapter

from crsd.model.cluster import Guest, Node, Rule
from crsd.model.hypervisor import Sample
from crsd.model.resources import guests_use
from crsd.model.words.text import count, printable
from crsd.model.words.units import MAX_BYTES
from crsd.protocol.agent import MAX_GUESTS_PER_NODE
from crsd.protocol.topics import CHANNELS
from crsd.settings.digest import digest

Part = TypeVar("Part", Guest, Node, Rule)

MAX_LABEL = 255
GUESTS_BYTES = CHANNELS["info"].max_bytes * 5 // 8
RULES_BYTES = CHANNELS["info"].max_bytes // 8
_ADAPTERS: dict[type, TypeAdapter[Any]] = {}


def fitted(sample: Sample) -> tuple[Sample, dict[str, str]]:
    """The sample as it can be reported, and by sid what is odd about each guest that had to be changed."""
    node = sample.node
    rules, unruled = _fitted_rules(sample.rules)
    odd = dict.fromkeys(unruled, "a rule that crsd cannot report")
    guests = []
    seen = Counter[str]()
    for guest in sample.guests:
        fit, names = _fitted(replace(guest, node=node.name), Guest("vm:odd", node.name))
        sid = _sid(guest.sid)
        seen[sid] += 1
        if seen[sid] > 1:
            odd[sid] = "a name that another guest here has too"
            sid = _sid(f"{sid}#{seen[sid]}")
        if names or sid != guest.sid:
            odd[sid] = f"a value that crsd cannot report ({', '.join(names) or 'sid'})"
        guests.append(replace(fit, sid=sid))
    guests = _within_size(_within_number(guests, odd), odd)
    sids = {guest.sid for guest in guests}
    odd = {sid: why for sid, why in odd.items() if sid in sids}
    return replace(
        sample,
        node=_fitted(node, Node(node.name))[0],
        guests=tuple(replace(g, blockers=(odd[g.sid], *g.blockers)) if g.sid in odd else g for g in guests),
        rules=rules,
        runs={
            sid: digest(printable(run).encode()) if run != _label(run) else run
            for sid, run in sample.runs.items()
            if sid in sids
        },
        arriving={_sid(sid): min(max(int(size), 0), MAX_BYTES) for sid, size in sample.arriving.items()},
        leaving={sid: to for sid, to in sample.leaving.items() if sid in sids and to and to == _label(to)},
    ), odd


def _size(part: Guest | Node | Rule) -> int | None:
    """The bytes that a part takes in a message; None if a leader could not read it."""
    kind = type(part)
    adapter = _ADAPTERS.get(kind) or _ADAPTERS.setdefault(kind, TypeAdapter(kind))
    try:
        adapter.validate_python({field.name: getattr(part, field.name) for field in fields(part)})
        payload = adapter.dump_json(part, exclude_none=True, warnings="error")
        adapter.validate_json(payload)
    except ValueError:
        return None
    return len(payload)


def _fitted(part: Part, plain: Part) -> tuple[Part, list[str]]:
    """A part with the nearest readable value in each field, else that of `plain`; and the fields that changed."""
    if _size(part) is not None:
        return part, []
    values: dict[str, Any] = {}
    changed = []
    for field in fields(part):
        value: Any = getattr(part, field.name)
        for number, near in enumerate((value, *_nearest(value), getattr(plain, field.name))):
            if _size(replace(plain, **{field.name: near})) is not None:
                values[field.name] = near
                changed += [field.name] if number else []
                break
    return replace(plain, **values), changed


def _nearest(value: object) -> Iterator[Any]:
    if isinstance(value, str):
        yield _label(value)
    elif isinstance(value, tuple):
        yield tuple(_label(item) if isinstance(item, str) else item for item in value)
    elif isinstance(value, float) and abs(value) <= MAX_BYTES:
        yield round(value)


def _label(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()[:MAX_LABEL]


def _sid(sid: str) -> str:
    """A sid that is cut short keeps a mark of the whole, so that it stays the guest's own."""
    if sid and sid == _label(sid):
        return sid
    return f"{_label(sid)[:200]}~{digest(printable(sid).encode())}"


def _fitted_rules(rules: tuple[Rule, ...]) -> tuple[tuple[Rule, ...], set[str]]:
    """The rules that can be reported, and the guests of the others."""
    kept = []
    unruled = set[str]()
    room = RULES_BYTES
    for rule in rules:
        fit = replace(rule, name=_label(rule.name), guests=tuple(map(_sid, rule.guests)))
        size = _size(fit)
        if size is None or size > room:
            unruled.update(fit.guests)
        else:
            kept.append(fit)
            room -= size
    return tuple(kept), unruled


def _within_number(guests: list[Guest], odd: dict[str, str]) -> list[Guest]:
    """One guest stands for all that are too many, which are stopped ones if possible."""
    if len(guests) <= MAX_GUESTS_PER_NODE:
        return guests
    guests = sorted(guests, key=lambda guest: guest.state != "running")
    rest = guests[MAX_GUESTS_PER_NODE - 1 :]
    node = rest[0].node
    use = guests_use(rest)
    sid = _sid(f"vm:unlisted-on-{node}")
    odd[sid] = f"the limit of {MAX_GUESTS_PER_NODE} guests on a node: it stands for {count(len(rest), 'guest')}"
    return [*guests[: MAX_GUESTS_PER_NODE - 1], Guest(sid, node, cpu=use.cpu, mem=int(use.mem))]


def _within_size(guests: list[Guest], odd: dict[str, str]) -> list[Guest]:
    """The largest descriptions are cut to the guests' sizes and crsd's own tags, until all fit into one report."""
    sizes = [_size(guest) or 0 for guest in guests]
    excess = sum(sizes) - GUESTS_BYTES
    cut = list(guests)
    for place in sorted(range(len(guests)), key=lambda place: -sizes[place]):
        if excess <= 0:
            break
        old = guests[place]
        tags = tuple(tag for tag in old.tags if tag.startswith(("crsd-", "plb_")))[:4]
        cut[place] = Guest(
            old.sid,
            old.node,
            old.maxcpu,
            old.maxmem,
            old.cpu,
            old.mem,
            old.memhost,
            tags=tags,
            state=old.state,
            lock=old.lock,
        )
        odd[old.sid] = "a description too large to report"
        excess -= sizes[place] - (_size(cut[place]) or 0) - len(odd[old.sid])
    return cut
