"""Which guests a rule or a setting means: by sid, VMID or name, by pool, or by tag."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from crsd.model.cluster import Guest, Rule


class Members:
    """Looks guests up. Each index is built on first use, since most rules name sids alone."""

    def __init__(self, guests: Mapping[str, Guest]) -> None:
        self._guests = guests
        self.looked_up = False
        """Whether any answer has depended on the guests' names, pools or tags."""

    def called(self, word: str) -> list[str]:
        """The guests that a word names: one for a sid or a VMID, and maybe several for a name."""
        if word in self._guests:
            return [word]
        by_vmid = [sid for sid in (f"vm:{word}", f"ct:{word}") if sid in self._guests]
        alike = self.by_name.get(word.casefold(), [])
        return by_vmid or [sid for sid in alike if self._guests[sid].name == word] or alike

    def selected(self, rule: Rule) -> list[str]:
        """The guests of a rule's pool, or with its tag. A template never runs, so it is no one's partner."""
        sids = self.by_pool.get(rule.pool, []) if rule.pool else []
        sids = sids + self.by_tag.get(rule.tag.casefold(), []) if rule.tag else sids
        return [sid for sid in sids if rule.type == "nodes" or self._guests[sid].state != "template"]

    @cached_property
    def by_name(self) -> Mapping[str, list[str]]:
        return self._index(lambda guest: [guest.name.casefold()])

    @cached_property
    def by_pool(self) -> Mapping[str, list[str]]:
        return self._index(lambda guest: [guest.pool])

    @cached_property
    def by_tag(self) -> Mapping[str, list[str]]:
        return self._index(lambda guest: {tag.casefold() for tag in guest.tags})

    def _index(self, keys_of: Callable[[Guest], Iterable[str]]) -> dict[str, list[str]]:
        self.looked_up = True
        index = defaultdict(list)
        for sid, guest in self._guests.items():
            for key in filter(None, keys_of(guest)):
                index[key].append(sid)
        return dict(index)
