"""Digests of the settings that should be the same on every node, so that `crsd doctor` can name those that differ."""

import hashlib
import json

from crsd.settings.schema import Settings


def digest(data: bytes) -> str:
    """A short mark that changes whenever the data does."""
    return hashlib.sha256(data).hexdigest()[:16]


def shared_settings(settings: Settings) -> dict[str, str]:
    """A digest for each key or table. Names, addresses and credentials may differ, and are left out."""
    data = settings.model_dump(mode="json")
    shared = {name: data[name] for name in ("nodes", "guests", "rules")}
    shared |= {f"{table}.{key}": value for table in ("balancer", "limits") for key, value in data[table].items()}
    for table, key in (("agent", "interval"), ("agent", "migration"), ("leader", "election"), ("leader", "lease")):
        shared[f"{table}.{key}"] = data[table][key]
    return {key: digest(json.dumps(value, sort_keys=True).encode())[:8] for key, value in shared.items()}
