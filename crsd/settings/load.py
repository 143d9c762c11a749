"""Reads the configuration file."""

from pathlib import Path

from crsd.model.documents import read_document, validate
from crsd.settings.schema import Settings

DEFAULT_PATH = Path("/etc/crsd/crsd.toml")


def load_settings(path: str | Path | None = None) -> Settings:
    """The settings in a TOML file. Without a path: those in the default file if there is one, else the defaults."""
    if path is None and not DEFAULT_PATH.exists():
        return validate(Settings, {}, DEFAULT_PATH)
    file = Path(path or DEFAULT_PATH)
    return validate(Settings, read_document(file, "toml"), file)
