"""Copying a transcript table into block order, in bounded memory.

The first pass spills each batch, split by region, to scratch files. The second gathers one region at a
time, orders it by block, and counts its genes for the zoomed-out view.
"""

from collections import defaultdict
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TypeVar

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from situlab.model.geometry import BLOCK_UM
from situlab.model.monitor import Monitor
from situlab.model.names import cell_ids_among
from situlab.store.density import REGION_UM, write_region
from situlab.store.files import BatchWriter, gather, read_batches, write_table
from situlab.store.tally import Census, Tally
from situlab.store.transcripts import COLUMNS

T = TypeVar("T")
Columns = dict[str, np.ndarray]

_BLOCKS_PER_SIDE = REGION_UM // BLOCK_UM
_REGIONS_PER_SIDE = 512  # Spans the coordinate limit in both directions.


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
        ids = cell_ids_among(every)
        return ids, (pc.index_in(every, ids).fill_null(-1).to_numpy() + 1).astype(np.uint32)


def _ahead(items: Iterable[T]) -> Generator[T]:
    """The items, each made on another thread while the last is being used."""
    source = iter(items)
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, source, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, source, None)
            yield item


def _squares(columns: Columns, order: np.ndarray, starts: np.ndarray) -> dict[int, Columns]:
    """The rows of each occupied square."""
    ordered = {name: values.take(order) for name, values in columns.items()}
    spans = {square: slice(starts[square], starts[square + 1]) for square in np.flatnonzero(np.diff(starts)).tolist()}
    return {square: {name: values[span] for name, values in ordered.items()} for square, span in spans.items()}


def _split_batch(batch: pa.RecordBatch, tally: Tally, cell_ids: _CellIds) -> tuple[Columns, dict[int, Columns]]:
    """A batch's excluded rows, and its usable ones by region."""
    feature, reason = tally.add(batch)
    columns: Columns = {name: np.zeros(len(batch), dtype) for name, dtype in COLUMNS.items()}
    columns |= {name: batch[name].to_numpy() for name in ("id", "x", "y", "z", "nuclear") if name in batch.schema.names}
    columns["gene"] = feature
    if "cell" in batch.schema.names:
        columns["vendor_cell"] = cell_ids.add(batch["cell"])
    apart = np.flatnonzero(reason)
    excluded = {name: columns[name][apart] for name in ("id", "x", "y", "z")}
    first = (-_REGIONS_PER_SIDE // 2,) * 2
    order = _order_by_square(columns["x"], columns["y"], reason, first, REGION_UM, _REGIONS_PER_SIDE)
    return excluded | {"feature": feature[apart], "reason": reason[apart]}, _squares(columns, *order)


def _scratch(folder: Path, region: int) -> Path:
    """The scratch file of a row of regions. Rows 64 mm apart share one, which bounds the open files."""
    return folder / f"scratch-{region // _REGIONS_PER_SIDE % 64}.arrow"


def _spill(batches: Iterable[pa.RecordBatch], folder: Path, tally: Tally, cell_ids: _CellIds) -> dict[int, list[int]]:
    """The first pass. Returns each region's batch numbers in its scratch file."""
    pieces = defaultdict(list)
    scratches: dict[Path, BatchWriter] = {}
    with (
        ExitStack() as open_files,
        BatchWriter(folder / "excluded.arrow") as excluded,
        closing(_ahead(batches)) as read,
        closing(_ahead(_split_batch(batch, tally, cell_ids) for batch in read)) as split,
    ):
        for apart, regions in split:
            excluded.write(apart)
            for region, columns in regions.items():
                if (path := _scratch(folder, region)) not in scratches:
                    scratches[path] = open_files.enter_context(BatchWriter(path))
                pieces[region].append(scratches[path].n_batches)
                scratches[path].write(columns)
    return pieces


def _split_region(columns: Columns, region: int) -> tuple[Columns, tuple[int, int], dict[tuple[int, int], Columns]]:
    """A region's rows, its (column, row), and its rows by the (column, row) of their block."""
    row, column = (n - _REGIONS_PER_SIDE // 2 for n in divmod(region, _REGIONS_PER_SIDE))
    x, y, first = columns["x"], columns["y"], (column * _BLOCKS_PER_SIDE, row * _BLOCKS_PER_SIDE)
    blocks = _squares(columns, *_order_by_square(x, y, np.zeros(len(x), np.uint8), first, BLOCK_UM, _BLOCKS_PER_SIDE))
    places = ((first[0] + block % _BLOCKS_PER_SIDE, first[1] + block // _BLOCKS_PER_SIDE) for block in blocks)
    return columns, (column, row), dict(zip(places, blocks.values(), strict=True))


def build_index(batches: Iterable[pa.RecordBatch] | None, folder: Path, *, monitor: Monitor) -> Census:
    """Write the files of a `StoredTranscripts` into `folder`. `batches` is None if there is no table."""
    tally, cell_ids = Tally(), _CellIds()
    pieces = _spill(batches or [], folder, tally, cell_ids)
    ids, cell_number = cell_ids.unite()
    census = Census() if batches is None else tally.census(has_cells=len(ids) > 0)
    place = {gene: number for number, gene in enumerate(census.genes)}
    gene_number = np.array([place.get(name, 0) for name in census.features], np.uint16)

    last_use = {_scratch(folder, region): region for region in sorted(pieces)}

    def load(region: int) -> Columns:
        spilled = read_batches(_scratch(folder, region), pieces[region])
        columns = {name: gather(spilled, name, dtype) for name, dtype in COLUMNS.items()}
        del spilled
        if last_use[path := _scratch(folder, region)] == region:
            path.unlink()
        return columns | {
            "gene": gene_number.take(columns["gene"]),
            "vendor_cell": cell_number.take(columns["vendor_cell"]),
        }

    sizes = {}
    with (
        BatchWriter(folder / "transcripts.arrow") as out,
        BatchWriter(folder / "density.arrow") as density,
        closing(_ahead(_split_region(load(region), region) for region in sorted(pieces))) as regions,
    ):
        for done, (columns, region, blocks) in enumerate(regions):
            monitor.update("Indexing transcripts", done, len(pieces))
            write_region(density, (columns["x"], columns["y"], columns["gene"]), region, n_genes=len(census.genes))
            for block, rows in blocks.items():
                out.write(rows)
                sizes[block] = len(rows["x"])
    index = np.array([(*block, size) for block, size in sizes.items()], np.int64).reshape(-1, 3)
    write_table(folder / "blocks.arrow", pa.table(dict(zip(("column", "row", "size"), index.T, strict=True))))
    write_table(folder / "vendor_cells.arrow", pa.table({"cell_id": ids}))
    (folder / "census.json").write_text(census.model_dump_json(), encoding="utf-8")
    return census
