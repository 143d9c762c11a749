"""A fixed number of time slots, each with a CPU and a memory value for every column."""

import numpy as np
from numpy.typing import NDArray

EMPTY = np.iinfo(np.int64).min
LARGEST = float(np.finfo(np.float16).max)


class Ring:
    """The newest `slots` slots that were written. NaN marks a value that is not known.

    Rows give way to newer rows, not to the passing of time, so a clock that is wrong for a while erases nothing.
    Half precision is good to 0.05%, and halves the memory.
    """

    def __init__(self, step_s: int, slots: int) -> None:
        self.step_s = step_s
        self.numbers = np.full(slots, EMPTY)
        """[row] The start of its slot, in steps since 1970."""
        self.as_written = self.numbers.copy()
        """[row] Its number before any `rewind`."""
        self.values = np.empty((slots, 2, 0), np.float16)
        """[row, resource, column]"""

    def widen(self, columns: int) -> None:
        """Make room for this many columns."""
        wider = np.full((len(self.numbers), 2, columns), np.nan, np.float16)
        wider[:, :, : self.values.shape[2]] = self.values
        self.values = wider

    def rows(self, since_s: float = -np.inf) -> NDArray[np.intp]:
        """The rows whose slots begin at this time or later, oldest first."""
        rows = np.flatnonzero((self.numbers != EMPTY) & (self.numbers >= since_s / self.step_s))
        return rows[np.argsort(self.numbers[rows])]

    def write(self, numbers: NDArray[np.int64], columns: int | slice, stats: NDArray[np.floating]) -> None:
        """Store stats, [slot, resource] or [slot, resource, column], where none is known yet."""
        for number in numbers[~np.isin(numbers, self.numbers)][::-1]:
            oldest = self.numbers.argmin()
            if number > self.numbers[oldest]:
                self.numbers[oldest] = self.as_written[oldest] = number
                self.values[oldest] = np.nan
        _, rows, kept = np.intersect1d(self.numbers, numbers, return_indices=True)
        old = self.values[rows, :, columns]
        self.values[rows, :, columns] = np.where(np.isnan(old), stats[kept].clip(-LARGEST, LARGEST), old)

    def write_slot(self, number: int, stats: NDArray[np.floating]) -> None:
        """The same for one slot and all columns, which is what every few minutes bring."""
        oldest = self.numbers.argmin()
        if number > self.numbers.max():
            self.numbers[oldest] = self.as_written[oldest] = number
            self.values[oldest] = stats.clip(-LARGEST, LARGEST)
        else:
            self.write(np.array([number], np.int64), slice(None), stats[None])

    def rewind(self, now_s: float) -> None:
        """After the clock went back: date the slots that are no longer past just before now, in their order."""
        limit = int(now_s // self.step_s)
        for row in self.rows()[::-1]:
            limit = self.numbers[row] = min(self.numbers[row], limit - 1)

    def restore(self, now_s: float, jump_s: float, since_s: float) -> None:
        """After the clock went forward: undo a `rewind` that this jump makes up for. Later slots stay later.

        A slot gets its date back if that is past again, and either the jump was as long as the slot was moved, or
        the slot would be out of use, before `since_s`. A mere pause in recording thus moves nothing.
        """
        rows = self.rows()
        numbers, written = self.numbers[rows], self.as_written[rows]
        is_made_up_for = (written - numbers <= jump_s / self.step_s + 2) | (numbers < since_s / self.step_s)
        due = (numbers < written) & (written <= now_s // self.step_s) & is_made_up_for
        if due.any():
            places = np.arange(len(rows))
            self.numbers[rows] = np.maximum.accumulate(np.where(due, written, numbers) - places) + places
