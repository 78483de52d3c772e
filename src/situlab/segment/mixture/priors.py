"""Outside evidence on where cells end: a membrane stain, or whole-cell masks. Each adds to `Pairs.bonus`."""

import numpy as np
from scipy import ndimage, sparse

from situlab.model.geometry import Grid
from situlab.segment.mixture.cells import compiled
from situlab.segment.mixture.state import Pairs

# Crossing a bright membrane divides the odds by 2 to this power.
_MEMBRANE_BITS = 5.0
_RIDGE_WIDTH_UM = 5.0


def membrane_ridges(stain: np.ndarray, pixel_um: float) -> np.ndarray:
    """The thin bright lines of a stain that is scaled from 0 to 1, without the even glow of the cytoplasm."""
    smooth = ndimage.gaussian_filter(stain, 0.4 / pixel_um)
    return np.clip(2 * ndimage.white_tophat(smooth, int(_RIDGE_WIDTH_UM / pixel_um) | 1), 0, 1)


@compiled
def _crossed(pairs: Pairs, cells: np.ndarray, ridges: np.ndarray, grid: tuple[float, int, int]) -> np.ndarray:
    """The highest ridge between a cell's nucleus and a transcript, less the height at the transcript itself."""
    pixel_um, first_row, first_column = grid
    heights = np.zeros(len(pairs.cell), np.float32)
    for p in range(len(pairs.cell)):
        cell, length = cells[pairs.cell[p]], np.sqrt(pairs.dx[p] ** 2 + pairs.dy[p] ** 2)
        highest = at_end = 0.0
        for step in range(int(pairs.edge[p] / pixel_um) + 1):
            along = 1 - step * pixel_um / max(length, pixel_um)
            row = int(np.floor((cell.y + along * pairs.dy[p]) / pixel_um)) - first_row
            column = int(np.floor((cell.x + along * pairs.dx[p]) / pixel_um)) - first_column
            if 0 <= row < ridges.shape[0] and 0 <= column < ridges.shape[1]:
                highest = max(highest, ridges[row, column])
                at_end = at_end if step else highest
        heights[p] = highest - at_end
    return heights


def membrane_bonus(pairs: Pairs, cells: np.ndarray, ridges: np.ndarray, grid: Grid) -> np.ndarray:
    return -_MEMBRANE_BITS * _crossed(pairs, cells, ridges, (grid.pixel_um, grid.row, grid.column))


def mask_of_nuclei(nucleus: np.ndarray, mask: np.ndarray, n_nuclei: int) -> np.ndarray:
    """For each nucleus, the mask that holds most of its transcripts, or 0. Both are labels of transcripts."""
    votes = sparse.csr_array((np.ones(len(mask)), (nucleus, mask)), shape=(n_nuclei + 1, int(mask.max()) + 1))
    return np.asarray(votes.argmax(axis=1))[1:]
