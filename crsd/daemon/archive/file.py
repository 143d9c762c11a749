"""A candidate's copy of the archive: one SQLite file, and in memory what could not be written to it yet."""

import contextlib
import sqlite3
import threading
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TypeVar

import structlog

from crsd.daemon.archive import table
from crsd.daemon.archive.rows import Row
from crsd.daemon.store import is_damage, rename_damaged
from crsd.model.errors import InputError

MAX_UNSAVED = 20_000

Value = TypeVar("Value")
_FAULTS = (OSError, sqlite3.Error, ValueError)
log = structlog.get_logger()


class ArchiveFile:
    """Any thread may call it, and waits for the disk. No fault of the disk or the file is raised: see `trouble`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.error = ""
        """Why the file cannot be written or read."""
        self._damage = ""
        self._unsaved: dict[tuple[str, str], Row] = {}
        self._lock = threading.Lock()

    @property
    def trouble(self) -> str:
        """What is wrong, as the rest of a sentence about the history."""
        return f"cannot be stored or read: {self.error}" if self.error else self._damage

    def verify(self) -> None:
        """Find damage now, while the other candidates can still make it good."""
        self.read(table.verify)

    def look_for_damaged(self) -> None:
        """Damage is reported until someone has removed what was set aside."""
        with contextlib.suppress(OSError):
            aside = min(self.path.parent.glob(f"{self.path.name}.corrupt-*"), default=None)
            self._damage = f"was damaged, and may have gaps; remove {aside} to end this warning" if aside else ""

    def add(self, rows: Collection[Row]) -> None:
        """Store these rows, and those that could not be stored before."""
        with self._lock:
            for row in rows:
                known = self._unsaved.get(row[:2], row)
                self._unsaved[row[:2]] = max(row, known)
            if self._unsaved or self.error:
                self._mending(self._write)
            for key in list(self._unsaved)[:-MAX_UNSAVED]:
                del self._unsaved[key]

    def read(self, reading: Callable[[sqlite3.Connection], Value]) -> Value:
        """What a function makes of the table `entries`, which lacks the file's if that cannot be read."""

        def from_file() -> tuple[Value]:
            with self._opened() as database:
                return (reading(self._with_unsaved(database)),)

        with self._lock:
            if result := self._mending(from_file):
                return result[0]
            with contextlib.closing(sqlite3.connect(":memory:")) as empty:
                table.create(empty)
                return reading(self._with_unsaved(empty))

    def _mending(self, use: Callable[[], Value]) -> Value | None:
        """The result of a use of the file, which is replaced if it turns out damaged. None after any other fault."""
        try:
            try:
                return use()
            except _FAULTS as error:
                if not (is_damage(error) and self._is_damaged()):
                    raise
                self._replace_damaged(error)
                return use()
        except _FAULTS as error:
            self._set_error(f"{self.path}: {error}")
            return None

    def _is_damaged(self) -> bool:
        """An entry or a format that this release cannot read is no damage."""
        try:
            with self._opened() as database:
                table.verify(database)
        except _FAULTS as error:
            return is_damage(error) and not isinstance(error, InputError)
        return False

    def _set_error(self, error: str) -> None:
        if error and error != self.error:
            log.error("archive not stored", why=error)
        elif self.error and not error:
            log.info("archive stored")
        self.error = error

    def _write(self) -> None:
        with self._opened() as database:
            database.execute("BEGIN IMMEDIATE")
            if table.merge(database, self._unsaved.values()):
                table.prune(database)
            database.execute("COMMIT")
        self._unsaved = {}
        self._set_error("")

    @contextlib.contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        if not self.path.exists():
            self._create()
        with contextlib.closing(sqlite3.connect(self.path, timeout=1, isolation_level=None)) as database:
            database.execute("PRAGMA temp_store = MEMORY")
            version = database.execute("PRAGMA user_version").fetchone()[0]
            if version > table.FORMAT:
                raise InputError(f"it has format {version}, and this release reads up to {table.FORMAT}: upgrade crsd")
            if not version:
                raise ValueError("it is empty")
            yield database

    def _create(self) -> None:
        """Under another name, since a file that is left half made would pass for a damaged one."""
        self.path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
        draft = self.path.with_suffix(".new")
        draft.unlink(missing_ok=True)
        with contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as database:
            table.create(database)
        draft.rename(self.path)

    def _with_unsaved(self, database: sqlite3.Connection) -> sqlite3.Connection:
        """A temporary view hides the table of the same name."""
        if self._unsaved:
            database.execute(f"CREATE TEMP TABLE unsaved ({table.COLUMNS})")
            table.merge(database, self._unsaved.values(), "unsaved")
            database.execute(
                "CREATE TEMP VIEW entries AS SELECT * FROM unsaved UNION ALL"
                " SELECT * FROM main.entries WHERE (kind, key) NOT IN (SELECT kind, key FROM unsaved)"
            )
        return database

    def _replace_damaged(self, error: Exception) -> None:
        aside = rename_damaged(self.path)
        log.error("damaged state set aside", file=aside, why=str(error)[:300])
        self.look_for_damaged()
        with contextlib.closing(sqlite3.connect(aside)) as damaged, self._opened() as database:
            database.execute("BEGIN IMMEDIATE")
            table.merge(database, table.salvage(damaged))
            database.execute("COMMIT")
