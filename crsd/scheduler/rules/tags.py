"""What guests' tags say: crsd's own, and those set for ProxLB."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from crsd.model.cluster import Automation, Guest, Rule
from crsd.model.errors import nearest, suggest
from crsd.model.moves import Reason, Refusal
from crsd.model.text import listed

_NEVER = re.compile(r"crsd-never|plb_ignore.*")
_DRAIN_ONLY = "crsd-drain-only"
_PIN = re.compile(r"(?:crsd-pin-|plb_pin_)(.+)", re.IGNORECASE)
_GROUPS: dict[Literal["together", "apart"], re.Pattern[str]] = {
    "together": re.compile(r"(?:crsd-together-|plb_affinity_)(.+)"),
    "apart": re.compile(r"(?:crsd-apart-|plb_anti_affinity_)(.+)"),
}
_FORMS = ("crsd-never", _DRAIN_ONLY, "crsd-together-GROUP", "crsd-apart-GROUP", "crsd-pin-NODE")


@dataclass(slots=True)
class Tagged:
    """The meaning of all tags in a cluster."""

    rules: list[Rule] = field(default_factory=list)
    automation: list[tuple[str, Automation, str]] = field(default_factory=list)
    """A sid, its level, and the tag that set it."""
    frozen: dict[str, Refusal] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def read_tags(guests: Iterable[Guest], nodes: Sequence[str]) -> Tagged:
    """Rules and automation levels from tags. Letter case is ignored, as Proxmox may fold it."""
    found = Tagged()
    groups: dict[tuple[Literal["together", "apart"], str], list[tuple[str, str]]] = defaultdict(list)
    pinned: dict[tuple[tuple[str, str], ...], list[str]] = defaultdict(list)
    strange: dict[str, str] = {}
    lost: dict[str, list[str]] = {}
    spelling = {name.casefold(): name for name in nodes} | {name: name for name in nodes}
    for guest in guests:
        pins = {}
        for written in sorted(guest.tags):
            tag = written.casefold()
            if not tag.startswith(("crsd-", "crsd_", "plb_")):
                continue
            if _NEVER.fullmatch(tag) or tag == _DRAIN_ONLY:
                found.automation.append((guest.sid, "drain-only" if tag == _DRAIN_ONLY else "never", f"tag {written}"))
            elif pin := _PIN.fullmatch(written):
                pins[written] = spelling.get(pin[1]) or spelling.get(pin[1].casefold()) or pin[1]
            elif group := _group(tag):
                # A template carries such a tag for the sake of its clones, and never runs.
                if guest.state != "template":
                    groups[group].append((guest.sid, written))
            elif tag.startswith("crsd"):
                strange.setdefault(written, guest.sid)
        if unknown := [written for written, node in pins.items() if node not in spelling]:
            node = pins[unknown[0]]
            detail = f"it is pinned to the unknown node {node!r}"
            found.frozen[guest.sid] = Refusal(Reason.RULE, detail, f"tag {unknown[0]}")
            lost.setdefault(node, []).append(guest.sid)
        elif pins:
            pinned[tuple(pins.items())].append(guest.sid)
    for tags, sids in pinned.items():
        name = "tag " + ", ".join(written for written, _ in tags)
        found.rules.append(Rule("nodes", tuple(sids), nodes={node: 0 for _, node in tags}, name=name))
    for (kind, _), members in sorted(groups.items()):
        found.rules.append(Rule(kind, tuple(sid for sid, _ in members), name=f"tag {members[0][1]}"))
    for node, sids in lost.items():
        found.warnings.append(
            f"a tag pins {listed(sids)} in place by naming the unknown node {node!r}{nearest(node, nodes)}"
        )
    for tag, sid in strange.items():
        found.warnings.append(f"{sid} has the tag {tag!r}, which means nothing to crsd{suggest(tag, _FORMS)}")
    return found


def _group(tag: str) -> tuple[Literal["together", "apart"], str] | None:
    return next(((kind, match[1]) for kind, form in _GROUPS.items() if (match := form.fullmatch(tag))), None)
