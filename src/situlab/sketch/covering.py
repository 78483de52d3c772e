"""Closing the widest gaps that a sketch has left, in space or in expression.

Cells are cut into compact groups, and a chosen cell closes gaps only in its own. That can only overstate a gap, and
it makes the cost linear in the number of cells.
"""

import heapq

import numba
import numpy as np


@numba.njit(cache=True, nogil=True, fastmath=True)
def _measure(block: np.ndarray, cell: int, squares: np.ndarray) -> None:
    """The squared distances from one cell of a group to all. `block` is axes × cells."""
    squares[:] = 0
    for axis in range(len(block)):
        values, own = block[axis], block[axis, cell]
        for i in range(len(squares)):
            squares[i] += (values[i] - own) * (values[i] - own)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _take(block: np.ndarray, cell: int, gaps: np.ndarray, squares: np.ndarray) -> None:
    _measure(block, cell, squares)
    for i in range(len(gaps)):
        gaps[i] = min(gaps[i], squares[i])
    gaps[cell] = -1


@numba.njit(cache=True, nogil=True)
def _close(
    blocks: np.ndarray, starts: np.ndarray, gaps: np.ndarray, measured: bool, draws: np.ndarray, slack: float
) -> None:
    """Take a cell for each of `draws`. `gaps` are squared, and negative for the cells that are taken."""
    n_axes, scratch = len(blocks) // len(gaps), np.empty(np.diff(starts).max(), np.float32)
    widest = [(np.float32(0), 0)][:0]
    for group in range(len(starts) - 1):
        own = gaps[starts[group] : starts[group + 1]]
        block = blocks[starts[group] * n_axes : starts[group + 1] * n_axes].reshape(n_axes, len(own))
        for cell in range(0 if measured else len(own)):
            if own[cell] < 0:
                _take(block, cell, own, scratch[: len(own)])
        widest.append((-own.max(), group))
    heapq.heapify(widest)
    for draw in draws:
        group = widest[0][1]
        own = gaps[starts[group] : starts[group + 1]]
        block = blocks[starts[group] * n_axes : starts[group + 1] * n_axes].reshape(n_axes, len(own))
        cell, squares = own.argmax(), scratch[: len(own)]
        if slack:
            _measure(block, cell, squares)
            near = np.flatnonzero((squares <= slack**2 * own[cell]) & (own >= 0))
            cell = near[int(draw * len(near))]
        _take(block, cell, own, squares)
        heapq.heapreplace(widest, (-own.max(), group))


class Cover:
    """Points in groups, which hold each of them once."""

    def __init__(self, points: np.ndarray, groups: list[np.ndarray]) -> None:
        self.groups, self.order, self._starts = groups, np.concatenate(groups), np.cumsum([0, *map(len, groups)])
        self._blocks = np.concatenate([np.float32(points[rows] - points[rows[0]]).T.ravel() for rows in groups])

    def close_gaps(
        self, taken: np.ndarray, draws: np.ndarray, *, gaps: np.ndarray | None = None, slack: float = 0
    ) -> np.ndarray:
        """`taken` with one more cell for each of `draws`, which are random numbers under 1.

        Each is drawn from the cells within `slack` times the widest gap of the cell that has it. `gaps` are the
        distances to the taken cells, in the cover's `order`, if they are known.
        """
        squares = np.where(taken[self.order], -1, 1e30 if gaps is None else np.minimum(gaps**2, 1e30)).astype(
            np.float32
        )
        _close(self._blocks, self._starts, squares, gaps is not None, draws, float(slack))
        taken = np.zeros_like(taken)
        taken[self.order] = squares < 0
        return taken
