"""Where in its cell each gene lies."""

import numpy as np


def nuclear_enrichment(nuclear: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From each gene's counts in and outside nuclei, its nuclear fraction and its log2 odds ratio to all other genes.

    If one of a gene's four counts is zero, all four get half a transcript more.
    """
    table = np.array([nuclear, other, nuclear.sum() - nuclear, other.sum() - other], float)
    total = np.where(nuclear + other > 0, nuclear + other, np.nan)
    a, b, c, d = table + 0.5 * (table == 0).any(axis=0)
    return nuclear / total, np.where(np.isnan(total), np.nan, np.log2(a * d / (b * c)))
