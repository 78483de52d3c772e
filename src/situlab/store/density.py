"""Each gene's counts in square bins, so that a zoomed-out view never reads single transcripts.

`density.arrow` has one batch for each occupied region and bin size. A batch has a row for each gene and a
last row for all genes together; a row lists the occupied bins, in any order, and their counts.
"""

from pathlib import Path

import numba
import numpy as np
import pyarrow as pa

from situlab.model.geometry import Grid, block_boxes
from situlab.store.files import BatchWriter, read_batches

REGION_UM = 1024
BINS_UM = (4, 16)


@numba.njit(cache=True, nogil=True)
def _bins_by_gene(
    x: np.ndarray, y: np.ndarray, gene: np.ndarray, region: tuple[int, int], n_genes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each transcript's finest bin, grouped by gene, then once more for all genes; and the groups' starts."""
    side = REGION_UM // BINS_UM[0]
    starts = np.zeros(n_genes + 2, np.int64)
    for g in gene:
        starts[g + 1] += 1
    starts[-1] = len(x)
    starts = np.cumsum(starts)
    cursor = starts.copy()
    bins = np.empty(2 * len(x), np.uint16)
    for i in range(len(x)):
        column = int(np.floor(x[i] / BINS_UM[0])) - region[0] * side
        row = int(np.floor(y[i] / BINS_UM[0])) - region[1] * side
        bins[cursor[gene[i]]] = bins[len(x) + i] = row * side + column
        cursor[gene[i]] += 1
    return starts, bins


@numba.njit(cache=True, nogil=True)
def _sum_bins(
    starts: np.ndarray, bins: np.ndarray, counts: np.ndarray, renumber: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Add up the entries of each group that `renumber` sends to one bin."""
    total = np.zeros(len(renumber), np.int64)
    new_starts = np.zeros(len(starts), np.int64)
    new_bins, new_counts = np.empty(len(bins) + 1, np.uint16), np.empty(len(bins), np.uint16)
    n = 0
    for group in range(len(starts) - 1):
        for i in range(starts[group], starts[group + 1]):
            target = renumber[bins[i]]
            new_bins[n] = target
            n += total[target] == 0
            total[target] += counts[i]
        for i in range(new_starts[group], n):
            new_counts[i] = min(total[new_bins[i]], 65535)
            total[new_bins[i]] = 0
        new_starts[group + 1] = n
    return new_starts, new_bins[:n], new_counts[:n]


def write_region(writer: BatchWriter, points: tuple[np.ndarray, ...], region: tuple[int, int], *, n_genes: int) -> None:
    """Append the batches of the region at (column, row), from its transcripts' x, y and gene."""
    x, y, gene = points
    starts, bins = _bins_by_gene(x, y, gene, region, n_genes)
    counts = np.ones(len(bins), np.uint16)
    finer = BINS_UM[0]
    for bin_um in BINS_UM:
        rows, columns = np.indices((REGION_UM // finer,) * 2) // (bin_um // finer)
        renumber = (rows * (REGION_UM // bin_um) + columns).astype(np.uint16).ravel()
        starts, bins, counts = _sum_bins(starts, bins, counts, renumber)
        lists = (pa.LargeListArray.from_arrays(starts, values) for values in (bins, counts))
        writer.write(dict(zip(("bins", "counts"), lists, strict=True)))
        finer = bin_um


@numba.njit(cache=True, nogil=True)
def _scatter(
    bins: np.ndarray, counts: np.ndarray, bits: int, shift: int, corner: tuple[int, int], out: np.ndarray
) -> None:
    for i in range(len(bins)):
        row = (corner[1] + (np.int64(bins[i]) >> bits)) >> shift
        column = (corner[0] + (np.int64(bins[i]) & ((1 << bits) - 1))) >> shift
        if 0 <= row < out.shape[0] and 0 <= column < out.shape[1]:
            out[row, column] += counts[i]


def read_density(path: Path, regions: np.ndarray, grid: Grid, *, groups: list[int]) -> np.ndarray:
    """Counts on `grid`, whose pixels are 4 µm times a power of two, with one plane for each row in `groups`."""
    level = max(n for n, bin_um in enumerate(BINS_UM) if bin_um <= grid.pixel_um)
    side = REGION_UM // BINS_UM[level]
    factor = round(grid.pixel_um / BINS_UM[level])
    near = np.flatnonzero(grid.box.meets(block_boxes(regions, REGION_UM)))
    planes = np.zeros((len(groups), *grid.shape), np.float32)
    batches = read_batches(path, near * len(BINS_UM) + level)
    for (column, row), batch in zip(regions[near].tolist(), batches, strict=True):
        corner = (column * side - grid.column * factor, row * side - grid.row * factor)
        starts = batch["bins"].offsets.to_numpy()
        bins, counts = batch["bins"].values.to_numpy(), batch["counts"].values.to_numpy()
        for plane, group in zip(planes, groups, strict=True):
            span = slice(starts[group], starts[group + 1])
            _scatter(bins[span], counts[span], side.bit_length() - 1, factor.bit_length() - 1, corner, plane)
    return planes
