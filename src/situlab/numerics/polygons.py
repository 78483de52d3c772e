"""A map's classes as polygons with holes, along the edges of its pixels."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import shapely

from situlab.model.monitor import Monitor
from situlab.store.maps import Map


def _runs(edges: np.ndarray, crossed: np.ndarray) -> np.ndarray:
    """Join the unit edges along each line into (start, line) to (stop, line), breaking them at `crossed` corners."""
    padded = np.pad(edges, ((0, 0), (1, 1)))
    lines, starts = np.nonzero(padded[:, 1:] & (crossed | ~padded[:, :-1]))
    stops = np.nonzero(padded[:, :-1] & (crossed | ~padded[:, 1:]))[1]
    return np.stack([starts, lines, stops, lines], axis=1).reshape(-1, 2, 2)


def polygonise(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The label and the polygon of each 4-connected piece other than 0, with x and y in pixels."""
    padded = np.pad(labels, 1)
    level, upright = (padded[1:] != padded[:-1])[:, 1:-1], (padded[:, 1:] != padded[:, :-1])[1:-1].T
    at_level, at_upright = (
        np.pad(edges, ((0, 0), (1, 0))) | np.pad(edges, ((0, 0), (0, 1))) for edges in (level, upright)
    )
    segments = np.vstack([_runs(level, at_upright.T), _runs(upright, at_level.T)[..., ::-1]])
    faces = shapely.get_parts(shapely.polygonize(shapely.linestrings(segments.astype(float))))
    x, y = shapely.get_coordinates(shapely.point_on_surface(faces)).astype(int).T
    return labels[y, x][labels[y, x] > 0], faces[labels[y, x] > 0]


def _join(pieces: np.ndarray) -> np.ndarray:
    """The union of pieces that meet only along the sides of squares. Their holes lie clear of those, and sit it out."""
    joined = shapely.get_parts(shapely.union_all(shapely.polygons(shapely.get_exterior_ring(pieces))))
    holed = pieces[shapely.get_num_interior_rings(pieces) > 0]
    owners, parts = shapely.STRtree(shapely.point_on_surface(holed)).query(joined, "contains")
    for owner in np.unique(owners):
        holes = [ring for piece in (joined[owner], *holed[parts[owners == owner]]) for ring in piece.interiors]
        joined[owner] = shapely.polygons(joined[owner].exterior, holes)
    return joined


def class_polygons(classes: Map, monitor: Monitor) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Labels and polygons on the lattice of the map's pixels, a few at a time. No piece is cut where squares meet."""
    squares, held = list(classes.squares()), defaultdict(list)
    for done, square in enumerate(squares):
        monitor.update("Tracing regions", done, len(squares))
        corner, (height, width) = (square.column, square.row), square.shape
        if (raster := classes.read(square)).any():
            labels, polygons = polygonise(raster)
            x0, y0, x1, y1 = shapely.bounds(polygons).T
            cut = (x0 == 0) | (y0 == 0) | (x1 == width) | (y1 == height)
            polygons = shapely.transform(polygons, lambda xy, corner=corner: xy + corner)
            yield labels[~cut], polygons[~cut]
            for label, polygon in zip(labels[cut], polygons[cut], strict=True):
                held[label].append(polygon)
    for done, label in enumerate(sorted(held)):
        monitor.update("Joining regions", done, len(held))
        joined = _join(np.array(held[label]))
        yield np.full(len(joined), label), joined
