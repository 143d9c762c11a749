"""The one place where bytes become text."""

import gzip
import io
import json
from typing import BinaryIO, Literal, cast

Errors = Literal["replace", "strict"]
"""A byte that is not text becomes U+FFFD, or raises UnicodeDecodeError."""


def text_stream(
    stream: io.BufferedReader | gzip.GzipFile, errors: Errors = "replace", *, newline: str | None = None
) -> io.TextIOWrapper:
    """UTF-8, UTF-16 or UTF-32, decoded as it is read, without its byte-order mark. `newline` is as for `open`."""
    return io.TextIOWrapper(cast(BinaryIO, stream), json.detect_encoding(stream.peek(4)[:4]), errors, newline)


def to_text(data: bytes, errors: Errors = "replace") -> str:
    """All of `text_stream`, for bytes that are in memory."""
    return text_stream(io.BufferedReader(io.BytesIO(data)), errors).read()
