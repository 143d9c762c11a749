"""Where the candidates' files differ, so that a failover would change the rules.

Each presence has a digest for each key or table. Only for those that differ do the candidates tell their values.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping

from crsd.model.words.text import count, listed
from crsd.protocol.ledger import Presence
from crsd.settings.cluster.keys import ENTRIES, TABLES, show_key
from crsd.settings.cluster.values import rules_of, show_value, values_at, values_in
from crsd.settings.digest import shared_settings
from crsd.settings.schema import LEADER_PREFIX, Settings

MOST_TOLD = 8000
"""Characters of keys and values in one presence, which they must not make too large to send."""
MOST_SHOWN = 10


class OwnFile:
    """This candidate's file, as far as the others' should be the same."""

    def __init__(self, settings: Settings) -> None:
        self.digests = shared_settings(settings)
        self._node = settings.node
        self._values = _values_by_digest(settings, self.digests)

    def to_tell(self, peers: Iterable[Presence]) -> dict[str, dict[str, str]]:
        """Our values behind each digest that another has otherwise, as far as there is room."""
        told = {}
        room = MOST_TOLD
        for part in sorted({part for peer in peers for part in self._differing(peer)}):
            values = self._values.get(part, {})
            if (size := sum(len(key) + len(value) for key, value in values.items()) + len(part)) <= room:
                told[part] = values
                room -= size
        return told

    def differences(self, peers: Mapping[str, Presence], set_for_all: Container[str]) -> list[str]:
        """A sentence for each key that differs, unless it is set for the cluster, above all files."""
        others = defaultdict[str, list[str]](list)
        for name, peer in sorted(peers.items()):
            for key, ours, theirs in self._compared(peer):
                if key not in set_for_all:
                    others[key] = others[key] or ([f"{self._node} has {ours}"] if ours else [])
                    others[key].append(f"{name.removeprefix(LEADER_PREFIX)} has {theirs}")
        sentences = [
            f"the candidates' files differ in {key}, so a failover would change it: {', '.join(values)}"
            for key, values in sorted(others.items())
        ]
        if more := sorted(others)[MOST_SHOWN:]:
            sentences[MOST_SHOWN:] = [f"they also differ in {count(len(more), 'more key')}: {listed(more)}"]
        return sentences

    def _differing(self, peer: Presence) -> list[str]:
        """Some digests are left out while they have their default. The first release lacks those keys altogether."""
        if peer.settings == self.digests:
            return []
        ours, theirs = self.digests.keys(), peer.settings.keys()
        parts = ours & theirs if peer.values is None else ours | theirs
        return [part for part in parts if self.digests.get(part) != peer.settings.get(part)]

    def _compared(self, peer: Presence) -> Iterator[tuple[str, str, str]]:
        for part in self._differing(peer):
            ours = self._values.get(part, {})
            if (theirs := (peer.values or {}).get(part)) is None:
                yield part, ours.get(part, "one setting"), "another"
                continue
            # Elsewhere, a key that one side lacks is one that its release lacks.
            keys = ours.keys() | theirs.keys() if part in (*ENTRIES, "rules") else ours.keys() & theirs.keys()
            pairs = ((key, ours.get(key, "nothing"), theirs.get(key, "nothing")) for key in keys)
            yield from (pair for pair in pairs if pair[1] != pair[2])


def _values_by_digest(settings: Settings, digests: Container[str]) -> dict[str, dict[str, str]]:
    values = defaultdict[str, dict[str, str]](dict)
    for table in (*TABLES, "agent", "leader"):
        defaults = {key: value for key, value, _ in values_in(ENTRIES[table]())} if table in ENTRIES else {}
        for key, value, _ in values_at(settings, table):
            part = table if table in ENTRIES else show_key(key[:2])
            if (table in TABLES or part in digests) and (key[2:], value) not in defaults.items():
                values[part][show_key(key)] = show_value(value)
    values["rules"] = {f"rules[{place}]": show_value(rule) for place, rule in enumerate(rules_of(settings))}
    # An endpoint may hold a secret.
    values["notify"] = {"notify": count(len(settings.notify), "endpoint")}
    return values
