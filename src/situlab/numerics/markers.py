"""The genes that set classes apart."""

from collections.abc import Sequence

import numpy as np


def top_markers(profiles: np.ndarray, n_genes: int) -> np.ndarray:
    """Each class's most telling genes, from classes × genes counts or shares.

    Genes are ranked by their term in the divergence of the class from the mean class.
    """
    shares = profiles / np.maximum(profiles.sum(axis=1, keepdims=True), 1e-12)
    scores = shares * np.log((shares + 1e-9) / (shares.mean(axis=0) + 1e-9)) if len(shares) > 1 else shares
    return np.argsort(-scores, axis=1, kind="stable")[:, :n_genes]


def name_by_markers(profiles: np.ndarray, genes: Sequence[str]) -> list[str]:
    """A name for each class, such as "3: KRT7, EPCAM"."""
    return [
        f"{number}: {', '.join(genes[gene] for gene in row)}" for number, row in enumerate(top_markers(profiles, 2), 1)
    ]
