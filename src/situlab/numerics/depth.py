"""Depth within a section that is neither flat nor level."""

import numpy as np
from scipy import ndimage

from situlab.model.geometry import Box, Grid

_BIN_UM = 4.0
_SMOOTHING_UM = 16.0


def depth_from_mid_plane(x: np.ndarray, y: np.ndarray, z: np.ndarray, box: Box) -> np.ndarray:
    """Each z less the mean z of the 16 µm or so around it. Crowded places are weighted down."""
    grid = Grid.covering(box.pad(_BIN_UM), _BIN_UM)
    rows, columns = grid.locate(x, y)
    flat = rows * grid.shape[1] + columns
    counts, sums = (np.bincount(flat, w, grid.shape[0] * grid.shape[1]).reshape(grid.shape) for w in (None, z))
    damping = np.sqrt(np.maximum(counts, 1))
    weight, total = (
        ndimage.gaussian_filter(v / damping, _SMOOTHING_UM / _BIN_UM, mode="constant", truncate=2)[rows, columns]
        for v in (counts, sums)
    )
    return (z - total / weight).astype(np.float32)
