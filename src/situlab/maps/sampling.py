"""Choosing what a map is fitted on."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import sparse

from situlab.maps import field
from situlab.model.geometry import Grid
from situlab.model.window import Window


def _n_windows(window: Window) -> int:
    return min(max(len(window.section.transcripts.blocks) // 8, 48), 300)


def enough(windows: Iterable[Window]) -> Iterator[Window]:
    """The windows that a map is fitted on: an eighth of the section's, but from 48 to 300."""
    for number, window in enumerate(windows, 1):
        yield window
        if number == _n_windows(window):
            return


def share_of(window: Window, n_wanted: int) -> float:
    """The share of each window's transcripts that gives about `n_wanted` from all the windows of a fit."""
    return min(n_wanted / np.sort(window.section.transcripts.block_sizes)[-_n_windows(window) :].sum(), 1)


def maxima_in(window: Window, smooth: field.Field, grid: Grid, total: np.ndarray, least: float) -> sparse.csr_array:
    """The field at the local maxima of its `total` that lie in a window's core, and are denser than `least`."""
    rows, columns = field.local_maxima(total, least)
    own, n_genes = window.core.contains(*grid.centres(rows, columns)), len(window.section.transcripts.genes)
    return field.vectors_at(smooth, rows[own] + grid.row, columns[own] + grid.column, n_genes)
