"""All that a workspace knows about each cell of a segmentation."""

from typing import TYPE_CHECKING

from situlab.store.results import Annotation, Table
from situlab.store.segmentation import Segmentation
from situlab.store.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd


def cell_table(work: Workspace, cells: Segmentation) -> "pd.DataFrame":
    """A row for each cell, in label order: the segmentation's own columns, then those of its annotations."""
    table = cells.table.to_pandas()
    for annotation in work.annotations(cells):
        table[list(annotation.table)] = annotation.columns
    return table


def gene_tables(work: Workspace, cells: Segmentation) -> list[Table]:
    """The tables of genes that were made from some cells, oldest first."""
    tables = (kept for kept in work.results(Table).values() if not isinstance(kept, Annotation))
    return [kept for kept in tables if kept.provenance.origin.parents.get("cells") == cells.id]


def column_kinds(work: Workspace, cells: Segmentation) -> dict[str, str]:
    """The columns of `cell_table`, each with NumPy's letter for its kind, without making the table."""
    tables = [cells.table.slice(0, 0).to_pandas(), *(annotation.table for annotation in work.annotations(cells))]
    return {name: dtype.kind for table in tables for name, dtype in table.dtypes.items()}
