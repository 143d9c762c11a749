"""Digests of the settings that should be the same on every node, so that `crsd doctor` can name those that differ."""

import hashlib
import json

from crsd.model.cluster import NODE_SCOPE
from crsd.settings.schema import BalancerSettings, Settings, SteadySettings

_LATER_KEYS = frozenset({"pool", "tag", "accept_risks", "domains"})
"""The first release lacks these. While they are unset they are left out, so that one file has one digest under both."""
LEFT_OUT_IF_UNSET = frozenset({"balancer.resources", "limits.accept_risks", "limits.keep_headroom", "notify"})
"""A machine that gives no digest for one of these goes by its default."""


def digest(data: bytes) -> str:
    """A short mark that changes whenever the data does."""
    return hashlib.sha256(data).hexdigest()[:16]


def shared_settings(settings: Settings) -> dict[str, str]:
    """A digest for each key or table. Names, addresses and credentials may differ, and are left out."""
    data = settings.model_dump(mode="json")
    for entry in (*data["rules"], *data["nodes"].values(), *data["guests"].values(), data["limits"]):
        for key in _LATER_KEYS & {key for key, value in entry.items() if not value}:
            del entry[key]
    if data["limits"]["keep_headroom"]:
        del data["limits"]["keep_headroom"]
    for rule in data["rules"]:
        if rule["scope"] == NODE_SCOPE:
            del rule["scope"]
    for table, key, default in (
        (data["balancer"], "resources", list(BalancerSettings().resources)),
        (data["balancer"]["steady"], "pressure_high", SteadySettings().pressure_high),
    ):
        if table[key] == default:
            del table[key]
    shared = {name: data[name] for name in ("nodes", "guests", "rules")}
    shared |= {f"{table}.{key}": value for table in ("balancer", "limits") for key, value in data[table].items()}
    for table, key in (("agent", "interval"), ("agent", "migration"), ("leader", "election"), ("leader", "lease")):
        shared[f"{table}.{key}"] = data[table][key]
    # Even a digest of a URL would let a short secret in it be guessed.
    if settings.notify:
        shared["notify"] = len(settings.notify)
    return {key: digest(json.dumps(value, sort_keys=True).encode())[:8] for key, value in shared.items()}
