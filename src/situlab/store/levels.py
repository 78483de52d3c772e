"""The levels of an image's pyramid as its files store them: in a TIFF, an OME-Zarr, or a JPEG or PNG.

tifffile's Zarr view neither caches nor pickles, and fails on partial tiles with some Zarr versions, so
tiles are decoded directly.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import tifffile

from situlab.model.errors import reading

PICTURES = (".jpg", ".jpeg", ".png")

_RAW_SIDE = 512
# An uncompressed image with a longer side than this is too large to average, so its coarse levels are sampled.
_SAMPLED_FROM = 16_384
_SAMPLED_LEVELS = range(3, 12)


class Level(Protocol):
    """One plane at one resolution, cut into segments that are decoded whole."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def segment_shape(self) -> tuple[int, int]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def decode(self, row: int, column: int) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class _Page:
    """A TIFF's page. An uncompressed one may be one strip of many gigabytes, and can be read at every `step`."""

    path: Path
    page: Any
    sample: int
    step: int = 1

    @property
    def shape(self) -> tuple[int, int]:
        return -(-self.page.imagelength // self.step), -(-self.page.imagewidth // self.step)

    @property
    def dtype(self) -> np.dtype:
        return self.page.dtype

    @cached_property
    def raw(self) -> bool:
        return bool(self.page.is_memmappable)

    @property
    def segment_shape(self) -> tuple[int, int]:
        if self.raw:
            return _RAW_SIDE, _RAW_SIDE
        if self.page.is_tiled:
            return self.page.tilelength, self.page.tilewidth
        return self.page.rowsperstrip, self.page.imagewidth

    def _read_raw(self, file: Any, corner: tuple[int, int], plane: int, sample: int) -> np.ndarray:
        """Each pixel is the mean of the middle row of the square that it stands for."""
        page, step = self.page, self.step
        stored = page.dtype.newbyteorder(page.parent.byteorder)
        (top, left), side = (n * _RAW_SIDE * step for n in corner), _RAW_SIDE * step
        rows = np.minimum(np.arange(top, min(top + side, page.imagelength), step) + step // 2, page.imagelength - 1)
        width, depth = min(side, page.imagewidth - left), page.shaped[-1]
        starts, pixels = np.arange(0, width, step), np.empty((len(rows), -(-width // step)), page.dtype)
        for out, row in zip(pixels, rows.tolist(), strict=True):
            place = ((plane * page.imagelength + row) * page.imagewidth + left) * depth
            file.seek(page.dataoffsets[0] + place * stored.itemsize)
            line = np.frombuffer(file.read(width * depth * stored.itemsize), stored)[sample::depth]
            out[:] = line if step == 1 else np.add.reduceat(line, starts, dtype=float) / np.diff(starts, append=width)
        return pixels

    def decode(self, row: int, column: int) -> np.ndarray:
        page, (height, width) = self.page, self.segment_shape
        plane, sample = (self.sample, 0) if page.planarconfig == 2 else (0, self.sample)
        with reading(self.path, "a TIFF image"), self.path.open("rb") as file:
            if self.raw:
                return self._read_raw(file, (row, column), plane, sample)
            n_rows, n_columns = -(-self.shape[0] // height), -(-self.shape[1] // width)
            index = (plane * n_rows + row) * n_columns + column
            if not page.databytecounts[index]:
                return np.zeros((height, width), page.dtype)
            file.seek(page.dataoffsets[index])
            data = file.read(page.databytecounts[index])
            return page.decode(data, index, jpegtables=page.jpegtables)[0][0, :, :, sample]


@dataclass(frozen=True, eq=False)
class _Array:
    """One channel of a Zarr array whose last axes are y and x."""

    path: Path
    array: Any
    channel: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.array.shape[-2:]

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def segment_shape(self) -> tuple[int, int]:
        height, width = (min(side, 4096) for side in self.array.chunks[-2:])
        return height, width

    def decode(self, row: int, column: int) -> np.ndarray:
        spans = (slice(n * side, (n + 1) * side) for n, side in zip((row, column), self.segment_shape, strict=True))
        with reading(self.path, "an OME-Zarr image"):
            pixels = self.array[(*[self.channel] * (self.array.ndim > 2), ..., *spans)]
        return pixels.max(axis=0) if pixels.ndim > 2 else pixels


@dataclass(frozen=True, eq=False)
class _Picture:
    path: Path
    shape: tuple[int, int]
    sample: int
    dtype = np.dtype(np.uint8)

    @property
    def segment_shape(self) -> tuple[int, int]:
        return self.shape

    def decode(self, row: int, column: int) -> np.ndarray:
        from PIL import Image

        with reading(self.path, "an image"), Image.open(self.path) as picture:
            return np.asarray(picture.convert("RGB").getchannel(self.sample))


def picture_shape(path: Path) -> tuple[int, int]:
    from PIL import Image

    with reading(path, "an image"), Image.open(path) as picture:
        return picture.height, picture.width


def stored_levels(path: Path, page_number: int, sample: int) -> list[Level]:
    """The levels that can be had without averaging a finer one, the finest first."""
    if path.suffix.lower() in PICTURES:
        return [_Picture(path, picture_shape(path), sample)]
    if path.is_dir():
        import zarr

        with reading(path, "an OME-Zarr image"):
            group: Any = zarr.open_group(path, mode="r", use_consolidated=False)
            datasets = group.attrs.get("ome", group.attrs)["multiscales"][0]["datasets"]
            return [_Array(path, group[dataset["path"]], page_number) for dataset in datasets]
    # With OME parsing on, tifffile hides the levels of an image that is spread over several files.
    with reading(path, "a TIFF image"), tifffile.TiffFile(path, is_ome=False) as tiff:
        page: Any = tiff.pages[page_number].aspage()
        stored = [_Page(path, p, sample) for p in [page, *(page.pages or [])]]
        if stored[0].raw and max(stored[0].shape) > _SAMPLED_FROM:
            stored += [_Page(path, page, sample, 2**level) for level in _SAMPLED_LEVELS]
        for level in stored:
            _ = level.page.decode, level.raw  # Both look at the file, which is about to close.
    return list(stored)
