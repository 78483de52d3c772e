"""A single-cell reference, reduced to what scoring needs."""

import hashlib
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Reference:
    """Cell types over the genes shared with a section.

    `genes` indexes the section's genes. `means` holds mean counts, and `detected` the share of cells with any
    count, both as types × genes. `medians` has each gene's median over the cells with more than one. `together`
    counts the cells that have both of two genes, over the shared genes that `paired` picks.
    """

    types: list[str]
    genes: np.ndarray
    means: np.ndarray
    detected: np.ndarray
    medians: np.ndarray | float = np.nan
    paired: np.ndarray | slice = field(default_factory=lambda: slice(0))
    together: np.ndarray | None = None

    @property
    def digest(self) -> str:
        """Equal for references with equal content, wherever their files lie."""
        content = b"".join(array.tobytes() for array in (self.genes, self.means, self.detected))
        return hashlib.sha256(repr(self.types).encode() + content).hexdigest()[:16]
