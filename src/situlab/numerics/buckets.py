"""Finding the points near a place, by sorting them into square buckets."""

from typing import NamedTuple

import numba
import numpy as np


class Buckets(NamedTuple):
    """Where each bucket's points start, for points in bucket order. Buckets lie on a lattice through (0, 0)."""

    side: float
    row: int
    column: int
    height: int
    width: int
    starts: np.ndarray


def sort_into_buckets(x: np.ndarray, y: np.ndarray, side: float) -> tuple[np.ndarray, Buckets]:
    """A stable order that puts some points, at least one, in bucket order; and the buckets for that order."""
    rows, columns = (np.floor(v / side).astype(np.int64) for v in (y, x))
    row, column = int(rows.min()), int(columns.min())
    height, width = int(rows.max()) - row + 1, int(columns.max()) - column + 1
    order, starts = group_order((rows - row) * width + columns - column, height * width)
    return order, Buckets(float(side), row, column, height, width, starts)


@numba.njit(cache=True, nogil=True)
def group_order(groups: np.ndarray, n_groups: int) -> tuple[np.ndarray, np.ndarray]:
    """A stable order by group, in linear time, and where each group starts in it."""
    starts = np.zeros(n_groups + 1, np.int64)
    for group in groups:
        starts[group + 1] += 1
    starts = np.cumsum(starts)
    cursor, order = starts.copy(), np.empty(len(groups), np.int64)
    for i, group in enumerate(groups):
        order[cursor[group]] = i
        cursor[group] += 1
    return order, starts


@numba.njit(cache=True, nogil=True)
def bucket_rows(buckets: Buckets, y: float, radius: float) -> tuple[int, int]:
    """The range of bucket rows within `radius` of `y`."""
    first = int(np.floor((y - radius) / buckets.side)) - buckets.row
    return max(first, 0), min(int(np.floor((y + radius) / buckets.side)) - buckets.row + 1, buckets.height)


@numba.njit(cache=True, nogil=True)
def bucket_span(buckets: Buckets, row: int, x: float, radius: float) -> tuple[int, int]:
    """The range of points in the buckets of one row that are within `radius` of `x`."""
    first = min(max(int(np.floor((x - radius) / buckets.side)) - buckets.column, 0), buckets.width)
    stop = min(max(int(np.floor((x + radius) / buckets.side)) - buckets.column + 1, 0), buckets.width)
    return buckets.starts[row * buckets.width + first], buckets.starts[row * buckets.width + stop]
