"""k-means of sparse rows. scikit-learn's mini-batch fit alone takes longer than the rest of a small map."""

import math

import numba
import numpy as np
from scipy import sparse

_SEEDING_ROWS = 3072
# Each round uses every nth row.
_STRIDES = (8,) * 6 + (3,) * 6 + (1,) * 4


@numba.njit(cache=True, nogil=True, fastmath=True)
def _nearest(values: np.ndarray, genes: np.ndarray, starts: np.ndarray, centres: np.ndarray, stride: int) -> np.ndarray:
    offsets, nearest = -(centres**2).sum(axis=0) / np.float32(2), np.zeros(len(starts) - 1, np.int64)
    scores = np.empty_like(offsets)
    for b in range(0, len(nearest), stride):
        for k in range(len(scores)):
            scores[k] = offsets[k]
        last = starts[b + 1] - 1
        for i in range(starts[b], last + 1, 4):
            j, m, n = min(i + 1, last), min(i + 2, last), min(i + 3, last)
            u, v, w, x = values[i], values[j] * (j > i), values[m] * (m > j), values[n] * (n > m)
            p, q, r, s = genes[i], genes[j], genes[m], genes[n]
            for k in range(len(scores)):
                scores[k] += u * centres[p, k] + v * centres[q, k] + w * centres[r, k] + x * centres[s, k]
        best = 0
        for k in range(1, len(scores)):
            best = k if scores[k] > scores[best] else best
        nearest[b] = best
    return nearest[::stride]


def nearest_centres(rows: sparse.csr_array, centres: np.ndarray, stride: int = 1) -> np.ndarray:
    """The nearest centre to every nth of some float32 rows that sum to 1."""
    # Far-off spare centres fill the last vector of the processor.
    padded = np.ascontiguousarray(np.pad(centres.T, ((0, 0), (0, -len(centres) % 32)), constant_values=10), np.float32)
    return _nearest(rows.data, rows.indices.view(np.uint32), rows.indptr, padded, stride)


@numba.njit(cache=True, nogil=True)
def _add_rows(
    values: np.ndarray, genes: np.ndarray, starts: np.ndarray, stride: int, nearest: np.ndarray, sums: np.ndarray
) -> None:
    for j, centre in enumerate(nearest):
        for i in range(starts[j * stride], starts[j * stride + 1]):
            sums[centre, genes[i]] += values[i]


def _seed_centres(rows: sparse.csr_array, k: int, rng: np.random.Generator) -> np.ndarray:
    """Greedy k-means++: of a few rows drawn by their squared distance from the centres so far, the best is next."""
    norms, centres = rows.power(2).sum(axis=1), []
    gaps = np.full(rows.shape[0], 2.0)
    for _ in range(k):
        drawn = rng.choice(len(gaps), 2 + int(math.log(k)), p=gaps / gaps.sum())
        trials = rows[drawn].toarray()
        tried = np.minimum(norms + norms[drawn, None] - 2 * (rows @ trials.T).T, gaps).clip(1e-12)
        best = tried.sum(axis=1).argmin()
        gaps = tried[best]
        centres.append(trials[best])
    return np.array(centres)


def fit_centres(rows: sparse.csr_array, k: int, *, seed: int) -> np.ndarray:
    """`k` centres, by Lloyd's rounds on more and more of the rows."""
    rng = np.random.default_rng(seed)
    centres = _seed_centres(rows[rng.permutation(rows.shape[0])[:_SEEDING_ROWS]], k, rng)
    for stride in _STRIDES:
        stride = min(stride, max(rows.shape[0] // (30 * k), 1))
        nearest, sums = nearest_centres(rows, centres, stride), np.zeros(centres.shape)
        _add_rows(rows.data, rows.indices, rows.indptr, stride, nearest, sums)
        sizes = np.bincount(nearest, minlength=k)
        centres[sizes > 0] = sums[sizes > 0] / sizes[sizes > 0, None]
    return centres
