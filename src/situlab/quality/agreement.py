"""How two segmentations of the same transcripts relate."""

import numpy as np

from situlab.numerics.agreement import contingency, measures_of


def adjusted_rand_indices(a: np.ndarray, b: np.ndarray) -> tuple[float, float]:
    """The adjusted Rand index with all unassigned transcripts as one group, and over those that both assign."""
    rows, columns, sizes = contingency(a, b)
    both = (rows > 0) & (columns > 0)
    return measures_of(rows, columns, sizes)["ari"], measures_of(rows[both], columns[both], sizes[both])["ari"]


def _partners(own: np.ndarray, other: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each cell, the other side's cell that shares most with it, or -1; and 0 for the unassigned."""
    partner = np.full(int(own.max(initial=0)) + 1, -1)
    order = np.argsort(sizes, kind="stable")
    order = order[(own[order] > 0) & (other[order] > 0)]
    partner[own[order]] = other[order]
    partner[0] = 0
    return partner


def disagreeing(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Which transcripts are neither unassigned in both, nor in two cells that are each other's best match."""
    rows, columns, sizes = contingency(a, b)
    return (_partners(rows, columns, sizes)[a] != b) | (_partners(columns, rows, sizes)[b] != a)


def majority(votes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From cells × classes votes, each cell's class (the first on a tie, -1 with no vote) and that class's share."""
    total = votes.sum(axis=1)
    return np.where(total > 0, votes.argmax(axis=1), -1), votes.max(axis=1) / np.where(total > 0, total, np.nan)
