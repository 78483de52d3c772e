"""Telling whether an input file is still the one that a workspace was made from."""

import zlib
from pathlib import Path
from typing import Self

from situlab.model.source import Record

_PIECE = 1 << 20
_SAMPLED_PIECES = 64


def _checksum(path: Path, *, whole: bool) -> int:
    size = path.stat().st_size
    step = _PIECE if whole else max(_PIECE, size // _SAMPLED_PIECES)
    checksum = 0
    with path.open("rb") as file:
        for start in [*range(0, size, step), max(size - _PIECE, 0)]:
            file.seek(start)
            checksum = zlib.crc32(file.read(_PIECE), checksum)
    return checksum


class Fingerprint(Record):
    """A file's size, date and checksum. Unless `whole`, the checksum covers 64 MB spread over the file."""

    size: int
    modified_ns: int
    whole: bool
    checksum: int

    @classmethod
    def of(cls, path: Path, *, whole: bool) -> Self:
        stat = path.stat()
        checksum = _checksum(path, whole=whole)
        return cls(size=stat.st_size, modified_ns=stat.st_mtime_ns, whole=whole, checksum=checksum)

    def matches(self, path: Path) -> bool:
        """Whether `path` has the same content. It is read only if its size agrees and its date does not."""
        stat = path.stat()
        if stat.st_size != self.size:
            return False
        return stat.st_mtime_ns == self.modified_ns or _checksum(path, whole=self.whole) == self.checksum
