"""Writes later kinds of work so that the first release, which rejects a whole message for one, can read them.

It finds `"work":"evenness"`, the kind that overrides least, and ignores the `"purpose"` beside it. Both patterns rely
on the order of a move's fields, and cannot match inside a string, where quotes are escaped.
"""

import re

_LATER = re.compile(rb'"work":"(?!(?:drain|repair|overload|evenness)")([^"\\]*)","reason"')
_WRITTEN = re.compile(rb'"work":"evenness","purpose":"([^"\\]*)"')


def to_wire(payload: bytes) -> bytes:
    return _LATER.sub(rb'"work":"evenness","purpose":"\1","reason"', payload)


def from_wire(payload: bytes) -> bytes:
    return _WRITTEN.sub(rb'"work":"\1"', payload)
