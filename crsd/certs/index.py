"""The authority's record of what it has issued and revoked, in the format of `openssl ca`."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from crsd.files.documents import read_text
from crsd.model.errors import UnavailableError

_LINE = re.compile(r"([VRE])\t(\d+Z)\t((?:\d{12}|\d{14})Z[^\t]*|)\t([0-9A-F]+)\t([^\t]*)\t(.*)")


@dataclass(slots=True)
class IndexRow:
    """One certificate, with each field as the file spells it."""

    status: str
    """V for valid, R for revoked, E for expired."""
    expires: str
    revoked: str
    serial: str
    file: str
    subject: str

    def revoked_at(self) -> datetime:
        stamp = self.revoked.partition(",")[0]
        return datetime.strptime(stamp, "%y%m%d%H%M%SZ" if len(stamp) == 13 else "%Y%m%d%H%M%SZ").replace(tzinfo=UTC)

    def line(self) -> str:
        return "\t".join([self.status, self.expires, self.revoked, self.serial, self.file, self.subject]) + "\n"


def time_stamp(moment: datetime) -> str:
    """X.509 writes the century only from 2050 on."""
    return moment.strftime("%y%m%d%H%M%SZ" if moment.year < 2050 else "%Y%m%d%H%M%SZ")


def read_index(path: Path) -> list[IndexRow]:
    """A damaged line is an error, since skipping it could bring a revoked certificate back."""
    rows = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if match := _LINE.fullmatch(line):
            rows.append(IndexRow(*match.groups()))
        elif line.strip():
            raise UnavailableError(f"{path}: line {number}: is not a certificate's record: restore the file")
    return rows
