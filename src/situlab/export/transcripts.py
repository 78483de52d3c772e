"""The transcript table with a result's label or value, as Parquet or CSV."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from situlab.export.selection import Places, Selection, as_arrow
from situlab.model.monitor import Monitor
from situlab.store.files import gather
from situlab.store.maps import Map
from situlab.store.segmentation import Segmentation


def as_spreadsheet_text(words: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return pc.replace_substring_regex(words, r"^([=+\-@\t\r])", r"'\1")


def transcript_tables(
    result: Segmentation | Map,
    monitor: Monitor,
    *,
    for_text: bool = False,
    places: Places | None = None,
    only: Selection | None = None,
) -> Iterator[pa.Table]:
    """The usable transcripts, a million or fewer at a time. `for_text` makes names safe in a spreadsheet."""

    def words(values: pa.Array) -> pa.Array:
        return as_spreadsheet_text(values) if for_text else values

    index = result.transcripts
    genes = words(pa.array(index.genes, pa.string()))
    cell_ids = None
    if isinstance(result, Segmentation) and "cell_id" in result.table.column_names:
        cell_ids = words(pa.concat_arrays([pa.array([""]), result.table["cell_id"].combine_chunks().cast(pa.string())]))
    for run in index.runs():
        monitor.update("Writing transcripts", int(index.block_starts[run[0]]), len(index))
        batches = index.batches(run)
        columns = {
            "transcript_id": gather(batches, "id", np.uint64),
            "gene": genes.take(gather(batches, "gene", np.uint16)),
            **{f"{axis}_um": gather(batches, axis, np.float32) for axis in ("xyz" if index.has_z else "xy")},
        }
        if isinstance(result, Map):
            found = result.at(columns["x_um"], columns["y_um"])
            if result.classes:
                names = words(pa.array(["", *result.classes]))
                columns |= {"label": found.astype(np.uint32), "class": names.take(found)}
            else:
                columns["value"] = pa.array(found, from_pandas=True)
            if result.support:
                support = result.at(columns["x_um"], columns["y_um"], support=True)
                columns[result.support] = pa.array(support.round(3), from_pandas=True)
        else:
            labels = result.label_batches(run)
            columns["label"] = gather(labels, "label", np.uint32)
            if "confidence" in labels[0].schema.names:
                columns["confidence"] = gather(labels, "confidence", np.float32).round(3)
            if cell_ids is not None:
                columns["cell_id"] = cell_ids.take(columns["label"])
        table = pa.table(columns)
        if only:
            table = table.filter(only.holds(columns["x_um"], columns["y_um"], columns["label"] if only.cells else None))
        if places:
            for name, column in places(table["x_um"].to_numpy(), table["y_um"].to_numpy(), columns).items():
                table = table.append_column(words(pa.array([name]))[0].as_py(), as_arrow(column, words))
        yield table


def write_transcripts(
    result: Segmentation | Map, path: Path, monitor: Monitor, *, places: Places, only: Selection | None
) -> None:
    """Write the usable transcripts, as Parquet unless the name ends in .csv or .csv.gz."""
    for_text = path.name.lower().endswith((".csv", ".csv.gz"))
    tables = transcript_tables(result, monitor, for_text=for_text, places=places, only=only)
    first = next(tables)
    with pa.output_stream(path) as stream:
        if for_text:
            writer = pyarrow.csv.CSVWriter(stream, first.schema)
        else:
            texts = [field.name for field in first.schema if field.type == pa.string()]
            writer = pq.ParquetWriter(stream, first.schema, use_dictionary=texts)
        with writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)
