"""Cells that came with their counts and no transcripts. They are stored as a segmentation with a matrix."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from situlab.model.cells import Cells
from situlab.model.geometry import Grid
from situlab.model.outlines import Outlines
from situlab.store.files import BatchWriter, write_table
from situlab.store.segmentation import outline_columns

if TYPE_CHECKING:
    import pandas as pd

_CORNERS = 12
_BATCH_SIDE_UM = 512


def _write_counts(path: Path, counts: sparse.csr_matrix) -> None:
    parts = (("gene", counts.indices), ("count", counts.data))
    write_table(path, pa.table({name: pa.LargeListArray.from_arrays(counts.indptr, values) for name, values in parts}))


def write_given_cells(folder: Path, table: "pd.DataFrame", cells: Cells) -> dict[str, Any]:
    """Write the files of a `Segmentation`, and return its details. Each cell is drawn as a disc of its `area_um2`."""
    write_table(folder / "cells.arrow", pa.Table.from_pandas(table, preserve_index=False))
    _write_counts(folder / "counts.arrow", cells.counts)
    if cells.controls:
        _write_counts(folder / "controls.arrow", cells.controls.counts)
    with BatchWriter(folder / "labels.arrow"):
        pass
    placed, lattice, boxes = table.dropna(subset="x_um"), Grid(_BATCH_SIDE_UM, 0, 0, (0, 0)), []
    turn = np.exp(2j * np.pi * np.arange(_CORNERS) / _CORNERS)
    with BatchWriter(folder / "outlines.arrow") as writer:
        for _, near in placed.groupby(
            lattice.keys(*lattice.locate(placed["x_um"].to_numpy(), placed["y_um"].to_numpy()))
        ):
            x, y, area = (near[name].to_numpy()[:, None] for name in ("x_um", "y_um", "area_um2"))
            xy = (x + 1j * y + np.sqrt(area / 3) * turn).reshape(-1, 1).view(float)  # A dodecagon's area is 3 r².
            writer.write(
                outline_columns(Outlines.from_sizes(near["label"].to_numpy(), np.full(len(near), _CORNERS), xy))
            )
            boxes.append([*xy.min(axis=0).tolist(), *xy.max(axis=0).tolist()])
    names = {"genes": cells.genes, "controls": cells.controls.names if cells.controls else []}
    return {"n_cells": len(table), "n_assigned": 0, "outline_boxes": boxes, **names}
