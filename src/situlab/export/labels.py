"""Labels and maps as OME-TIFF and OME-Zarr, written a tile at a time."""

import json
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import zarr

from situlab.model.geometry import Grid
from situlab.model.monitor import Monitor
from situlab.store.pyramid import create_pyramid

TILE = 1024


@dataclass(frozen=True)
class LabelImage:
    """Labels on `grid`. `read(level, rows, columns)` gives a window of it shrunk `2**level` times.

    Unless `calibrated`, the grid's pixel size is not known, and none is written. `classes` names the labels
    from 1. A map of values has the `dtype` float32, and NaN where labels would have 0.
    """

    name: str
    grid: Grid
    read: Callable[[int, slice, slice], np.ndarray]
    calibrated: bool = True
    classes: Sequence[str] = ()
    dtype: type = np.uint32

    @property
    def blank(self) -> float:
        return np.nan if self.dtype == np.float32 else 0

    def is_blank(self, tile: np.ndarray) -> bool:
        return bool(np.isnan(tile).all() if self.dtype == np.float32 else not tile.any())

    def shape(self, level: int) -> tuple[int, int]:
        height, width = self.grid.shape
        return -(-height // 2**level), -(-width // 2**level)

    def tiles(self, level: int, monitor: Monitor, what: str = "labels") -> Iterator[tuple[slice, slice, np.ndarray]]:
        height, width = self.shape(level)
        for top in range(0, height, TILE):
            monitor.update(f"Writing {what}" if level == 0 else f"Writing pyramid level {level}", top, height)
            for left in range(0, width, TILE):
                rows, columns = slice(top, min(top + TILE, height)), slice(left, min(left + TILE, width))
                yield rows, columns, np.asarray(self.read(level, rows, columns), self.dtype)


def write_tiff(image: LabelImage, path: Path, monitor: Monitor) -> None:
    """Write a tiled, deflated BigTIFF, with the pyramid in its SubIFDs."""
    import imagecodecs

    blank = zlib.compress(np.full(TILE**2, image.blank, image.dtype).tobytes())

    def encoded(level: int) -> Iterator[bytes]:
        for _, _, labels in image.tiles(level, monitor):
            padding = [(0, TILE - side) for side in labels.shape]
            if image.is_blank(labels):
                yield blank
            else:
                yield bytes(imagecodecs.deflate_encode(np.pad(labels, padding).tobytes(), level=3))

    pixel_um, box, n_levels = image.grid.pixel_um, image.grid.box, image.grid.n_levels
    physical = {
        **{f"PhysicalSize{axis}": pixel_um for axis in "XY"},
        **{f"PhysicalSize{axis}Unit": "µm" for axis in "XY"},
        "Plane": {"PositionX": box.x0, "PositionXUnit": "µm", "PositionY": box.y0, "PositionYUnit": "µm"},
    }
    metadata = {"axes": "YX", "Name": image.name} | (physical if image.calibrated else {})
    if image.classes:
        metadata["Description"] = json.dumps({"classes": dict(enumerate(image.classes, 1))})
    with tifffile.TiffWriter(path, bigtiff=True, ome=True) as tiff:
        for level in range(n_levels):
            tiff.write(
                encoded(level),
                shape=image.shape(level),
                dtype=image.dtype,
                tile=(TILE, TILE),
                compression="zlib",
                photometric="minisblack",
                software="situlab",
                resolution=(1e4 / (pixel_um * 2**level),) * 2 if image.calibrated else None,
                resolutionunit="CENTIMETER" if image.calibrated else None,
                subifds=None if level else n_levels - 1,
                subfiletype=1 if level else 0,
                metadata=None if level else metadata,
            )


def write_zarr(image: LabelImage, path: Path, monitor: Monitor) -> None:
    """Write an OME-Zarr image that stands on its own."""
    levels = create_pyramid(
        path, image.grid, name=image.name, dtype=image.dtype, chunk=TILE, fill=image.blank, calibrated=image.calibrated
    )
    attributes = zarr.open_group(path, mode="r+", zarr_format=2).attrs
    attributes["situlab"] = {"version": version("situlab")}
    if image.dtype == np.uint32:
        names = [{"label-value": label, "class": name} for label, name in enumerate(image.classes, 1)]
        facts: Any = {"version": "0.4"} | ({"properties": names} if names else {})
        attributes["image-label"] = facts
    for level, array in enumerate(levels):
        for rows, columns, labels in image.tiles(level, monitor):
            if not image.is_blank(labels):
                array[rows, columns] = labels
