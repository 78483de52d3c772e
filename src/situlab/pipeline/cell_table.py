"""All that a workspace knows about each cell of a segmentation."""

from typing import TYPE_CHECKING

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
