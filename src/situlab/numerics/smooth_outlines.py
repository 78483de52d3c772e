"""Smooth outlines that do not overlap, for cells that are known by transcripts, territories and nuclei.

Each cell has a field that is high where it lies. A pixel goes to the highest field, and an outline runs where its
cell's field meets another's, or falls to a fixed level, to a fraction of a pixel.
"""

import numpy as np

from situlab.model.geometry import Grid
from situlab.model.outlines import Outlines
from situlab.numerics.buckets import group_order
from situlab.numerics.fastmath import compiled
from situlab.numerics.raster import fill_outlines, largest_rings, trace_outlines

# A field is about 1 inside its cell, and the cell ends where it falls to this.
_RIM = 0.38
_NUCLEUS_WEIGHT = 6.0
_NUCLEUS_WIDTH_PX = 0.55
_TERRITORY_WIDTH_PX = 1.0
_CLOUD_WIDTHS_PX = (1.2, 3.0)
# The share of a field that comes from the cell's transcripts, if it has a territory too.
_CLOUD_SHARE = 0.45
# Neighbours are kept this share of a pixel from the line where they meet.
_GAP = 0.02


@compiled
def _add_blurred(field: np.ndarray, rows: np.ndarray, columns: np.ndarray, sigma: float, weight: float) -> None:
    """Add a Gaussian of total `weight` for each place, in pixels whose centres are whole numbers."""
    height, width = field.shape
    radius = int(2.5 * sigma + 0.5)
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2).astype(np.float32)
    kernel /= kernel.sum()
    points = np.zeros((height, width), np.float32)
    for n in range(len(rows)):
        i, j = int(rows[n]), int(columns[n])
        v, u = rows[n] - i, columns[n] - j
        points[i, j] += weight * (1 - v) * (1 - u)
        points[i, j + 1] += weight * (1 - v) * u
        points[i + 1, j] += weight * v * (1 - u)
        points[i + 1, j + 1] += weight * v * u
    # The field has a free border of more than `radius`, so both passes can run on it as one flat row.
    for source, target, step in ((points, np.zeros_like(points), 1), (points, field, width)):
        flat, out = source.ravel(), target.ravel()
        for k in range(-radius, radius + 1):
            shifted = flat[radius * step + k * step : len(flat) - radius * step + k * step]
            line = out[radius * step : len(flat) - radius * step]
            for n in range(len(line)):
                line[n] += kernel[k + radius] * shifted[n]
        points[:] = target


