"""Reads named columns from a CSV file as people and spreadsheets save it."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from crsd.files.text import text_stream
from crsd.model.errors import InputError

DELIMITERS = ",;\t|"
BATCH_ROWS = 20_000
BATCH_CHARS = 2**18
MAX_TITLE_LINES = 100
GZIP_MAGIC = b"\x1f\x8b"
_DECORATION = re.compile(r"[(\[](?:s|seconds|cores|b|bytes)[)\]]|[\W_]")


class Batch(NamedTuple):
    """Some rows: their line numbers, and the cells of each column, in the order in which those were asked for."""

    lines: Sequence[int]
    columns: Sequence[Sequence[str]]


class Sheet:
    """A plain or gzipped file with these columns, in any order and case, perhaps below a title."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self._path, self._columns = path, columns
        self.delimiter = ","
        """Known once the first row is read."""

    def batches(self) -> Iterator[Batch]:
        """The rows below the header, without empty ones, comments and repeats of the header."""
        try:
            # Only a title is likely to be in a legacy encoding, and an id that is will be reported as unknown.
            with self._path.open("rb") as raw, text_stream(_unzipped(raw), newline="") as lines:
                above, self.delimiter, names = _header(lines, self._columns, self._path)
                yield from self._body(lines, above, names)
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            raise InputError(f"cannot be read: {getattr(error, 'strerror', None) or error}", file=self._path) from None

    def _body(self, lines: io.TextIOWrapper, above: int, names: list[str]) -> Iterator[Batch]:
        """Lines as programs write them are only split, which is three times as fast, until another kind comes."""
        mark = re.escape(self.delimiter)
        cell = f'[^{mark}" \\r\\n]*+'
        plain = re.compile(rf"(?:[0-9]{cell}(?:{mark}{cell}){{{len(names) - 1}}}\n)++")
        while plain.fullmatch(text := (some := lines.read(BATCH_CHARS) + lines.readline()).replace("\r\n", "\n")):
            cells = text[:-1].replace("\n", self.delimiter).split(self.delimiter)
            columns = [cells[names.index(column) :: len(names)] for column in self._columns]
            yield Batch(range(above + 1, above + 1 + len(columns[0])), columns)
            above += len(columns[0])
        rows = self._rows(chain(io.StringIO(some, newline=""), lines), above, names)
        while batch := list(islice(rows, BATCH_ROWS)):
            numbers, picked = zip(*batch, strict=True)
            yield Batch(numbers, list(zip(*picked, strict=True)))

    def _rows(self, lines: Iterator[str], above: int, names: list[str]) -> Iterator[tuple[int, tuple[str, ...]]]:
        pick = itemgetter(*map(names.index, self._columns))
        width = len(names)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        line = above
        try:
            for cells in reader:
                first, line = line + 1, above + reader.line_num
                if len(cells) != width or not cells[0][:1].isdigit():
                    if _holds_no_data(cells, names):
                        continue
                    if len(cells) > width and ("".join(cells[width:]).strip() or self._has_split_number(cells)):
                        cause = f"{len(cells)} cells under {width} headings: write a decimal point, or quote the number"
                        raise InputError(cause, file=self._path, place=f"line {first}")
                    cells.extend([""] * (width - len(cells)))
                yield first, pick(cells)
        except csv.Error as error:
            raise InputError(f"{error}: is a quote left open?", file=self._path, place=f"line {line + 1}") from None

    def _has_split_number(self, cells: list[str]) -> bool:
        """Whether a surplus empty cell may come from an unquoted decimal comma, and not from a trailing delimiter."""
        return self.delimiter == "," and re.search(r"(?:^|,)\d+,\d{1,6},", ",".join(cells)) is not None


def _unzipped(raw: io.BufferedReader) -> io.BufferedReader | gzip.GzipFile:
    return gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(GZIP_MAGIC) else raw


def _name(cell: str) -> str:
    return _DECORATION.sub("", cell.casefold())


def _header(lines: Iterator[str], columns: Sequence[str], path: Path) -> tuple[int, str, list[str]]:
    """The header's line number, the delimiter and the columns' names."""
    nearest, missing = 0, list(columns)
    for number, line in enumerate(islice(lines, MAX_TITLE_LINES), 1):
        for delimiter in DELIMITERS:
            names = [_name(cell) for cell in next(csv.reader([line[:10_000]], delimiter=delimiter), [])]
            absent = [column for column in columns if column not in names]
            if not absent:
                if twice := [column for column in columns if names.count(column) > 1]:
                    raise InputError(f"the column {twice[0]!r} appears twice", file=path, place=f"line {number}")
                return number, delimiter, names
            if len(absent) < len(missing):
                nearest, missing = number, absent
    cause = f"the column {missing[0]!r} is missing" if nearest else "there is no header"
    raise InputError(f"{cause}: the columns are {', '.join(columns)}", file=path, place=f"line {nearest or 1}")


def _holds_no_data(cells: list[str], names: list[str]) -> bool:
    if not "".join(cells).strip() or cells[0].startswith("#"):
        return True
    return _name(cells[0]) == names[0] and list(map(_name, cells)) == names
