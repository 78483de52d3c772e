"""The shapes of a Xenium bundle's cells and nuclei, from its masks or its boundary tables."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from situlab.model.errors import SitulabError, reading
from situlab.model.geometry import Box, Grid
from situlab.model.outlines import Outlines
from situlab.readers.table import read_header
from situlab.readers.text import read_text

Part = Literal["cells", "nuclei"]

_SET_NAMES = {"nuclei": "nucleus", "cells": "cell"}


@contextmanager
def _open_masks(path: Path) -> Iterator[Any]:
    import zarr

    with reading(path, "Xenium's cell masks"), zarr.storage.ZipStore(path, mode="r") as store:
        yield zarr.open_group(store, mode="r", zarr_format=2)


def spell_cell_ids(numbers: np.ndarray) -> pa.Array:
    """Xenium's text ids, from whole numbers (before version 1.3) or from rows of prefix and suffix."""
    if numbers.ndim == 1:
        return pa.array(numbers).cast(pa.string())
    digits = (numbers[:, :1].astype(np.uint32) >> np.arange(28, -1, -4, dtype=np.uint32)) & 15
    letters = np.ascontiguousarray(digits + ord("a"), np.uint8).view("S8").ravel()
    suffixes = pa.array(numbers[:, 1]).cast(pa.string())
    return pc.binary_join_element_wise(pa.array(letters).cast(pa.string()), suffixes, "-")


@dataclass(frozen=True)
class Masks:
    """One mask of `cells.zarr.zip`. `cell_of` takes a mask value to 1 + an index into `ids`, or 0."""

    path: Path
    array: str
    grid: Grid
    ids: pa.Array
    cell_of: np.ndarray
    centres: np.ndarray

    def read(self, box: Box) -> tuple[np.ndarray, Grid]:
        """The mask's own values within `box`."""
        part = box.clip(self.grid.box)
        grid = Grid.covering(part if part.area else Box(0, 0, 0, 0), self.grid.pixel_um)
        with _open_masks(self.path) as group:
            rows, columns = (
                slice(grid.row, grid.row + grid.shape[0]),
                slice(grid.column, grid.column + grid.shape[1]),
            )
            return group[self.array][rows, columns], grid


def read_masks(path: Path, part: Part, *, pixel_um: float | None) -> Masks | None:
    """Describe the mask of the cells or the nuclei, if the file has it; after an import it may not."""
    with _open_masks(path) as group:
        names = list(group.attrs.get("polygon_set_names", ["nucleus", "cell"]))
        number = names.index(_SET_NAMES[part]) if _SET_NAMES[part] in names else None
        if f"masks/{number}" not in group:
            return None
        if "masks/homogeneous_transform" in group:
            # The transform is float32, so the manifest's size is the more exact where the two agree.
            own = 1 / float(group["masks/homogeneous_transform"][0, 0])
            pixel_um = pixel_um if pixel_um and abs(own / pixel_um - 1) < 1e-4 else round(own, 6)
        if not pixel_um:
            return None
        numbers = group["cell_id"][:]
        cells = np.arange(len(numbers))
        if f"polygon_sets/{number}/cell_index" in group:
            cells = group[f"polygon_sets/{number}/cell_index"][:]
            values = np.arange(len(cells)) + 1
        else:
            values = group["seg_mask_value"][:] if "seg_mask_value" in group else numbers
        cell_of = np.zeros(int(values.max(initial=0)) + 1, np.int64)
        cell_of[values] = cells + 1
        grid = Grid(pixel_um, 0, 0, group[f"masks/{number}"].shape)
        centres = group["cell_summary"][:, :2]
        return Masks(path, f"masks/{number}", grid, spell_cell_ids(numbers), cell_of, centres)


def read_boundaries(path: Path) -> tuple[Outlines, pa.Array]:
    """A boundary table's rings, labelled with 1 + an index into the cell ids. Degenerate rings are skipped."""
    names, layout = read_header(path)
    types = {"cell_id": pa.string(), "vertex_x": pa.float32(), "vertex_y": pa.float32()}
    if missing := [name for name in types if name not in names]:
        raise SitulabError(f"{path} has no column {missing[0]}. Use the file as Xenium wrote it, or remove it.")
    types |= {"label_id": pa.int64()} if "label_id" in names else {}
    with reading(path, "a table of boundaries"):
        if layout:
            table = pa.Table.from_batches(read_text(path, layout, types), pa.schema(types))
        else:
            table = pq.read_table(path, columns=list(types), read_dictionary=["cell_id"])
        table = table.drop_null().unify_dictionaries()
        cells = table["cell_id"].combine_chunks().dictionary_encode()
        cell = cells.indices.to_numpy().astype(np.int64) + 1
        xy = np.column_stack([table["vertex_x"], table["vertex_y"]])
    # Grouping by cell alone would fuse a cell's two nuclei.
    ring = table["label_id"].to_numpy() if "label_id" in types else cell
    starts = np.flatnonzero((np.diff(ring, prepend=-1) != 0) | (np.diff(cell, prepend=-1) != 0))
    outlines = Outlines.from_sizes(cell[starts], np.diff(starts, append=len(ring)), xy)
    return outlines.take(outlines.sizes >= 3), cells.dictionary.cast(pa.string())
