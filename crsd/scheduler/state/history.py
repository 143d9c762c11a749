"""What each guest, and each node without its guests, has used: the last hour finely, the last week coarsely."""

import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Annotated, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from crsd.model.cluster import Cluster
from crsd.model.errors import InputError
from crsd.model.resources import reported_use
from crsd.model.series import COARSE_S, FINE_S, NODE_PREFIX, Series
from crsd.model.words.units import GIB
from crsd.scheduler.state.arrays import Floats, Reals
from crsd.scheduler.state.averages import ROUND_S, SETTLED_ROUNDS, CpuNoise, SlotMean
from crsd.scheduler.state.ring import EMPTY, Ring

FORMAT = 1
HOUR_S = 3600
WEEK_S = 7 * 86400
THINNING = 2.0
"""The power by which the moments thin out towards the start of the week."""
CHUNK_BYTES = 2**21
_UNITS = np.array([[1.0], [GIB]])


class Moments(NamedTuple):
    """Moments as [moment, resource, id], in cores and GiB, oldest first. NaN is a value that is not known."""

    hour: Reals
    week: Reals
    noise: Reals
    """[id] The cores by which the newest value lies above the mean of the last few rounds."""


_Number = Annotated[int, Field(ge=EMPTY, lt=2**40)]


class _Header(BaseModel):
    format: int
    ids: list[str | None]
    absent: list[Annotated[int, Field(ge=0, lt=2**62)]]
    numbers: tuple[list[_Number], list[_Number]]
    clock_s: Annotated[float, Field(gt=-1e15, lt=1e15)] | None
    as_written: tuple[list[_Number], list[_Number]] | None = None
    """The first release neither writes nor reads this."""


