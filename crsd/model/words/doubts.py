"""Warnings about input that can be read, but probably does not say what its writer meant."""

import contextlib
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar

_handler = ContextVar[Callable[[str], object] | None]("handler", default=None)


class InputWarning(UserWarning):
    """A file was read as it is written, which is probably not how it was meant."""


def warn(message: str) -> None:
    """Tell the handler, or else raise an InputWarning through Python's `warnings`."""
    if handler := _handler.get():
        handler(message)
    else:
        warnings.warn(message, InputWarning, stacklevel=2)


@contextlib.contextmanager
def warnings_to(handler: Callable[[str], object]) -> Iterator[None]:
    """Hand the warnings of this block, and of the tasks that it starts, to a function."""
    token = _handler.set(handler)
    try:
        yield
    finally:
        _handler.reset(token)


class Doubts:
    """One file's warnings. Each kind gives one, however often the file repeats it."""

    def __init__(self, file: object) -> None:
        self._file = str(file)
        self._first: dict[str, str] = {}
        self._times = Counter[str]()

    def add(self, kind: str, place: str, cause: str) -> None:
        self._times[kind] += 1
        if kind not in self._first:
            self._first[kind] = ": ".join(filter(None, (self._file, place, cause)))

    def warn(self) -> None:
        for kind, message in self._first.items():
            more = self._times[kind] - 1
            warn(f"{message} (and {more:,} more like it)" if more else message)
