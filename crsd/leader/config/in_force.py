"""The values that are set for the cluster, and where each value in force comes from."""

from collections.abc import Iterator

from crsd.leader.ledger.given import in_force, subject_of
from crsd.protocol.config import SettingInForce
from crsd.protocol.ledger import Ledger
from crsd.settings.cluster.keys import TABLES, Key, show_key
from crsd.settings.cluster.values import values_at
from crsd.settings.schema import Settings


def overrides_of(ledger: Ledger) -> dict[str, str]:
    """Each value as JSON, by its key."""
    return {given.about[0]: given.value for given in in_force(ledger, "set") if given.about and given.value}


def is_set(ledger: Ledger, key: Key) -> bool:
    return subject_of("set", show_key(key)) in ledger.given


def each_setting(settings: Settings, file: Settings, ledger: Ledger) -> Iterator[SettingInForce]:
    for table in TABLES:
        written = {key: value for key, value, is_given in values_at(file, table) if is_given}
        for key, value, is_given in values_at(settings, table):
            name = show_key(key)
            if is_given and (given := ledger.given.get(subject_of("set", name))):
                yield SettingInForce(name, value, "cluster", written.get(key), given.by, given.reason, given.at)
            else:
                yield SettingInForce(name, value, "file" if key in written else "default", written.get(key))