class History:
    """Means over five minutes for an hour and over fifteen for a week, by sid or `node:NAME`.

    A guest's stats follow it from node to node. Each id takes 2.7 kB, however long the history runs.
    """

    def __init__(self) -> None:
        self.version = 0
        """Rises whenever `moments` may answer differently, other than for a new cluster."""
        self.backfills = 0
        self._fine = Ring(FINE_S, HOUR_S // FINE_S)
        self._coarse = Ring(COARSE_S, WEEK_S // COARSE_S)
        self._open = {self._fine: SlotMean(), self._coarse: SlotMean()}
        self._columns: dict[str, int] = {}
        self._free: list[int] = []
        self._absent = np.zeros(0, np.int64)
        """[column] The fine slots that have closed since its id was last in the cluster."""
        self._most_present = 0
        self._clock_s: float | None = None
        self._cluster: Cluster | None = None
        self._disturbed: frozenset[str] = frozenset()
        self._present = np.zeros(0, np.intp)
        self._present_ids: list[str] = []
        self._are_admitted = False
        self._unsure = np.zeros(0, bool)
        self._is_guest = self._unsure
        self._stats = np.zeros((2, 0))
        self._repeats = self._rounds = 0
        self._smooth, self._read_s = CpuNoise(), 0.0

    def record(self, cluster: Cluster, wall_s: float, disturbed: frozenset[str] = frozenset()) -> None:
        """Take in one round's stats, except those that a migration distorts."""
        self._advance(wall_s)
        if cluster is self._cluster and disturbed == self._disturbed:
            self.repeat(1)
        else:
            self._add_repeats()
            self._cluster, self._disturbed = cluster, disturbed
            self._take(self._read(cluster, disturbed), wall_s)

    def record_again(self, wall_s: float, use: Floats | None) -> None:
        """A round on the last cluster's guests and nodes. `use` is [resource, id] in the order of `present`, if new."""
        self._advance(wall_s)
        if use is None:
            self.repeat(1)
        else:
            self._add_repeats()
            self._cluster = None
            self._take(use, wall_s)

    def repeat(self, rounds: int) -> None:
        """Count the last round's stats for so many more rounds, all before `slot_ends_s`."""
        if self._rounds <= SETTLED_ROUNDS < self._rounds + rounds and self._smooth.noise.any():
            self._smooth.noise[:] = 0
            self.version += 1
        self._repeats += rounds
        self._rounds += rounds

    @property
    def present(self) -> Sequence[str]:
        """The ids of the last cluster. It is the same object while they stay the same."""
        return self._present_ids

    @property
    def slot_ends_s(self) -> float:
        """The Unix time at which the open slot is closed."""
        return (self._now_s // FINE_S + 1) * FINE_S

    @property
    def noise_ends_in_s(self) -> float:
        """How long it takes until no part of the last round's stats counts as noise."""
        return SETTLED_ROUNDS * ROUND_S if self._smooth.noise.any() else 0.0

    def backfill(self, series: Series) -> None:
        """Take in what a hypervisor remembers, for the slots in which nothing was recorded."""
        times = np.array(series.times)
        stats = np.array([series.cpu, series.mem]) / _UNITS
        usable = np.isfinite(times) & np.isfinite(stats).all(axis=0)
        for ring in self._open:
            numbers = times // ring.step_s
            over = usable if self._clock_s is None else usable & (numbers < self._clock_s // ring.step_s)
            if over.any():
                slots, slot = np.unique(numbers[over].astype(np.int64), return_inverse=True)
                means = np.array([np.bincount(slot, row[over]) for row in stats]) / np.bincount(slot)
                ring.write(slots, int(self._admit([series.id])[0]), means.T)
                self.version += 1
                self.backfills += 1

    def ids(self) -> tuple[str, ...]:
        """The guests and nodes that it knows, in order."""
        return tuple(sorted(self._columns))

    def series(self, id: str) -> Series:
        """One id's past week, as finely as it is known. Each time is the start of a slot; an unknown id has none."""
        if id not in self._columns:
            return Series(id, (), (), ())
        points: dict[float, list[float]] = {}
        for ring in (self._fine, self._coarse):
            rows = ring.rows(self._week_ago_s)
            times = ring.numbers[rows] * float(ring.step_s)
            stats = ring.values[rows, :, self._columns[id]]
            wanted = ~np.isnan(stats).any(axis=1) & (times < min(points, default=np.inf)) & (times >= 0)
            points.update(zip(times[wanted].tolist(), stats[wanted].clip(0).tolist(), strict=True))
        order = tuple(sorted(points))
        return Series(id, order, tuple(points[t][0] for t in order), tuple(points[t][1] * GIB for t in order))

    @property
    def recorded_s(self) -> float | None:
        """The Unix time at which its newest slot was opened."""
        return self._clock_s

    @property
    def span_s(self) -> float:
        """How much of the past week it covers."""
        return float(max(len(ring.rows(self._week_ago_s)) * ring.step_s for ring in self._open))

    def moments(self, ids: Sequence[str], most: int) -> Moments:
        """These ids' stats in the last hour, and at no more than `most` moments of the week, the closer the newer."""
        columns = np.array([self._columns.get(id, -1) for id in ids], np.intp)
        week = self._coarse.rows(self._week_ago_s)
        if len(week) > most:
            newer = np.arange(most)[::-1]
            left_out = (len(week) - most) * (newer / newer[0]) ** THINNING
            week = week[-1 - newer - left_out.round().astype(np.intp)]
        hour = self._fine.rows(self._now_s - self._now_s % FINE_S - HOUR_S)
        noise = np.append(self._smooth.noise, 0).take(np.minimum(columns, len(self._smooth.noise)))
        return Moments(_gather(self._fine, hour, columns), _gather(self._coarse, week, columns), noise)

    def week_times(self) -> NDArray[np.float64]:
        """When each of the week's moments began, if `moments` is asked for them all."""
        return np.asarray(self._coarse.numbers[self._coarse.rows(self._week_ago_s)] * COARSE_S, np.float64)

    def dump(self) -> Iterator[bytes]:
        """The closed slots, in chunks for `load`. Nothing may be recorded until the last chunk is taken."""
        ids: list[str | None] = [None] * len(self._absent)
        for id, column in self._columns.items():
            ids[column] = id
        numbers = (self._fine.numbers.tolist(), self._coarse.numbers.tolist())
        header = _Header(format=FORMAT, ids=ids, absent=self._absent.tolist(), numbers=numbers, clock_s=self._clock_s)
        header.as_written = (self._fine.as_written.tolist(), self._coarse.as_written.tolist())
        yield _seal(json.dumps(header.model_dump()).encode(), 0)
        for place, (ring, rows) in enumerate(self._chunks(), 1):
            yield _seal(ring.values[rows].astype("<f2").tobytes(), place)

    @classmethod
    def load(cls, chunks: Iterable[bytes]) -> Self:
        """The history that `dump` gave. Raises ValueError if it is damaged, and InputError for a later format."""
        contents = (_unseal(chunk, place) for place, chunk in enumerate(chunks))
        data = json.loads(next(contents, b"{}"))
        found = data.get("format") if isinstance(data, dict) else None
        if isinstance(found, int) and found > FORMAT:
            raise InputError(f"it has format {found}, and this release reads up to format {FORMAT}")
        if found != FORMAT:
            raise ValueError(f"the history is not of format {FORMAT}")
        header = _Header.model_validate(data)
        history = cls()
        history._widen(len(header.ids))
        history._columns = {id: column for column, id in enumerate(header.ids) if id is not None}
        history._free = [column for column, id in enumerate(header.ids) if id is None]
        history._absent[:] = header.absent
        history._clock_s = header.clock_s
        history._most_present = len(history._columns)
        history._fine.numbers[:], history._coarse.numbers[:] = header.numbers
        history._fine.as_written[:], history._coarse.as_written[:] = header.as_written or header.numbers
        for place, content in zip_longest(history._chunks(), contents):
            if place is None or content is None:
                raise ValueError("the history has the wrong number of chunks")
            ring, rows = place
            ring.values[rows] = np.frombuffer(content, "<f2").reshape(len(rows), 2, len(header.ids))
        return history

    @property
    def _now_s(self) -> float:
        return self._clock_s if self._clock_s is not None else max(int(self._fine.numbers.max()) + 1, 0) * FINE_S

    @property
    def _week_ago_s(self) -> float:
        return self._now_s - self._now_s % COARSE_S - WEEK_S

    def _chunks(self) -> Iterator[tuple[Ring, NDArray[np.intp]]]:
        for ring in self._open:
            rows = ring.rows()
            size = max(1, CHUNK_BYTES // max(1, ring.values[0].nbytes))
            yield from ((ring, rows[start : start + size]) for start in range(0, len(rows), size))

    def _advance(self, wall_s: float) -> None:
        if self._clock_s is None or wall_s // FINE_S != self._clock_s // FINE_S:
            self._turn(wall_s)

    def _turn(self, wall_s: float) -> None:
        """Close the slots that this time is outside of."""
        self._add_repeats()
        for ring, mean in self._open.items():
            if self._clock_s is not None and wall_s // ring.step_s != self._clock_s // ring.step_s:
                mean.close(ring, self._clock_s)
            if self._clock_s is not None and wall_s - self._clock_s > 2 * FINE_S:
                ring.restore(wall_s, wall_s - self._clock_s, wall_s - WEEK_S)
            if ring.numbers.max() > wall_s // ring.step_s:
                ring.rewind(wall_s)
        self._forget_departed()
        self._clock_s = wall_s
        self.version += 1

    def _add_repeats(self) -> None:
        if self._repeats:
            for mean in self._open.values():
                mean.add(self._stats, self._repeats)
            self._absent[self._present] = self._repeats = 0

    def _read(self, cluster: Cluster, disturbed: frozenset[str]) -> Floats:
        """[resource, id] What the cluster's guests and nodes use. Notes who is present, and whose stats mislead."""
        guests = cluster.guests
        nodes = cluster.nodes
        ids = [guest.sid for guest in guests] + [NODE_PREFIX + node.name for node in nodes]
        if ids != self._present_ids or not self._are_admitted:
            self._present_ids, self._are_admitted = ids, True
            self._present = self._admit(ids)
        place = {node.name: index for index, node in enumerate(nodes)}
        where = np.array([place.get(guest.node, len(nodes)) for guest in guests], np.intp)
        used = np.array([[guest.cpu_used for guest in guests], [guest.footprint for guest in guests]], float)
        summed = np.array([np.bincount(where, row, len(nodes) + 1)[:-1] for row in used], float)
        # None becomes NaN: a node without stats of its own is the sum of its guests.
        whole = np.array(list(map(reported_use, nodes)), float).reshape(-1, 2).T
        own = np.where(np.isnan(whole), 0, whole - summed)
        unsure = [
            guest.state != "running" or guest.cpu is None or guest.migrating_to is not None or guest.lock == "migrate"
            for guest in guests
        ]
        self._unsure = np.array(unsure + [node.state == "offline" or node.name in disturbed for node in nodes], bool)
        self._is_guest = np.arange(len(ids)) < len(guests)
        return np.concatenate([used, own], axis=1)

    def _take(self, use: Floats, wall_s: float) -> None:
        # In a trace, a guest that uses nothing at all does not exist yet, or no longer.
        unsure = self._unsure | (self._is_guest & ~use.any(axis=0))
        self._absent[self._present] = 0
        self._stats = np.full((2, len(self._absent)), np.nan)
        self._stats[:, self._present] = np.where(unsure, np.nan, use / _UNITS)
        self._smooth.update(self._stats[0], max(self._rounds, (wall_s - self._read_s) / ROUND_S))
        self._repeats = self._rounds = 1
        self._read_s = wall_s

    def _admit(self, ids: list[str]) -> NDArray[np.intp]:
        """The columns of these ids, new ones included."""
        new = dict.fromkeys(id for id in ids if id not in self._columns)
        if len(new) > len(self._free):
            # Widening copies the rings, so it is done in steps: small ones, since both copies exist for a moment.
            self._widen(len(self._columns) + max(len(new), 64, len(self._columns) // 16))
        for id in new:
            self._columns[id] = self._free.pop()
        columns = np.array([self._columns[id] for id in ids], np.intp)
        self._absent[columns] = 0
        return columns

    def _widen(self, columns: int) -> None:
        self._free += reversed(range(len(self._absent), columns))
        self._absent = np.pad(self._absent, (0, columns - len(self._absent)))
        for ring, mean in self._open.items():
            ring.widen(columns)
            mean.widen(columns)

    def _forget_departed(self) -> None:
        """Forget ids that have been gone for a week, and sooner if short-lived guests would grow the rings."""
        columns = np.fromiter(self._columns.values(), np.intp, len(self._columns))
        absent = self._absent[columns]
        self._absent += 1
        self._most_present = max(self._most_present, int(np.count_nonzero(absent == 0)))
        surplus = len(columns) - self._most_present - max(1000, self._most_present // 8)
        if (number := max(surplus, int(np.count_nonzero(absent > WEEK_S // FINE_S)))) > 0:
            ids = list(self._columns)
            self._are_admitted = False
            gone = np.argsort(-absent, kind="stable")[:number]
            self._free += [self._columns.pop(ids[index]) for index in gone]
            for ring, mean in self._open.items():
                ring.values[:, :, columns[gone]] = np.nan
                mean.sums[:, columns[gone]] = mean.counts[:, columns[gone]] = 0


def _gather(ring: Ring, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> Reals:
    if not len(rows):
        return np.empty((0, 2, len(columns)), np.float32)
    stats = ring.values[rows].take(columns, axis=2).astype(np.float32)
    stats[:, :, columns < 0] = np.nan
    return stats


def _seal(content: bytes, place: int) -> bytes:
    """A chunk with a checksum that also covers its place among the chunks."""
    return zlib.crc32(content, place).to_bytes(4) + content


def _unseal(chunk: bytes, place: int) -> bytes:
    if chunk != _seal(chunk[4:], place):
        raise ValueError(f"chunk {place} of the history is damaged")
    return chunk[4:]
