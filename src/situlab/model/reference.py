"""A single-cell reference, reduced to what scoring needs."""

import hashlib
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Reference:
    """Cell types over the genes shared with a section.

    `genes` indexes the section's genes. `means` holds mean counts, and `detected` the share of cells with any
    count, both as types × genes.
    """

    types: list[str]
    genes: np.ndarray
    means: np.ndarray
    detected: np.ndarray

    @property
    def digest(self) -> str:
        """Equal for references with equal content, wherever their files lie."""
        content = b"".join(array.tobytes() for array in (self.genes, self.means, self.detected))
        return hashlib.sha256(repr(self.types).encode() + content).hexdigest()[:16]
