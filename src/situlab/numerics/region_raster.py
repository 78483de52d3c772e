"""Regions as a raster of labels, drawn on demand at any pixel size."""

import numba
import numpy as np
import shapely

from situlab.model.geometry import Grid
from situlab.store.results import Regions


@numba.njit(cache=True, nogil=True)
def _fill(xy: np.ndarray, ring: np.ndarray, label: int, raster: np.ndarray) -> None:
    """Paint the pixels whose centres lie within an odd number of closed rings, which are given in pixels."""
    height, width = raster.shape
    turns = np.zeros((height, width + 1), np.uint8)
    for i in range(len(xy) - 1):
        if ring[i] == ring[i + 1]:
            (x0, y0), (x1, y1) = xy[i], xy[i + 1]
            for row in range(max(int(np.ceil(min(y0, y1) - 0.5)), 0), min(int(np.ceil(max(y0, y1) - 0.5)), height)):
                x = x0 + (row + 0.5 - y0) / (y1 - y0) * (x1 - x0)
                turns[row, min(max(int(np.ceil(x - 0.5)), 0), width)] ^= 1
    for row in range(height):
        inside = 0
        for column in range(width):
            inside ^= turns[row, column]
            if inside:
                raster[row, column] = label


def draw_regions(regions: Regions, grid: Grid) -> np.ndarray:
    """1 + the number of the smallest region at the centre of each pixel, or 0."""
    return draw_shapes(list(regions.parts.values()), grid)


def draw_shapes(shapes: list[shapely.Geometry], grid: Grid) -> np.ndarray:
    raster, parts = np.zeros(grid.shape, np.uint16), np.array(shapes)
    order = np.argsort(-shapely.area(parts), kind="stable")
    for number in order[grid.box.meets(shapely.bounds(parts[order]))]:
        xy, ring = shapely.get_coordinates(shapely.get_rings(shapely.get_parts(parts[number])), return_index=True)
        _fill(xy / grid.pixel_um - (grid.column, grid.row), ring, number + 1, raster)
    return raster
