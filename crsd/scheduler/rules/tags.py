"""What guests' tags say: crsd's own, and those set for ProxLB."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from crsd.model.cluster import Automation, Guest, Rule
from crsd.model.errors import nearest, suggest
from crsd.model.moves import Reason, Refusal
from crsd.model.needs import RISKS
from crsd.model.words.text import listed, split_list

_MOST_HINTS = 20
"""Finding the nearest name is slow, so only this many warnings of a kind get one."""
_MEANT_FOR_US = re.compile(r"\W*(?:crsd[\W_]|plb[-_])", re.IGNORECASE)
_NEVER = re.compile(r"crsd-never|plb_ignore.*")
_DRAIN_ONLY = "crsd-drain-only"
_PIN = re.compile(r"(?:crsd-pin-|plb_pin_)(.+)", re.IGNORECASE)
_SOFT_PIN = re.compile(r"crsd-soft-pin-(.+)", re.IGNORECASE)
_GroupType = Literal["together", "apart"]
_Group = tuple[_GroupType, bool, str]
"""Its type, whether it is strict, and its name."""
_GROUPS: dict[tuple[_GroupType, bool], re.Pattern[str]] = {
    ("together", True): re.compile(r"(?:crsd-together-|plb_affinity_|plb_include_)(.+)"),
    ("apart", True): re.compile(r"(?:crsd-apart-|plb_anti_affinity_|plb_exclude_)(.+)"),
    ("together", False): re.compile(r"crsd-soft-together-(.+)"),
    ("apart", False): re.compile(r"crsd-soft-apart-(.+)"),
}
_ACCEPTS = {f"crsd-accept-{risk}": risk for risk in RISKS}
_FORMS = (
    *("crsd-never", _DRAIN_ONLY, "crsd-together-GROUP", "crsd-apart-GROUP", "crsd-pin-NODE", *_ACCEPTS),
    *("crsd-soft-together-GROUP", "crsd-soft-apart-GROUP", "crsd-soft-pin-NODE"),
    *("plb_ignore", "plb_affinity_GROUP", "plb_anti_affinity_GROUP", "plb_pin_NODE"),
)


@dataclass(slots=True)
class Tagged:
    """The meaning of all tags in a cluster."""

    rules: list[Rule] = field(default_factory=list)
    automation: list[tuple[str, Automation, str]] = field(default_factory=list)
    """A sid, its level, and the tag that set it."""
    accepted: list[tuple[str, str]] = field(default_factory=list)
    """A sid, and a kind of risk that is accepted for it."""
    unsatisfiable: dict[str, Refusal] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def read_tags(guests: Iterable[Guest], nodes: Sequence[str]) -> Tagged:
    """Rules and automation levels from tags. Letter case is ignored, as Proxmox may fold it."""
    reader = _TagReader(nodes)
    for guest in guests:
        reader.read(guest)
    return reader.finish()


class _TagReader:
    """Gathers what the tags of one guest after another say. A rule needs those of all."""

    def __init__(self, nodes: Sequence[str]) -> None:
        self._nodes = nodes
        self._spelling = {name.casefold(): name for name in nodes} | {name: name for name in nodes}
        self._found = Tagged()
        self._groups: dict[_Group, list[tuple[str, str]]] = defaultdict(list)
        """By group: each member's sid, and its tag as written."""
        self._pinned: dict[tuple[bool, tuple[tuple[str, str], ...]], list[str]] = defaultdict(list)
        """By whether the pins are strict, and each one's tag and node."""
        self._unknown_nodes: dict[str, list[str]] = defaultdict(list)
        self._unknown_tags: dict[str, str] = {}

    def read(self, guest: Guest) -> None:
        pins = {}
        soft_pins = {}
        for written in sorted({tag for text in guest.tags for tag in _our_tags(text)}):
            tag = written.casefold()
            if _NEVER.fullmatch(tag) or tag == _DRAIN_ONLY:
                level: Automation = "drain-only" if tag == _DRAIN_ONLY else "never"
                self._found.automation.append((guest.sid, level, f"tag {written}"))
            elif pin := _PIN.fullmatch(written):
                pins[written] = self._node(pin[1])
            elif pin := _SOFT_PIN.fullmatch(written):
                soft_pins[written] = self._node(pin[1])
            elif group := _group(tag):
                # A template carries such a tag for the sake of its clones, and never runs.
                if guest.state != "template":
                    self._groups[group].append((guest.sid, written))
            elif tag in _ACCEPTS:
                self._found.accepted.append((guest.sid, _ACCEPTS[tag]))
            else:
                self._unknown_tags.setdefault(written, guest.sid)
        if pins:
            self._pin(guest.sid, pins)
        if soft_pins:
            self._pinned[False, tuple(soft_pins.items())].append(guest.sid)

    def _node(self, written: str) -> str:
        return self._spelling.get(written) or self._spelling.get(written.casefold()) or written

    def _pin(self, sid: str, pins: dict[str, str]) -> None:
        """`pins` has the node that each tag names."""
        for written, node in pins.items():
            if node not in self._spelling:
                detail = f"it is pinned to the unknown node {node!r}"
                self._found.unsatisfiable[sid] = Refusal(Reason.RULE, detail, f"tag {written}")
                self._unknown_nodes[node].append(sid)
                return
        self._pinned[True, tuple(pins.items())].append(sid)

    def finish(self) -> Tagged:
        found = self._found
        for (strict, tags), sids in self._pinned.items():
            name = "tag " + ", ".join(written for written, _ in tags)
            found.rules.append(Rule("nodes", tuple(sids), strict, {node: 0 for _, node in tags}, name=name))
        for (kind, strict, _), members in sorted(self._groups.items()):
            found.rules.append(Rule(kind, tuple(sid for sid, _ in members), strict, name=f"tag {members[0][1]}"))
        for number, (node, sids) in enumerate(self._unknown_nodes.items()):
            hint = nearest(node, self._nodes) if number < _MOST_HINTS else ""
            found.warnings.append(f"a tag pins {listed(sids)} in place by naming the unknown node {node!r}{hint}")
        for number, (tag, sid) in enumerate(self._unknown_tags.items()):
            hint = suggest(tag, _FORMS) if number < _MOST_HINTS else ""
            found.warnings.append(f"{sid} has the tag {tag!r}, which means nothing to crsd{hint}")
        return found


@lru_cache(maxsize=4096)
def _our_tags(text: str) -> tuple[str, ...]:
    """The tags in a text that speak to a balancer. A program may hand over several as one."""
    return tuple(filter(_MEANT_FOR_US.match, split_list(text)))


def _group(tag: str) -> _Group | None:
    return next(((*kind, match[1]) for kind, form in _GROUPS.items() if (match := form.fullmatch(tag))), None)
