"""Turning label rasters into outlines and back. On one grid, the round trip only fills holes."""

import numba
import numpy as np

from situlab.model.geometry import Grid
from situlab.model.outlines import Outlines


@numba.njit(cache=True, nogil=True)
def _fill(label: np.ndarray, offsets: np.ndarray, xy: np.ndarray, order: np.ndarray, raster: np.ndarray) -> None:
    """Paint rings, given in coordinates where pixel centres are whole numbers."""
    height, width = raster.shape
    crossings = np.empty(np.diff(offsets).max())
    for ring in order:
        points = xy[offsets[ring] : offsets[ring + 1]]
        for row in range(max(int(np.ceil(points[:, 1].min())), 0), min(int(np.ceil(points[:, 1].max())), height)):
            n = 0
            for i in range(len(points)):
                ya, yb = points[i - 1, 1], points[i, 1]
                if (ya <= row) != (yb <= row):
                    x = points[i - 1, 0] + (row - ya) / (yb - ya) * (points[i, 0] - points[i - 1, 0])
                    j = n
                    while j and crossings[j - 1] > x:
                        crossings[j] = crossings[j - 1]
                        j -= 1
                    crossings[j] = x
                    n += 1
            for i in range(0, n, 2):
                for column in range(max(int(np.ceil(crossings[i])), 0), min(int(np.ceil(crossings[i + 1])), width)):
                    raster[row, column] = label[ring]


def fill_outlines(outlines: Outlines, grid: Grid) -> np.ndarray:
    """A uint32 raster in which each pixel has the label of the smallest ring around its centre."""
    raster = np.zeros(grid.shape, np.uint32)
    if len(outlines):
        xy = outlines.xy / np.float64(grid.pixel_um) - (grid.column + 0.5, grid.row + 0.5)
        order = np.lexsort((outlines.label, -outlines.ring_moments()[0]))
        _fill(outlines.label.astype(np.uint32), outlines.offsets, xy, order, raster)
    return raster


@numba.njit(cache=True, nogil=True)
def _trace(raster: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Walk clockwise round each 4-connected piece of a raster that has a border of zeros.

    Vertices are the middles of pixel edges, in half pixels.
    """
    height, width = raster.shape
    step_x, step_y = (1, 0, -1, 0), (0, 1, 0, -1)
    top_walked = np.zeros(raster.shape, np.bool_)
    labels, sizes, xy = [raster[0, 0]][:0], [0][:0], [0][:0]  # Empty lists whose type numba knows.
    for first_y in range(1, height - 1):
        for first_x in range(1, width - 1):
            label = raster[first_y, first_x]
            if not label or raster[first_y - 1, first_x] == label or top_walked[first_y, first_x]:
                continue
            start = len(xy)
            x, y, heading, turns, last_move = first_x, first_y, 0, 0, (0, 0)
            while True:
                top_walked[y, x] |= heading == 0
                left = (heading + 3) % 4
                vertex_x, vertex_y = 2 * x + 1 + step_x[left], 2 * y + 1 + step_y[left]
                if len(xy) > start:
                    move = (vertex_x - xy[-2], vertex_y - xy[-1])
                    if move == last_move:
                        xy.pop()
                        xy.pop()
                    last_move = move
                xy.append(vertex_x)
                xy.append(vertex_y)
                ahead_x, ahead_y = x + step_x[heading], y + step_y[heading]
                if raster[ahead_y, ahead_x] != label:
                    heading, turns = (heading + 1) % 4, turns + 1
                elif raster[ahead_y + step_y[left], ahead_x + step_x[left]] == label:
                    x, y, heading, turns = ahead_x + step_x[left], ahead_y + step_y[left], left, turns - 1
                else:
                    x, y = ahead_x, ahead_y
                if x == first_x and y == first_y and heading == 0:
                    break
            if turns > 0:
                labels.append(label)
                sizes.append((len(xy) - start) // 2)
            else:  # The rim of a hole.
                del xy[start:]
    return np.array(labels), np.array(sizes), np.array(xy)


def trace_outlines(raster: np.ndarray, grid: Grid) -> Outlines:
    """A simple ring for each connected piece of each label."""
    labels, sizes, halves = _trace(np.pad(raster.astype(np.uint32, copy=False), 1))
    xy = (halves.reshape(-1, 2) / 2 + (grid.column - 1, grid.row - 1)) * grid.pixel_um
    return Outlines.from_sizes(labels, sizes, xy)


def largest_rings(outlines: Outlines) -> Outlines:
    """Keep only the largest ring of each label."""
    order = np.lexsort((-outlines.ring_moments()[0], outlines.label))
    return outlines.take(order[np.unique(outlines.label[order], return_index=True)[1]])


def nearest_labels(raster: np.ndarray, reach: float | np.ndarray) -> np.ndarray:
    """Give each empty pixel the label of the nearest labelled one, if that is within `reach` pixels.

    `reach` is one distance, or one for each label from 0.
    """
    each = reach if isinstance(reach, np.ndarray) else np.full(int(raster.max(initial=0)) + 1, reach, float)
    return _nearest_labels(raster, each)


@numba.njit(cache=True, nogil=True)
def _nearest_labels(raster: np.ndarray, reach: np.ndarray) -> np.ndarray:
    height, width = raster.shape
    far = np.int32(reach.max()) + 1
    # First the nearest labelled pixel of each column, then the best column: the lower envelope of parabolas
    # (Felzenszwalb and Huttenlocher 2012).
    gap = np.where(raster > 0, np.int32(0), np.int32(far))
    label = raster.copy()
    for first, stop, step in ((1, height, 1), (height - 2, -1, -1)):
        for row in range(first, stop, step):
            for column in range(width):
                if gap[row - step, column] + 1 < gap[row, column]:
                    gap[row, column] = gap[row - step, column] + 1
                    label[row, column] = label[row - step, column]
    site, begins, heights = np.empty(width, np.int64), np.empty(width), np.empty(width)
    for row in range(height):
        n = 0
        for column in range(width):
            if gap[row, column] < far:
                level, begin = float(gap[row, column]) ** 2 + column**2, -np.inf
                while n:
                    begin = (level - heights[n - 1]) / (2 * (column - site[n - 1]))
                    if begin > begins[n - 1]:
                        break
                    n -= 1
                site[n], begins[n], heights[n] = column, begin, level
                n += 1
        found, k = label[row].copy(), 0
        for column in range(width if n else 0):
            while k + 1 < n and begins[k + 1] < column:
                k += 1
            near = (column - site[k]) ** 2 + gap[row, site[k]] ** 2 <= reach[found[site[k]]] ** 2
            label[row, column] = found[site[k]] if near else 0
    return label
