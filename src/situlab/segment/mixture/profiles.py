"""Learning cell types from counts, so that a cell with few transcripts can borrow from others like it."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from situlab.segment.mixture.state import Profiles

_LEAST_COUNT = 4
_CELLS_PER_TYPE = 15
_ROUNDS = 12


def _seed_types(counts: sparse.csr_array, n_types: int, rng: np.random.Generator) -> np.ndarray:
    """Start from k-means++ centres, by the angle between square-root counts; each cell joins the nearest."""
    totals = counts.sum(axis=1)
    units = sparse.csr_array(counts.multiply(1 / totals[:, None])).sqrt()
    likeness = np.zeros((len(totals), 0))
    for _ in range(n_types):
        # A large cell's distance is less of an accident, so it is the likelier centre.
        gaps = np.maximum(1 - likeness.max(axis=1, initial=0), 1e-6) ** 2 * totals
        trials = rng.choice(len(totals), 4, p=gaps / gaps.sum())
        tried = units @ units[trials].toarray().T
        best = (np.maximum(tried, likeness.max(axis=1, initial=0)[:, None]) * totals[:, None]).sum(axis=0).argmax()
        likeness = np.column_stack([likeness, tried[:, best]])
    for _ in range(5):
        centres = units.T @ (np.eye(n_types)[likeness.argmax(axis=1)] * np.sqrt(totals)[:, None])
        likeness = units @ (centres / (np.linalg.norm(centres, axis=0) + 1e-9))
    return np.eye(n_types)[likeness.argmax(axis=1)]


def learn_profiles(
    counts: sparse.csr_array, frequency: np.ndarray, *, n_types: int, smoothing: float, seed: int
) -> Profiles:
    """Fit a mixture of multinomials to cells × genes counts. With too few cells, there is a single type."""
    counts = counts[counts.sum(axis=1) >= _LEAST_COUNT]
    n_types = min(n_types, counts.shape[0] // _CELLS_PER_TYPE)
    enrichment, abundance = np.ones((len(frequency), 1)), np.ones(1)
    if n_types > 1:
        membership = _seed_types(counts, n_types, np.random.default_rng(seed))
        for _ in range(_ROUNDS):
            pooled = counts.T @ membership
            # A tenth of a transcript for each gene, so that large panels are smoothed more.
            prior = max(len(frequency) / 10, 10)
            enrichment = (pooled / frequency[:, None] + prior) / (pooled.sum(axis=0) + prior)
            enrichment = (1 - smoothing) * enrichment + smoothing
            abundance = (membership.sum(axis=0) + 0.5) / (len(membership) + 0.5 * n_types)
            odds = counts @ np.log(enrichment) + np.log(abundance)
            membership = np.exp(odds - odds.max(axis=1, keepdims=True))
            membership /= membership.sum(axis=1, keepdims=True)
    arrays = (frequency, enrichment, np.log(enrichment), np.log(abundance))
    return Profiles(*(np.ascontiguousarray(array, np.float32) for array in arrays))


def learn_types(counts: sparse.csr_array, n_types: int) -> tuple[Profiles, np.ndarray]:
    """The profiles of some cells by themselves, and each type's share of each gene."""
    totals = counts.sum(axis=0) + 0.5
    profiles = learn_profiles(counts, totals / totals.sum(), n_types=n_types, smoothing=0, seed=0)
    return profiles, (profiles.enrichment * profiles.frequency[:, None]).T


def telling_genes(profiles: Profiles, kind: int, genes: Sequence[str]) -> str:
    """The two genes that do most to set a type apart, as a name for it."""
    weight = profiles.frequency * profiles.enrichment[:, kind] * profiles.log_enrichment[:, kind]
    return ", ".join(genes[gene] for gene in np.argsort(-weight, kind="stable")[:2])
