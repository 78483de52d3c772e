"""How two segmentations of the same transcripts relate."""

import numpy as np


def _pairs_within(sizes: np.ndarray) -> float:
    return float((sizes * (sizes - 1.0)).sum() / 2)


def contingency(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs of labels that occur, and how often."""
    pairs, sizes = np.unique(a.astype(np.int64) << 32 | b, return_counts=True)
    return pairs >> 32, pairs & 0xFFFFFFFF, sizes


def adjusted_rand_indices(a: np.ndarray, b: np.ndarray) -> tuple[float, float]:
    """The adjusted Rand index with all unassigned transcripts as one group, and over those that both assign."""

    def index(rows: np.ndarray, columns: np.ndarray, sizes: np.ndarray) -> float:
        if sizes.sum() < 2:
            return float("nan")
        in_a, in_b = (_pairs_within(np.bincount(labels, sizes)) for labels in (rows, columns))
        expected = in_a * in_b / _pairs_within(sizes.sum(keepdims=True))
        best = (in_a + in_b) / 2
        return (_pairs_within(sizes) - expected) / (best - expected) if best > expected else 1.0

    rows, columns, sizes = contingency(a, b)
    both = (rows > 0) & (columns > 0)
    return index(rows, columns, sizes), index(rows[both], columns[both], sizes[both])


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
