"""The trace: who used how much, from when on."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from crsd.files.cells import Cell, CellKind, NumberStyle, parse_number, parse_time
from crsd.files.csv_file import Sheet
from crsd.model.errors import InputError, nearest

COLUMNS = ("time", "id", "cpu", "mem", "memhost")
MAX_CORES = 1e6
KNOWN_TEXTS = 2**14
EARLIEST_UNIX_TIME = 5e8
"""A trace whose seconds start above this counts from 1970, not from its own start."""
LATEST_UNIX_TIME = 1e11
"""The year 5138. A time above this is in milliseconds, microseconds or nanoseconds."""

Lines = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Trace:
    """Rows in the order of time. They stay rows, since a table of every id at every time can be far larger."""

    times: NDArray[np.float64]
    """[row] Seconds from the start."""
    ids: NDArray[np.int32]
    """[row] An index into the ids that the trace was read with."""
    stats: NDArray[np.float64]
    """[row, 3] `cpu`, `mem` and `memhost`, which is 0 where it was empty."""
    origin_s: float | None = None
    """The Unix time of the start, if the trace tells it."""


class _Column:
    """Gathers one column of numbers, and tells the file's style what they show."""

    def __init__(self, name: str, parse: Callable[[str], Cell], path: Path, style: NumberStyle) -> None:
        self._name = name
        self._parse = lru_cache(KNOWN_TEXTS)(parse)
        self._path = path
        self._values: list[NDArray[np.float64]] = []
        self._doubts: list[NDArray[np.uint8]] = []
        self._first_doubt: dict[str, tuple[int, str]] = {}
        self._style = style
        self.kind: CellKind | None = None

    def add(self, texts: Sequence[str], lines: Sequence[int]) -> None:
        distinct, places = _distinct(texts)
        values, doubts = [], []
        for text in distinct:
            try:
                cell = self._parse(text)
                if cell.kind != (self.kind or cell.kind):
                    raise ValueError(f"is a {cell.kind}, but the first row has a {self.kind}: write all alike")
            except ValueError as error:
                raise self._error(lines[texts.index(text)], text, str(error)) from None
            values.append(cell.value)
            doubts.append(ord(cell.doubts or "\0"))
            self.kind = cell.kind
            if cell.proves or cell.doubts:
                self._style.note(cell, text, texts, lines)
            if cell.doubts and cell.doubts not in self._first_doubt:
                self._first_doubt[cell.doubts] = lines[texts.index(text)], text
        self._values.append(np.array(values, float)[places])
        self._doubts.append(np.array(doubts, np.uint8)[places])

    def finish(self, delimiter: str) -> NDArray[np.float64]:
        values = np.concatenate(self._values)
        doubts = np.concatenate(self._doubts)
        self._values, self._doubts = [], []
        for mark, (line, text) in self._first_doubt.items():
            try:
                # Hardly anything uses a thousand cores, while 1.125 is common.
                grouped = self._style.groups(mark, delimiter, may_group=self._name != "cpu")
            except ValueError as error:
                whole = text.strip().replace(mark, "")
                raise self._error(line, text, f"{error}: write {whole} or {text.strip()}0") from None
            if grouped:
                values[doubts == ord(mark)] = (values[doubts == ord(mark)] * 1000).round()
        return values

    def _error(self, line: int, text: str, cause: str) -> InputError:
        shown = f" {text[:40]!r}" if text.strip() else ""
        return InputError(f"{self._name}{shown} {cause}", file=self._path, place=f"line {line}")


def read_trace(path: Path, ids: Sequence[str]) -> Trace:
    """The trace in a file, which may name only these ids."""
    index = {id: place for place, id in enumerate(ids)}
    style = NumberStyle()
    columns = [
        _Column("time", parse_time, path, style),
        _Column("cpu", parse_number, path, style),
        _Column("mem", parse_number, path, style),
        _Column("memhost", lambda text: parse_number(text.strip() or "0"), path, style),
    ]
    sheet = Sheet(path, COLUMNS)
    line_parts = list[Lines]()
    id_parts = list[NDArray[np.int32]]()
    for numbers, (time, names, *stats) in sheet.batches():
        line_parts.append(np.array(numbers))
        id_parts.append(_look_up(names, numbers, index, path))
        for column, texts in zip(columns, (time, *stats), strict=True):
            column.add(texts, numbers)
    if not line_parts:
        raise InputError("there are no rows below the header", file=path)
    times, *values = (column.finish(sheet.delimiter) for column in columns)
    return _ordered(times, np.concatenate(id_parts), values, np.concatenate(line_parts), columns[0].kind, path)


def _look_up(names: Sequence[str], lines: Sequence[int], index: dict[str, int], path: Path) -> NDArray[np.int32]:
    distinct, places = _distinct(names)
    found = []
    for name in distinct:
        if (place := index.get(name, index.get(name.strip()))) is None:
            cause = f"the id {name[:80]!r} is not in the cluster file{nearest(name, index)}"
            cause = cause if name.strip() else "id is empty"
            raise InputError(cause, file=path, place=f"line {lines[names.index(name)]}")
        found.append(place)
    return np.array(found, np.int32)[places]


def _distinct(texts: Sequence[str]) -> tuple[list[str], NDArray[np.intp]]:
    """The texts that occur, in the order in which they first do, and each cell's place among them."""
    places = defaultdict[str, int](count().__next__)
    cells = np.fromiter(map(places.__getitem__, texts), np.intp, len(texts))
    return list(places), cells


def _ordered(
    times: NDArray[np.float64],
    ids: NDArray[np.int32],
    values: list[NDArray[np.float64]],
    lines: Lines,
    kind: CellKind | None,
    path: Path,
) -> Trace:
    if values[0].max() > MAX_CORES:
        cause = f"cpu {values[0].max():g} is too large for a number of cores"
        raise InputError(cause, file=path, place=f"line {lines[values[0].argmax()]}")
    order = np.lexsort((ids, times))
    times = times[order]
    ids = ids[order]
    stats = np.empty((len(order), len(values)))
    for place, column in enumerate(values):
        stats[:, place] = column[order]
    repeats = np.flatnonzero((times[1:] == times[:-1]) & (ids[1:] == ids[:-1]))
    if len(clashes := repeats[(stats[repeats] != stats[repeats + 1]).any(axis=1)]):
        first, second = lines[order[clashes[0] : clashes[0] + 2]]
        raise InputError(f"line {first} gives other stats for this id and time", file=path, place=f"line {second}")
    if kind == "number" and times[0] < EARLIEST_UNIX_TIME:
        return Trace(times, ids, stats)
    per_second = 1
    while kind == "number" and times[0] / per_second > LATEST_UNIX_TIME:
        per_second *= 1000
    return Trace((times - times[0]) / per_second, ids, stats, float(times[0]) / per_second)
