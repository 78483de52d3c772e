"""A section's images: a file as it is, a mosaic of fields of view, or a file that is turned and scaled."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from situlab.model.geometry import Affine, Box, Grid
from situlab.model.section import Image, Overlay, Plane
from situlab.model.source import ChannelFile, FieldFile, ImageFiles, OverlayFiles
from situlab.store.planes import FilePlane


@dataclass(frozen=True)
class Mosaic:
    """One channel of all fields. Where two overlap, the later shows. A coarse level places each to its own pixel."""

    channel: ChannelFile
    fields: list[FieldFile]
    shape: tuple[int, int]

    @property
    def dtype(self) -> np.dtype:
        return FilePlane(self.channel).dtype

    def pieces(self, level: int, rows: range, columns: range) -> Iterator[tuple[int, tuple[slice, slice], np.ndarray]]:
        """For each field in a window: its number, its place in the window, and its pixels."""
        window = Grid(1, rows.start, columns.start, (len(rows), len(columns)))
        for field in self.fields:
            left, top, right, bottom = (round(edge / 2**level) for edge in field.box)
            if left < columns.stop and right > columns.start and top < rows.stop and bottom > rows.start:
                own = Grid(1, top, left, (bottom - top, right - left))
                plane = FilePlane(self.channel.model_copy(update={"path": field.path}))
                spans = (range(span.start, span.stop) for span in own.slices(window))
                yield field.number, window.slices(own), plane.read(level, *spans)

    def read(self, level: int, rows: range, columns: range) -> np.ndarray:
        window = np.zeros((len(rows), len(columns)), self.dtype)
        for _, place, pixels in self.pieces(level, rows, columns):
            window[place] = pixels
        return window


@dataclass(frozen=True)
class _Moved:
    """A plane on another lattice, to whose pixels `placement` takes its own."""

    plane: FilePlane
    placement: Affine
    shape: tuple[int, int]

    @property
    def dtype(self) -> np.dtype:
        return self.plane.dtype

    def read(self, level: int, rows: range, columns: range) -> np.ndarray:
        from scipy import ndimage

        if not rows or not columns:
            return np.zeros((len(rows), len(columns)), self.dtype)
        back = self.placement.inverse.matrix @ np.diag([2**level, 2**level, 1])
        back = np.diag([0.5**level, 0.5**level, 1]) @ back @ Affine(x0=columns.start, y0=rows.start).matrix
        source = Grid.covering(Affine.of(back).cover(Box(0, 0, len(columns), len(rows))).pad(1), 1)
        pixels = self.plane.read(level, *source.ranges)
        # scipy puts a pixel's centre at its index, and orders the axes y, x.
        back = Affine(x0=-source.column - 0.5, y0=-source.row - 0.5).matrix @ back @ Affine(x0=0.5, y0=0.5).matrix
        return ndimage.affine_transform(pixels.T, back, output_shape=(len(columns), len(rows)), order=1).T


def open_image(files: ImageFiles) -> Image:
    planes: dict[str, Plane] = {
        channel.name: Mosaic(channel, files.fields, files.shape) if files.fields else FilePlane(channel)
        for channel in files.channels
    }
    return Image(planes, files.pixel_um)


def open_overlay(files: OverlayFiles) -> Overlay:
    pixel_um = files.placement.scale
    grid = Grid.covering(files.placement.cover(Box(0, 0, *files.shape[::-1])), pixel_um)
    placement = files.placement.then(Affine.scaling(1 / pixel_um))
    planes: dict[str, Plane] = {c.name: _Moved(FilePlane(c), placement, grid.shape) for c in files.channels}
    return Overlay(files.name, planes, grid, files.rgb)
