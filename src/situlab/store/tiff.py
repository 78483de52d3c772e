"""Windows of TIFF images, read in place.

tifffile's Zarr view neither caches nor pickles, and fails on partial tiles with some Zarr versions, so
tiles are decoded directly.
"""

import threading
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from cachetools import LRUCache, cached

from situlab.model.errors import reading
from situlab.model.section import Image
from situlab.model.source import ChannelFile, ImageFiles

_CACHE_BYTES = 400 * 2**20
_DERIVED_SIDE = 512


@dataclass(frozen=True, eq=False)
class _Page:
    """One stored plane at one resolution, cut into segments (tiles or strips)."""

    path: Path
    page: Any
    sample: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.page.imagelength, self.page.imagewidth

    @cached_property
    def raw(self) -> bool:
        # An uncompressed image may be one strip of many gigabytes, so it is cut into bands here.
        return bool(self.page.is_memmappable)

    @property
    def segment_shape(self) -> tuple[int, int]:
        if self.page.is_tiled and not self.raw:
            return self.page.tilelength, self.page.tilewidth
        return 64 if self.raw else self.page.rowsperstrip, self.page.imagewidth

    def decode(self, row: int, column: int) -> np.ndarray:
        page, (height, width) = self.page, self.segment_shape
        plane, sample = (self.sample, 0) if page.planarconfig == 2 else (0, self.sample)
        with reading(self.path, "a TIFF image"), self.path.open("rb") as file:
            if self.raw:
                dtype = page.dtype.newbyteorder(page.parent.byteorder)
                pixels = np.memmap(file, dtype, "r", page.dataoffsets[0], page.shaped)
                return np.array(pixels[plane, 0, row * height : (row + 1) * height, :, sample], page.dtype)
            n_rows, n_columns = -(-self.shape[0] // height), -(-self.shape[1] // width)
            index = (plane * n_rows + row) * n_columns + column
            if not page.databytecounts[index]:
                return np.zeros((height, width), page.dtype)
            file.seek(page.dataoffsets[index])
            data = file.read(page.databytecounts[index])
            return page.decode(data, index, jpegtables=page.jpegtables)[0][0, :, :, sample]


@dataclass(frozen=True, eq=False)
class _Halved:
    """A pyramid level that the file lacks, as block means of the level below."""

    finer: "_Page | _Halved"
    segment_shape = (_DERIVED_SIDE, _DERIVED_SIDE)

    @property
    def shape(self) -> tuple[int, int]:
        return -(-self.finer.shape[0] // 2), -(-self.finer.shape[1] // 2)

    def decode(self, row: int, column: int) -> np.ndarray:
        side = 2 * _DERIVED_SIDE
        spans = (range(n * side, (n + 1) * side) for n in (row, column))
        pixels = _assemble(self.finer, *spans)
        total = sum(pixels[i::2, j::2].astype(np.float32) for i, j in np.ndindex(2, 2))
        return np.asarray(total / 4, pixels.dtype)


@cached(LRUCache(_CACHE_BYTES, getsizeof=lambda pixels: pixels.nbytes), condition=threading.Condition())
def _segment(level: _Page | _Halved, row: int, column: int) -> np.ndarray:
    return level.decode(row, column)


def _dtype(level: _Page | _Halved) -> np.dtype:
    return level.page.dtype if isinstance(level, _Page) else _dtype(level.finer)


def _assemble(level: _Page | _Halved, rows: range, columns: range) -> np.ndarray:
    window = np.zeros((len(rows), len(columns)), _dtype(level))
    height, width = level.segment_shape
    top, bottom = max(rows.start, 0), min(rows.stop, level.shape[0])
    left, right = max(columns.start, 0), min(columns.stop, level.shape[1])
    if top >= bottom or left >= right:
        return window
    for row in range(top // height, -(-bottom // height)):
        y0, y1 = max(top, row * height), min(bottom, (row + 1) * height)
        for column in range(left // width, -(-right // width)):
            x0, x1 = max(left, column * width), min(right, (column + 1) * width)
            part = _segment(level, row, column)[y0 - row * height :, x0 - column * width :]
            target = window[y0 - rows.start : y1 - rows.start, x0 - columns.start : x1 - columns.start]
            target[:] = part[: y1 - y0, : x1 - x0]
    return window


@cached(LRUCache(64), lock=threading.Lock())
def _pyramid(path: Path, page_number: int, sample: int, modified_ns: int) -> list[_Page | _Halved]:
    # With OME parsing on, tifffile hides the levels of an image that is spread over several files.
    with reading(path, "a TIFF image"), tifffile.TiffFile(path, is_ome=False) as tiff:
        page: Any = tiff.pages[page_number].aspage()
        stored = [_Page(path, p, sample) for p in [page, *(page.pages or [])]]
        for level in stored:
            _ = level.page.decode, level.raw  # Both look at the file, which is about to close.
    levels: list[_Page | _Halved] = [stored[0]]
    while len(levels) < 24:
        half = np.array(levels[-1].shape) / 2
        found = (level for level in stored[1:] if np.abs(level.shape - half).max() < 1 < half.min())
        levels.append(next(found, None) or _Halved(levels[-1]))
    return levels


@dataclass(frozen=True)
class TiffPlane:
    """One channel of a TIFF. A z-stack reads as its maximum projection."""

    file: ChannelFile

    def _levels(self, level: int) -> list[_Page | _Halved]:
        path = self.file.path
        with reading(path, "a TIFF image"):
            modified = path.stat().st_mtime_ns
        return [_pyramid(path, page, self.file.sample, modified)[level] for page in self.file.pages]

    @property
    def shape(self) -> tuple[int, int]:
        return self._levels(0)[0].shape

    @property
    def dtype(self) -> np.dtype:
        return _dtype(self._levels(0)[0])

    def read(self, level: int, rows: range, columns: range) -> np.ndarray:
        return reduce(np.maximum, (_assemble(plane, rows, columns) for plane in self._levels(level)))


def open_image(files: ImageFiles) -> Image:
    return Image({channel.name: TiffPlane(channel) for channel in files.channels}, files.pixel_um)
