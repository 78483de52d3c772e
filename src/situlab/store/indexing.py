"""Copying a transcript table into block order, in bounded memory.

The first pass spills each batch, split by region, to a scratch file. The second gathers one region at a
time, orders it by block, and counts its genes for the zoomed-out view.
"""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from situlab.model.geometry import BLOCK_UM, Box
from situlab.model.monitor import Monitor
from situlab.store.density import REGION_UM, write_region
from situlab.store.files import BatchWriter, gather, read_batches, write_table
from situlab.store.tally import Census, Tally
from situlab.store.transcripts import COLUMNS

_BLOCKS_PER_SIDE = REGION_UM // BLOCK_UM
_REGIONS_PER_SIDE = 512  # Spans the coordinate limit in both directions.
_NO_CELL = r"(?i)^(|-\d+|unassigned|na|nan|none|null)$"


@numba.njit(cache=True, nogil=True)
def _order_by_square(
    x: np.ndarray, y: np.ndarray, reason: np.ndarray, first: tuple[int, int], side_um: int, n_across: int
) -> tuple[np.ndarray, np.ndarray]:
    """A stable order of the usable rows by the square that they lie in, and where each square starts."""
    square = np.empty(len(x), np.int32)
    starts = np.zeros(n_across * n_across + 1, np.int64)
    for i in range(len(x)):
        if not reason[i]:
            column, row = int(np.floor(x[i] / side_um)), int(np.floor(y[i] / side_um))
            square[i] = (row - first[1]) * n_across + column - first[0]
            starts[square[i] + 1] += 1
    starts = np.cumsum(starts)
    cursor = starts.copy()
    order = np.empty(starts[-1], np.int64)
    for i in range(len(x)):
        if not reason[i]:
            order[cursor[square[i]]] = i
            cursor[square[i]] += 1
    return order, starts


class _CellIds:
    """Numbers the vendor's cell ids. Each batch brings its own dictionary, and they are united at the end."""

    def __init__(self) -> None:
        self._dictionaries = [pa.array([""])]
        self._size = 1

    def add(self, cells: pa.DictionaryArray) -> np.ndarray:
        indices = cells.indices.to_numpy()
        # A Parquet dictionary may serve many batches, so only the entries in use are kept.
        used = np.zeros(len(cells.dictionary), bool)
        used[indices] = True
        numbers = (np.cumsum(used) + self._size - 1).astype(np.uint32)
        self._dictionaries.append(cells.dictionary.filter(used))
        self._size += len(self._dictionaries[-1])
        return numbers[indices]

    def unite(self) -> tuple[pa.Array, np.ndarray]:
        """The sorted ids, and for each number from `add`, 1 + its place among them, or 0 for no cell."""
        every = pa.concat_arrays(self._dictionaries)
        ids = pc.unique(every)
        none = pc.match_substring_regex(ids, _NO_CELL)
        if not pc.any(pc.match_substring_regex(ids, r"^-\d+$")).as_py():
            # Where -1 marks the unassigned, 0 is a cell like any other.
            none = pc.or_(none, pc.equal(ids, "0"))
        ids = sort_ids(ids.filter(pc.invert(none)))
        return ids, (pc.index_in(every, ids).fill_null(-1).to_numpy() + 1).astype(np.uint32)


def sort_ids(ids: pa.Array) -> pa.Array:
    """Sort text ids by length and then by letter, which keeps whole numbers in their natural order."""
    table = pa.table({"length": pc.utf8_length(ids), "id": ids})
    return ids.take(pc.sort_indices(table, [("length", "ascending"), ("id", "ascending")]))


def _spill(batches: Iterable[pa.RecordBatch], folder: Path, tally: Tally, cell_ids: _CellIds) -> dict[int, list[int]]:
    """The first pass. Returns the scratch file's batch numbers for each region."""
    pieces = defaultdict(list)
    first = (-_REGIONS_PER_SIDE // 2,) * 2
    with BatchWriter(folder / "scratch.arrow") as scratch, BatchWriter(folder / "excluded.arrow") as excluded:
        for batch in batches:
            feature, reason = tally.add(batch)
            columns: dict[str, np.ndarray] = {name: np.zeros(len(batch), dtype) for name, dtype in COLUMNS.items()}
            columns |= {n: batch[n].to_numpy() for n in ("id", "x", "y", "z", "nuclear") if n in batch.schema.names}
            columns["gene"] = feature
            if "cell" in batch.schema.names:
                columns["vendor_cell"] = cell_ids.add(batch["cell"])
            apart = np.flatnonzero(reason)
            excluded.write(
                {name: columns[name][apart] for name in ("id", "x", "y", "z")}
                | {"feature": feature[apart], "reason": reason[apart]}
            )
            order, starts = _order_by_square(columns["x"], columns["y"], reason, first, REGION_UM, _REGIONS_PER_SIDE)
            for region in np.flatnonzero(np.diff(starts)).tolist():
                rows = order[starts[region] : starts[region + 1]]
                pieces[region].append(scratch.n_batches)
                scratch.write({name: values.take(rows) for name, values in columns.items()})
    return pieces


def build_index(
    batches: Iterable[pa.RecordBatch] | None, folder: Path, *, image_box: Box | None, monitor: Monitor
) -> Census:
    """Write the files of a `StoredTranscripts` into `folder`. `batches` is None if there is no table."""
    tally, cell_ids = Tally(image_box), _CellIds()
    pieces = _spill(batches or [], folder, tally, cell_ids)
    ids, cell_number = cell_ids.unite()
    census = Census() if batches is None else tally.census(has_cells=len(ids) > 0)
    place = {gene: number for number, gene in enumerate(census.genes)}
    gene_number = np.array([place.get(name, 0) for name in census.features], np.uint16)

    blocks = []
    with BatchWriter(folder / "transcripts.arrow") as out, BatchWriter(folder / "density.arrow") as density:
        for done, region in enumerate(sorted(pieces)):
            monitor.update("Indexing transcripts", done, len(pieces))
            row, column = (n - _REGIONS_PER_SIDE // 2 for n in divmod(region, _REGIONS_PER_SIDE))
            spilled = read_batches(folder / "scratch.arrow", pieces[region])
            columns = {name: gather(spilled, name, dtype) for name, dtype in COLUMNS.items()}
            x, y = columns["x"], columns["y"]
            columns["gene"] = gene_number.take(columns["gene"])
            columns["vendor_cell"] = cell_number.take(columns["vendor_cell"])
            write_region(density, (x, y, columns["gene"]), (column, row), n_genes=len(census.genes))
            first = (column * _BLOCKS_PER_SIDE, row * _BLOCKS_PER_SIDE)
            order, starts = _order_by_square(x, y, np.zeros(len(x), np.uint8), first, BLOCK_UM, _BLOCKS_PER_SIDE)
            for block in np.flatnonzero(np.diff(starts)).tolist():
                rows = order[starts[block] : starts[block + 1]]
                out.write({name: values.take(rows) for name, values in columns.items()})
                down, across = divmod(block, _BLOCKS_PER_SIDE)
                blocks.append((first[0] + across, first[1] + down, len(rows)))
            del spilled
    (folder / "scratch.arrow").unlink()
    index = np.array(blocks, np.int64).reshape(-1, 3)
    write_table(folder / "blocks.arrow", pa.table(dict(zip(("column", "row", "size"), index.T, strict=True))))
    write_table(folder / "vendor_cells.arrow", pa.table({"cell_id": ids}))
    (folder / "census.json").write_text(census.model_dump_json(), encoding="utf-8")
    return census
