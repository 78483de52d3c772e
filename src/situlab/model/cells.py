"""Cells as the methods on them see them, and what those methods give back."""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from situlab.model.errors import SitulabError
from situlab.model.method import Method
from situlab.model.monitor import Monitor

if TYPE_CHECKING:
    import pandas as pd
    from scipy import sparse

T = TypeVar("T")

POSITION_HINT = 'Put them in obsm["spatial"], or in the columns x and y of obs.'


@dataclass(frozen=True, eq=False)
class Cells:
    """Checked counts, as float32 cells × genes with no negative value, and where the cells lie.

    `xy` is in any one unit, and NaN for a cell with no position. `sample` numbers the samples from 0; cells of two
    are never neighbours. `notes` says how the input was read.
    """

    counts: "sparse.csr_matrix"
    genes: list[str]
    xy: np.ndarray
    sample: np.ndarray
    notes: tuple[str, ...] = ()
    _kept: dict[str, tuple[Hashable, Any]] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return self.counts.shape[0]

    @property
    def totals(self) -> np.ndarray:
        return self.memo("totals", (), lambda: self.counts @ np.ones(len(self.genes)))

    @property
    def placed(self) -> np.ndarray:
        """Which cells have a position. It is an error if none has."""
        if not (placed := np.isfinite(self.xy).all(axis=1)).any():
            raise SitulabError(f"These cells have no positions. {POSITION_HINT}")
        return placed

    def take(self, rows: np.ndarray) -> "Cells":
        """Some cells, by their numbers in rising order."""
        return (
            self if len(rows) == len(self) else Cells(self.counts[rows], self.genes, self.xy[rows], self.sample[rows])
        )

    def memo(self, what: str, key: Hashable, compute: Callable[[], T]) -> T:
        """`compute()`, of which the last of each kind is kept, so that moving a slider repeats no PCA."""
        kept = self._kept.get(what)
        if kept is None or kept[0] != key:
            kept = self._kept[what] = (key, compute())
        return kept[1]


@dataclass(frozen=True)
class Findings:
    """`table` has a row for each cell. Its first column is the result, and the others' names start with its name."""

    table: "pd.DataFrame"
    report: list[str]


class CellMethod(Method):
    """A method that gives each cell some values. It needs no tiles."""

    #: The usual name of its first column.
    column: ClassVar[str]

    @abstractmethod
    def apply(self, cells: Cells, monitor: Monitor) -> Findings: ...
