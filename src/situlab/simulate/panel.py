"""Counts as a targeted panel would give them, from annotated single cells (Marco Salas et al. 2025)."""

import math

import numpy as np


def choose_panel(markers: list[np.ndarray], n_genes: int, rng: np.random.Generator) -> np.ndarray:
    """The top genes of each type's ranked markers, thinned at random to `n_genes`."""
    united = np.unique(np.concatenate([ranked[: math.ceil(n_genes / len(markers)) + 1] for ranked in markers]))
    return np.sort(rng.permutation(united)[:n_genes])


def detect(counts: np.ndarray, efficiency: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Counts thinned, or added to, by each gene's ratio."""
    return rng.binomial(counts, efficiency.clip(max=1)) + rng.poisson(counts * (efficiency - 1).clip(0))


def spill(counts: np.ndarray, sources: np.ndarray, targets: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each target gains a share of its source's counts, which the source keeps. Sums are rounded down."""
    mixed = counts.astype(float)
    np.add.at(mixed, targets, shares[:, None] * counts[sources])
    return np.floor(mixed + 1e-9).astype(np.int64)


def degrade(
    counts: np.ndarray, efficiency: np.ndarray, rng: np.random.Generator, *, missegmented: float, noise: float
) -> np.ndarray:
    """Whole cells × genes counts after detection, mis-segmentation of a share of the cells, and a share of noise."""
    n_events = int(len(counts) * missegmented)
    sources, targets = rng.integers(len(counts), size=(2, n_events))
    counts = spill(detect(counts, efficiency, rng), sources, targets, rng.integers(10, size=n_events) / 10)
    places = rng.integers(counts.size, size=int(counts.sum() * noise))
    changes = np.bincount(places, rng.choice([-1, 1], len(places)), counts.size).reshape(counts.shape)
    return (counts + changes.astype(np.int64)).clip(0)
