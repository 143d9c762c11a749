"""Durable state: a list of chunks in one SQLite file, replaced whole or not at all."""

import contextlib
import json
import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import structlog

from crsd.model.errors import InputError, UnavailableError
from crsd.protocol.base import Message

SCHEMA = 1
"""The file's `user_version`. It covers the chunks too: raise it whenever an older release would misread them."""

_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)

State = TypeVar("State")
Document = TypeVar("Document", bound=Message)
log = structlog.get_logger()


def is_damage(error: Exception) -> bool:
    """Whether an error speaks of a file's content, and not of the disk."""
    return not isinstance(error, OSError) and getattr(error, "sqlite_errorcode", _DAMAGED[0]) & 0xFF in _DAMAGED


def rename_damaged(path: Path) -> str:
    """Set a database aside, and give its new name."""
    aside = f"{path}.corrupt-{time.strftime('%Y%m%dT%H%M%S')}-{os.urandom(2).hex()}"
    for suffix in ("", "-journal"):
        with contextlib.suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(aside + suffix)
    return aside


class Store:
    """The file is opened for each use, so a disk that comes back is used again at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage = ""
        """What became of the state, if `load` found none although there has been one."""
        self._damaged = False
        """The file is yet to be set aside, and must not be written over."""

    def load(self, parse: Callable[[Iterator[bytes]], State]) -> State | None:
        """What was saved last; None if nothing was, or if the file is damaged, which is then set aside.

        Raises InputError for a newer schema, or if `parse` raises it for a newer format, and UnavailableError for a
        file that cannot be read: to start afresh beside either would forget what it holds.
        """
        try:
            if not self.path.exists():
                if any(self.path.parent.glob(f"{self.path.name}.corrupt-*")):
                    self.damage = f"{self.path} was set aside as damaged"
                return None
            with self._opened() as database:
                if not self._schema(database):
                    raise ValueError("it is empty")
                return parse(self._chunks(database))
        except InputError as error:
            raise InputError(f"{error.cause}: upgrade crsd, or move it away", file=self.path) from None
        except (OSError, sqlite3.Error, ValueError) as error:
            if not is_damage(error):
                raise UnavailableError(f"{self.path}: cannot be read: {error}; check state_dir") from None
            self._set_aside(error)
            self.damage = f"{self.path} was damaged or empty"
            return None

    def load_document(self, kind: type[Document]) -> Document:
        """As `load`, for one versioned document. An empty one stands for None."""

        def parse(chunks: Iterator[bytes]) -> Document:
            stored, known = b"".join(chunks), kind().v
            try:
                return kind.from_json(stored)
            except ValueError:
                data = json.loads(stored)
                if isinstance(data, dict) and isinstance(version := data.get("v"), int) and version > known:
                    raise InputError(f"it has version {version}, and this release reads up to {known}") from None
                raise

        return self.load(parse) or kind()

    def save(self, chunks: Iterable[bytes]) -> str:
        """Replace what is stored. Gives the reason if that failed, in which case the former state stays whole."""
        is_first = False
        try:
            self.path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
            if self._damaged:
                self._rename()
            is_first = not self.path.exists()
            with self._opened() as database:
                database.execute("PRAGMA synchronous = EXTRA")
                database.execute("BEGIN IMMEDIATE")
                if not self._schema(database):
                    database.execute("CREATE TABLE chunks (place INTEGER PRIMARY KEY, crc INTEGER, data BLOB)")
                    database.execute(f"PRAGMA user_version = {SCHEMA}")
                database.execute("DELETE FROM chunks")
                rows = ((place, zlib.crc32(data), data) for place, data in enumerate(chunks))
                database.executemany("INSERT INTO chunks VALUES (?, ?, ?)", rows)
                database.execute("COMMIT")
        except InputError as error:
            return str(error)
        except (OSError, sqlite3.Error) as error:
            if is_first:
                # The empty file would pass for lost state.
                with contextlib.suppress(OSError):
                    self.path.unlink()
            elif is_damage(error):
                self._set_aside(error)
            return f"{self.path}: {error}"
        return ""

    def _opened(self) -> contextlib.closing[sqlite3.Connection]:
        return contextlib.closing(sqlite3.connect(self.path, timeout=1, isolation_level=None))

    def _schema(self, database: sqlite3.Connection) -> int:
        version: int = database.execute("PRAGMA user_version").fetchone()[0]
        if version > SCHEMA:
            raise InputError(f"it has schema {version}, and this release reads up to {SCHEMA}", file=self.path)
        return version

    def _chunks(self, database: sqlite3.Connection) -> Iterator[bytes]:
        for crc, data in database.execute("SELECT crc, data FROM chunks ORDER BY place"):
            if not isinstance(data, bytes) or zlib.crc32(data) != crc:
                raise ValueError("a checksum is wrong")
            yield data

    def _set_aside(self, error: Exception) -> None:
        self._damaged = True
        try:
            aside = self._rename()
        except OSError as refusal:
            aside = f"{self.path} (it cannot be renamed yet: {refusal.strerror})"
        log.error("damaged state set aside", file=aside, why=str(error)[:300])

    def _rename(self) -> str:
        aside = rename_damaged(self.path)
        self._damaged = False
        return aside
