"""Giving cells the type of the profile that they most resemble."""

import numpy as np
from scipy import sparse

UNTYPED = -1
LEAST_TRANSCRIPTS = 10
_CHUNK = 20_000


def type_cells(counts: sparse.csr_matrix, genes: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's best type and its Pearson correlation with it, after scaling both to 100 and taking log(1 + x).

    `means` is types × genes, for the columns `genes` of `counts`. A cell with under ten transcripts of those
    genes is `UNTYPED`, with a correlation of NaN.
    """
    profiles = np.log1p(100 * means / np.maximum(means.sum(axis=1, keepdims=True), 1e-12))
    profiles -= profiles.mean(axis=1, keepdims=True)
    profiles /= np.maximum(np.linalg.norm(profiles, axis=1, keepdims=True), 1e-12)
    types = np.full(counts.shape[0], UNTYPED, np.int32)
    correlation = np.full(counts.shape[0], np.nan, np.float32)
    for start in range(0, counts.shape[0], _CHUNK):
        cells = sparse.csr_array(counts[start : start + _CHUNK][:, genes], dtype=float)
        totals = cells.sum(axis=1)
        cells.data = np.log1p(100 * cells.data / np.repeat(totals, np.diff(cells.indptr)))
        # The profiles sum to zero, so the cells need no centring and stay sparse.
        spread = np.sqrt(np.maximum(cells.power(2).sum(axis=1) - cells.sum(axis=1) ** 2 / len(genes), 1e-12))
        fits = cells @ profiles.T / spread[:, None]
        typed = np.flatnonzero(totals >= LEAST_TRANSCRIPTS)
        types[start + typed], correlation[start + typed] = fits[typed].argmax(axis=1), fits[typed].max(axis=1)
    return types, correlation


def type_means(counts: sparse.csr_matrix, types: np.ndarray, n_types: int) -> tuple[np.ndarray, np.ndarray]:
    """The types × genes mean counts, and the number of cells of each type."""
    typed = np.flatnonzero(types != UNTYPED)
    sizes = np.bincount(types[typed], minlength=n_types)
    members = sparse.csr_matrix((np.ones(len(typed), counts.dtype), (types[typed], typed)), (n_types, len(types)))
    return (members @ counts).toarray().astype(float) / np.maximum(sizes, 1)[:, None], sizes


def copositives(counts: sparse.csr_matrix, genes: np.ndarray) -> np.ndarray:
    """For each two of some genes, the number of cells that have both. At most 200,000 cells, evenly spread, count."""
    step = counts.shape[0] // 200_000 + 1
    together = np.zeros((len(genes), len(genes)))
    for start in range(0, counts.shape[0], _CHUNK * step):
        positive = (counts[start : start + _CHUNK * step : step][:, genes] > 0).astype(np.float32).toarray()
        together += positive.T @ positive
    return together


def medians_above_one(counts: sparse.csr_matrix) -> np.ndarray:
    """Each gene's median over the cells that have more than one of it, or NaN. Counts over 255 are taken as 255."""
    tally = np.zeros(counts.shape[1] * 256, np.int64)
    for start in range(0, counts.nnz, 10_000_000):
        span = slice(start, start + 10_000_000)
        tally += np.bincount(
            counts.indices[span] * 256 + counts.data[span].clip(0, 255).astype(int), minlength=len(tally)
        )
    below = tally.reshape(-1, 256)[:, 2:].cumsum(axis=1)
    n = below[:, -1:]
    middle = ((below <= (n - 1) // 2).sum(axis=1) + (below <= n // 2).sum(axis=1)) / 2 + 2
    return np.where(n[:, 0] > 0, middle, np.nan)
