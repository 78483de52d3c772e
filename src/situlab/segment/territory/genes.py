"""Describing genes by the company that they keep in one section, so that no gene is known by name."""

import numpy as np
from scipy import sparse

N_AXES = 8
# The axes are found from the commonest genes, and all genes are then placed on them.
_LEADING_GENES = 500
# A bin with this many transcripts has half the weight of a full one.
_HALF_WEIGHT_COUNT = 20
# Added to each gene's count, so that a gene seen a few times stays near the middle.
_PRIOR_COUNT = 5


def gene_vectors(counts: sparse.csr_array) -> np.ndarray:
    """Give each gene a vector, shorter than 1, that is near those of the genes found in the same places.

    This is a correspondence analysis. Only distances between the vectors have a meaning.

    Parameters
    ----------
    counts
        Bins × genes, for bins of about the size of a cell.

    Returns
    -------
    Genes × `N_AXES`.
    """
    vectors = np.zeros((counts.shape[1], N_AXES), np.float32)
    bin_totals = counts.sum(axis=1)
    gene_totals = counts.sum(axis=0)
    if not bin_totals.any():
        return vectors
    frequency = gene_totals / gene_totals.sum()
    gene_scale = 1 / np.sqrt(frequency + _PRIOR_COUNT / gene_totals.sum())
    bin_weight = 1 / (bin_totals + _HALF_WEIGHT_COUNT)
    leading = np.argsort(-gene_totals, kind="stable")[:_LEADING_GENES]

    # The covariance of the residuals (count - bin total * frequency), without making them dense.
    weighted = sparse.csr_array(counts.multiply(bin_weight[:, None]))
    with_totals = weighted.T @ bin_totals
    total_squares = bin_weight @ bin_totals**2
    covariance = (weighted.T @ counts[:, leading]).toarray()
    covariance -= np.outer(with_totals, frequency[leading])
    covariance -= np.outer(frequency, with_totals[leading] - total_squares * frequency[leading])
    covariance *= np.outer(gene_scale, gene_scale[leading]) / total_squares

    variances, axes = np.linalg.eigh(covariance[leading])
    variances = variances[::-1][: N_AXES + 1].clip(1e-9)
    n_axes = len(variances) - 1
    # Each axis counts by its lead over the first that is left out, so none enters or leaves with a jump.
    weights = np.sqrt(variances[:n_axes] - variances[n_axes]) / variances[:n_axes]
    vectors[:, :n_axes] = gene_scale[:, None] * (covariance @ axes[:, ::-1][:, :n_axes]) * weights
    return vectors / np.sqrt(1 + (vectors**2).sum(axis=1, keepdims=True))
