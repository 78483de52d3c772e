"""A single-cell reference, reduced to what scores and maps need."""

import hashlib
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class TypeMeans:
    """Cell types over the genes shared with a section. `genes` indexes the section's, and `means` is types × genes."""

    types: list[str]
    genes: np.ndarray
    means: np.ndarray

    @property
    def digest(self) -> str:
        """Equal for equal content, wherever the files lie."""
        content = b"".join(value.tobytes() for value in vars(self).values() if isinstance(value, np.ndarray))
        return hashlib.sha256(repr(self.types).encode() + content).hexdigest()[:16]


@dataclass(frozen=True)
class Reference(TypeMeans):
    """Types that are known from their cells.

    `detected` holds the share of cells with any count, as types × genes. `medians` has each gene's median over the
    cells with more than one. `together` counts the cells that have both of two genes, among those that `paired` picks.
    `sizes` has each type's number of cells.
    """

    detected: np.ndarray
    medians: np.ndarray | float = np.nan
    paired: np.ndarray | slice = field(default_factory=lambda: slice(0))
    together: np.ndarray | None = None
    sizes: np.ndarray | None = None
