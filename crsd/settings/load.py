"""Reads the configuration file."""

from pathlib import Path

from crsd.files.documents import read_document, validate
from crsd.model.words.doubts import Doubts
from crsd.settings.doubts import doubt_settings
from crsd.settings.schema import Settings

DEFAULT_PATH = Path("/etc/crsd/crsd.toml")


def parse_settings(data: object, file: object = "") -> Settings:
    """The settings in data that is written as the file would be: `{"limits": {"cooldown": "5m"}}`."""
    settings = validate(Settings, data, file)
    doubts = Doubts(file)
    doubt_settings(settings, data, doubts)
    doubts.warn()
    return settings


def load_settings(path: str | Path | None = None) -> Settings:
    """The settings in a TOML file. Without a path: those in the default file if there is one, else the defaults."""
    file = DEFAULT_PATH if path is None else Path(path)
    return parse_settings({} if path is None and _is_absent(file) else read_document(file, "toml"), file)


def _is_absent(file: Path) -> bool:
    # A file that is there but out of reach must not pass for an empty one.
    try:
        file.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