@compiled
def _compete(
    places: np.ndarray, starts: np.ndarray, pixel_area: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's cell, and the lead of its field over the next or over the rim.

    `places` is (row, column), grouped by cell and within it as transcripts, territory and nucleus.
    """
    raster = np.zeros(shape, np.uint32)
    best = np.full(shape, _RIM, np.float32)
    second = np.zeros(shape, np.float32)
    for cell in range(1, (len(starts) - 1) // 3):
        first, territory, nucleus, stop = starts[3 * cell : 3 * cell + 4]
        if first == stop:
            continue
        n = territory - first
        area = float(nucleus - territory) * pixel_area[0]
        sigma = _CLOUD_WIDTHS_PX[0]
        if n:
            y, x = places[first:territory, 0], places[first:territory, 1]
            covariance = np.mean((x - x.mean()) * (y - y.mean()))
            # A uniform ellipse has the area 4 pi sqrt(det). Sparse cells get a wider kernel, to hold together.
            area = max(area, 4 * np.pi * np.sqrt(max((x.var() + 0.5) * (y.var() + 0.5) - covariance**2, 0.25)))
            sigma = min(max(np.sqrt(area / n), _CLOUD_WIDTHS_PX[0]), _CLOUD_WIDTHS_PX[1])
        border = 2 * int(2.5 * sigma + 0.5) + 1
        top = int(np.floor(places[first:stop, 0].min())) - border
        left = int(np.floor(places[first:stop, 1].min())) - border
        rows, columns = places[first:stop, 0] - top, places[first:stop, 1] - left
        field = np.zeros((int(rows.max()) + border + 2, int(columns.max()) + border + 2), np.float32)
        cloud_share = _CLOUD_SHARE if nucleus > territory else 1.0
        if n:
            _add_blurred(field, rows[:n], columns[:n], sigma, max(area, 2.5 * np.pi * sigma**2) / n)
        field = np.minimum(field, np.float32(1.5)) * np.float32(cloud_share)
        m = nucleus - first
        _add_blurred(field, rows[n:m], columns[n:m], _TERRITORY_WIDTH_PX, (1 - cloud_share) * pixel_area[0])
        _add_blurred(field, rows[m:], columns[m:], _NUCLEUS_WIDTH_PX, _NUCLEUS_WEIGHT * pixel_area[1])
        for row in range(max(top, 0), min(top + field.shape[0], shape[0])):
            for column in range(max(left, 0), min(left + field.shape[1], shape[1])):
                value = field[row - top, column - left]
                second[row, column] = max(second[row, column], min(value, best[row, column]))
                if value > best[row, column]:
                    best[row, column] = value
                    raster[row, column] = cell
    return raster, best - second


@compiled
def _place_vertices(offsets: np.ndarray, xy: np.ndarray, lead: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Put a vertex on every pixel edge of traced rings, and move it to where the two pixels' leads balance.

    `xy` is in half pixels. A vertex stays between the centres of its two pixels, so rings stay simple and apart.
    """
    sizes = np.zeros(len(offsets) - 1, np.int64)
    moved = [0.0][:0]
    for ring in range(len(sizes)):
        corners = xy[offsets[ring] : offsets[ring + 1]]
        for n in range(len(corners)):
            x, y = corners[n - 1]
            dx, dy = corners[n, 0] - x, corners[n, 1] - y
            # A straight run passes an edge every two half pixels, and a slanted one every one.
            n_edges = abs(dx) if dx and dy else (abs(dx) + abs(dy)) // 2
            for edge in range(n_edges):
                here_x, here_y = x + dx * edge // n_edges, y + dy * edge // n_edges
                # Rings run clockwise, so the way out is to the left.
                out_x = np.sign(dy) if here_x % 2 == 0 else 0
                out_y = -np.sign(dx) if here_y % 2 == 0 else 0
                inner = lead[(here_y - out_y) // 2 + 1, (here_x - out_x) // 2 + 1]
                outer = lead[(here_y + out_y) // 2 + 1, (here_x + out_x) // 2 + 1]
                balance = min(max(inner / (inner + outer + 1e-9), 0.1), 0.9) - _GAP
                moved.append(here_x / 2 + (balance - 0.5) * out_x)
                moved.append(here_y / 2 + (balance - 0.5) * out_y)
            sizes[ring] += n_edges
    return sizes, np.array(moved).reshape(-1, 2)


def _free_enclosed(raster: np.ndarray, grid: Grid) -> Outlines:
    """The largest ring of each label. A cell that lies within another's ring gets a straight way out."""
    for _ in range(4):
        rings = largest_rings(trace_outlines(raster, grid))
        # The first vertex of a ring is on the top edge of a pixel, and the pixel above that is outside it.
        rows, columns = grid.locate(*(rings.xy[rings.offsets[:-1]] - (0, grid.pixel_um / 2)).T)
        filled = fill_outlines(rings, grid)
        host = np.where(rows >= 0, filled[rows.clip(0), columns], 0)
        enclosed = np.flatnonzero(_within(rings, host, grid.centres(rows + 1, columns)))
        if not len(enclosed):
            return rings
        for ring in enclosed:
            row, column = rows[ring] + 1, columns[ring]
            lines = [np.s_[row::-1, column], np.s_[row:, column], np.s_[row, column::-1], np.s_[row, column:]]
            lengths = [np.flatnonzero(filled[line] == host[ring]).max(initial=0) + 1 for line in lines]
            crossed = [np.count_nonzero(filled[line] == host[ring]) for line in lines]
            way = int(np.argmin(crossed))
            raster[lines[way]][: lengths[way]] = rings.label[ring]
    return rings.take(np.setdiff1d(np.arange(len(rings)), enclosed))


def _within(rings: Outlines, host: np.ndarray, places: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Whether each place lies within the ring of its `host` label. The rings are sorted by label."""
    return _in_rings(rings.offsets, rings.xy, np.where(host > 0, np.searchsorted(rings.label, host), -1), *places)


@compiled
def _in_rings(offsets: np.ndarray, xy: np.ndarray, ring: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    inside = np.zeros(len(ring), np.bool_)
    for n in np.flatnonzero(ring >= 0):
        corners = xy[offsets[ring[n]] : offsets[ring[n] + 1]]
        for k in range(len(corners)):
            xa, ya = corners[k - 1]
            xb, yb = corners[k]
            if (ya <= y[n]) != (yb <= y[n]) and x[n] < xa + (y[n] - ya) / (yb - ya) * (xb - xa):
                inside[n] = not inside[n]
    return inside


def _pixel_places(raster: np.ndarray, zoom: int) -> tuple[np.ndarray, np.ndarray]:
    """The labels and centres of the labelled pixels of a raster that has `zoom` times the resolution."""
    rows, columns = np.nonzero(raster)
    return raster[rows, columns], (np.column_stack([rows, columns]).astype(np.float32) + 0.5) / zoom


def smooth_outlines(
    x: np.ndarray, y: np.ndarray, labels: np.ndarray, grid: Grid, *, territories: np.ndarray, nuclei: np.ndarray
) -> Outlines:
    """One ring for each cell that is not wholly hidden by others.

    Parameters
    ----------
    x, y, labels
        The transcripts, and their cells or 0.
    territories
        A raster of cell labels on `grid`, which may lack some cells.
    nuclei
        A raster of cell labels at twice that resolution. A cell's ring goes round its nuclei.
    """
    own = labels > 0
    sources = [
        (labels[own], np.column_stack(grid.places(x[own], y[own]))),
        _pixel_places(territories, 1),
        _pixel_places(nuclei, 2),
    ]
    groups = np.concatenate([3 * cell.astype(np.int64) + kind for kind, (cell, _) in enumerate(sources)])
    order, starts = group_order(groups, 3 * (int(groups.max(initial=0)) // 3 + 1))
    places = np.concatenate([some for _, some in sources])[order] - np.float32(0.5)
    raster, lead = _compete(places, starts, np.array([1, 0.25]), grid.shape)
    rings = _free_enclosed(raster, grid)
    corner = np.array([grid.column, grid.row])
    halves = np.rint(2 * (rings.xy / np.float64(grid.pixel_um) - corner)).astype(np.int64)
    sizes, xy = _place_vertices(rings.offsets, halves, np.pad(lead, 1, mode="edge"))
    return Outlines.from_sizes(rings.label, sizes, (xy + corner) * grid.pixel_um)
