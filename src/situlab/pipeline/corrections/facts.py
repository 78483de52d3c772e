"""One cell's counts and scores, worked out from its transcripts as they are now."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from situlab.model.geometry import Box
from situlab.model.reference import Reference
from situlab.model.section import Transcripts
from situlab.numerics.cell_types import UNTYPED, type_cells
from situlab.pipeline.corrections.draft import Cell
from situlab.quality.purity import cell_purity, misplaced_genes
from situlab.store.maps import Map

_N_TOP_GENES = 6


@dataclass(frozen=True)
class CellFacts:
    """`counts` has its genes, commonest first, and `misplaced` marks the `transcripts` that its type lacks.

    What cannot be told is None or NaN.
    """

    label: int
    box: Box
    transcripts: Transcripts
    counts: dict[str, int]
    area_um2: float
    n_nuclei: int | None
    cell_type: str | None
    purity: float
    misplaced: np.ndarray
    coherence: float

    @property
    def summary(self) -> str:
        kind = f", type “{self.cell_type}”" if self.cell_type else ""
        return f"Cell {self.label}: {len(self.transcripts):,} transcripts{kind}"

    def __str__(self) -> str:
        size = f"Cell {self.label}: {len(self.transcripts):,} transcripts, {self.area_um2:,.0f} µm²"
        if self.n_nuclei is not None:
            size += ", " + {0: "no nucleus", 1: "1 nucleus"}.get(self.n_nuclei, f"{self.n_nuclei} nuclei")
        scores = [f"purity {self.purity:.2f} ({self.misplaced.sum()} misplaced)"] * bool(np.isfinite(self.purity))
        scores += [f"coherence {self.coherence:.2f}"] * bool(np.isfinite(self.coherence))
        genes = [f"{gene}\N{NO-BREAK SPACE}{n}" for gene, n in list(self.counts.items())[:_N_TOP_GENES]]
        lines = [size, self.cell_type and f"Type “{self.cell_type}”", ", ".join(scores).capitalize()]
        return "\n".join(filter(None, [*lines, "Top genes: " + ", ".join(genes) if genes else ""]))


def facts_of(
    label: int, cell: Cell, genes: list[str], *, n_nuclei: int | None, types: Reference | None, coherence: Map | None
) -> CellFacts:
    points = cell.points
    counts = np.bincount(points.gene, minlength=len(genes))
    name, purity, misplaced = None, np.nan, np.zeros(len(points), bool)
    if types:
        row, lacking = sparse.csr_matrix(counts[None].astype(np.float32)), misplaced_genes(types, len(genes))
        if (kind := type_cells(row, types.genes, types.means)[0])[0] != UNTYPED:
            name, purity = types.types[kind[0]], float(cell_purity(row, kind, lacking)[0][0])
            misplaced = lacking[kind[0], points.gene]
    values = coherence.at(points.x, points.y) if coherence and len(points) else np.zeros(0)
    mean = float(np.nanmean(values)) if np.isfinite(values).any() else np.nan
    named = {genes[gene]: int(counts[gene]) for gene in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]}
    return CellFacts(label, cell.box, points, named, cell.measure()[0], n_nuclei, name, purity, misplaced, mean)
