"""Which settings a running daemon can take up."""

from crsd.settings.schema import Settings

_FIXED = {
    "": ("cluster", "node", "state_dir", "mqtt"),
    "agent": ("driver", "listen"),
    "leader": ("election", "lease", "listen", "etcd"),
}


def reloaded(old: Settings, new: Settings) -> tuple[Settings, list[str]]:
    """The new settings with the old values of those that need a restart, and the keys among these that differ."""
    kept = []
    for table, keys in _FIXED.items():
        was, wanted = (getattr(settings, table) if table else settings for settings in (old, new))
        differing = {key: getattr(was, key) for key in keys if getattr(was, key) != getattr(wanted, key)}
        kept += [f"{table}.{key}".lstrip(".") for key in differing]
        new = new.model_copy(update={table: wanted.model_copy(update=differing)} if table else differing)
    return new, kept
