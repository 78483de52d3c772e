"""Rasters as OME-Zarr (version 0.4) pyramids, whose empty chunks take no space or time."""

from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from situlab.model.geometry import Grid


def create_pyramid(
    path: Path, grid: Grid, *, name: str, dtype: type, chunk: int, fill: float = 0, calibrated: bool = True
) -> list[zarr.Array]:
    """Make the empty levels. Pixel (i, j) of a level stands for the 2 × 2 from (2i, 2j) in the one below."""
    group = zarr.open_group(path, mode="w", zarr_format=2)
    levels = []
    datasets: list[Any] = []
    for level in range(grid.n_levels):
        pixel = grid.pixel_um * 2**level
        # OME-Zarr places the centre of the first pixel, and we its corner.
        centre = [grid.box.y0 + pixel / 2, grid.box.x0 + pixel / 2]
        transforms = [
            {"type": "scale", "scale": [pixel, pixel]},
            {"type": "translation", "translation": centre},
        ]
        datasets.append({"path": str(level), "coordinateTransformations": transforms})
        levels.append(
            group.create_array(
                str(level),
                shape=tuple(-(-side // 2**level) for side in grid.shape),
                dtype=dtype,
                chunks=(chunk, chunk),
                fill_value=fill,
                chunk_key_encoding={"name": "v2", "separator": "/"},
            )
        )
    axes = [{"name": axis, "type": "space"} | ({"unit": "micrometer"} if calibrated else {}) for axis in "yx"]
    group.attrs["multiscales"] = [{"version": "0.4", "name": name, "axes": axes, "datasets": datasets}]
    return levels


def _halve(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "f":
        return values[::2, ::2]
    values = np.pad(values, [(0, n % 2) for n in values.shape], constant_values=np.nan)
    quarters = np.stack([values[i::2, j::2] for i, j in np.ndindex(2, 2)])
    n_known = np.isfinite(quarters).sum(0, np.float32)
    return np.nansum(quarters, 0) / np.where(n_known, n_known, np.nan)


def shrink(levels: list[zarr.Array], chunks: Iterable[tuple[int, int]]) -> None:
    """Fill the upper levels above some (row, column) chunks of the first: with means that ignore NaN, or classes."""
    side = levels[0].chunks[0]
    for finer, coarser in pairwise(levels):
        chunks = {(row // 2, column // 2) for row, column in chunks}
        for row, column in chunks:
            top, left = row * side, column * side
            half = _halve(np.asarray(finer[2 * top : 2 * (top + side), 2 * left : 2 * (left + side)]))
            coarser[top : top + half.shape[0], left : left + half.shape[1]] = half
