"""The background, which varies from place to place in its level and in its genes."""

import numpy as np
from scipy import ndimage

from situlab.model.geometry import Box, Grid
from situlab.numerics.buckets import group_order
from situlab.numerics.fastmath import compiled
from situlab.segment.mixture.state import Points, Tissue, Tuning


def smooth_density(x: np.ndarray, y: np.ndarray, weights: np.ndarray | None, box: Box, width_um: float) -> np.ndarray:
    """The weight per µm² around each point, under a Gaussian of some width."""
    grid = Grid.covering(box.pad(width_um), width_um / 3)
    rows, columns = grid.locate(x, y)
    pixel = rows * grid.shape[1] + columns
    sums = np.bincount(pixel, weights, grid.shape[0] * grid.shape[1]).astype(np.float32).reshape(grid.shape)
    return ndimage.gaussian_filter(sums, 3, truncate=2.2).ravel()[pixel] / np.float32(grid.pixel_um**2)


@compiled
def _count_neighbours(bins: np.ndarray, order: np.ndarray, starts: np.ndarray, n_bins: int, width: int) -> np.ndarray:
    """For each point, how many others of its group lie in the 3 × 3 bins around its own."""
    counts = np.zeros(n_bins, np.float32)
    found = np.zeros(len(bins), np.float32)
    for group in range(len(starts) - 1):
        members = order[starts[group] : starts[group + 1]]
        for i in members:
            counts[bins[i]] += 1
        for i in members:
            total = np.float32(-1)
            for middle in (bins[i] - width, bins[i], bins[i] + width):
                total += counts[middle - 1] + counts[middle] + counts[middle + 1]
            found[i] = total
        for i in members:
            counts[bins[i]] = 0
    return found


def local_enrichment(points: Points, tissue: Tissue, tuning: Tuning, box: Box) -> np.ndarray:
    """How much commoner each transcript's gene is within about four cell radii of it than in the section."""
    frequency = tissue.profiles.frequency
    bin_um = tuning.background_bin * tissue.scale_um
    grid = Grid.covering(box.pad(2 * bin_um), bin_um)
    rows, columns = grid.locate(points.x, points.y)
    height, width = grid.shape
    bins = rows * width + columns
    same = _count_neighbours(bins, *group_order(points.gene, len(frequency)), height * width, width)
    others = _count_neighbours(bins, np.arange(len(bins)), np.array([0, len(bins)]), height * width, width)
    prior = np.float32(tuning.background_prior)
    return (same / frequency[points.gene] + prior) / (others + prior)
