"""The chance that a place belongs to each cell, from how the network links it to the pixels around."""

from typing import NamedTuple

import numpy as np

from situlab.numerics.fastmath import compiled
from situlab.segment.territory.inputs import OFFSETS

_N_KEPT = 3
# A cell that few of a pixel's links reach counts as if this many more had said no.
_PRIOR_LINKS = 3.0
# A cell's weight is its mean link to this power, and that of no cell at all is fixed.
_POWER = 3
_NO_CELL_WEIGHT = 1e-4


class Chances(NamedTuple):
    """For each pixel, its likeliest cells and the chance of each, as rows × columns × `_N_KEPT`."""

    cell: np.ndarray
    chance: np.ndarray


@compiled
def cell_chances(labels: np.ndarray, presence: np.ndarray, affinity: np.ndarray) -> Chances:
    """Share out each pixel's `presence` among the cells of a label raster, by its mean affinity to their pixels."""
    height, width = labels.shape
    cell = np.zeros((height, width, _N_KEPT), np.int32)
    chance = np.zeros((height, width, _N_KEPT), np.float32)
    near = np.zeros(2 * len(OFFSETS), np.int32)
    links = np.zeros(2 * len(OFFSETS), np.float32)
    weights = np.zeros(2 * len(OFFSETS), np.float32)
    for row in range(height):
        for column in range(width):
            n_near = 0
            for k in range(len(OFFSETS)):
                for sign in (1, -1):
                    i = row + sign * OFFSETS[k, 0]
                    j = column + sign * OFFSETS[k, 1]
                    if i < 0 or i >= height or j < 0 or j >= width or labels[i, j] == 0:
                        continue
                    slot = 0
                    while slot < n_near and near[slot] != labels[i, j]:
                        slot += 1
                    if slot == n_near:
                        near[slot] = labels[i, j]
                        links[slot] = 0
                        weights[slot] = _PRIOR_LINKS
                        n_near += 1
                    # A link is stored at its first pixel.
                    links[slot] += presence[i, j] * (affinity[k, row, column] if sign == 1 else affinity[k, i, j])
                    weights[slot] += presence[i, j]
            total = np.float32(_NO_CELL_WEIGHT)
            for slot in range(n_near):
                links[slot] = (links[slot] / weights[slot]) ** _POWER
                total += links[slot]
            for rank in range(min(n_near, _N_KEPT)):
                best = 0
                for slot in range(1, n_near):
                    if links[slot] > links[best]:
                        best = slot
                cell[row, column, rank] = near[best]
                chance[row, column, rank] = presence[row, column] * links[best] / total
                links[best] = -1
    return Chances(cell, chance)


@compiled
def chances_at(
    chances: Chances, rows: np.ndarray, columns: np.ndarray, point: np.ndarray, cell: np.ndarray
) -> np.ndarray:
    """The chance of each `cell` at its `point`, interpolated between pixels. Points lie at `rows` and `columns`."""
    height, width, _ = chances.cell.shape
    found = np.zeros(len(point), np.float32)
    for p in range(len(point)):
        y = min(max(rows[point[p]] - 0.5, 0.0), height - 1.001)
        x = min(max(columns[point[p]] - 0.5, 0.0), width - 1.001)
        for row in range(int(y), int(y) + 2):
            for column in range(int(x), int(x) + 2):
                own = np.float32(0)
                for rank in range(_N_KEPT):
                    own += chances.chance[row, column, rank] * (chances.cell[row, column, rank] == cell[p])
                found[p] += own * (1 - abs(y - row)) * (1 - abs(x - column))
    return found
