"""Delimited text as people save it: any usual separator, decimal commas, gzip, and lines above the header."""

import csv
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from situlab.model.errors import SitulabError, reading
from situlab.model.source import TextLayout

_DELIMITERS = ",;\t| "
_HEAD_BYTES = 1 << 20
_MOST_LINES_ABOVE = 50


def sniff_layout(path: Path, fits: Callable[[list[str]], int]) -> TextLayout:
    """Find the header, which is the first line and separator for whose names `fits` is highest."""
    with reading(path, "a text table"), pa.input_stream(path) as stream:
        head = stream.read(_HEAD_BYTES)
    raw_lines = head.splitlines()[: -1 if len(head) == _HEAD_BYTES else None]
    try:
        lines = [line.decode("utf-8-sig") for line in raw_lines]
    except UnicodeDecodeError as error:
        raise SitulabError(f"{path} is not UTF-8 text. Save it as “CSV UTF-8”, or as Parquet.") from error
    with reading(path, "a text table"):
        splits = [
            (number, delimiter, next(csv.reader([line], delimiter=delimiter)))
            for number, line in enumerate(lines[:_MOST_LINES_ABOVE])
            for delimiter in _DELIMITERS
            if line.strip()
        ]
        if not splits:
            raise SitulabError(f"{path} is empty. Check that it was copied whole.")
        number, delimiter, names = max(splits, key=lambda split: (fits(split[2]), split[1] != " ", len(split[2])))
        values = [value for row in csv.reader(lines[number + 1 : number + 2000], delimiter=delimiter) for value in row]
    decimal = "," if any(re.fullmatch(r"\s*-?\d+,\d+([eE][-+]?\d+)?\s*", value) for value in values) else "."
    return TextLayout(delimiter=delimiter, decimal=decimal, skip_rows=number + 1, names=names)


def read_text(path: Path, layout: TextLayout, types: dict[str, pa.DataType]) -> Iterator[pa.RecordBatch]:
    """Stream some columns. Empty numbers are null, and text is never null, so a gene named NA stays."""

    def on_bad_row(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.strip(_DELIMITERS) else "skip"

    with pa.input_stream(path) as stream:
        yield from pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(
                skip_rows=layout.skip_rows, column_names=layout.names, block_size=32 << 20, use_threads=False
            ),
            pyarrow.csv.ParseOptions(delimiter=layout.delimiter, invalid_row_handler=on_bad_row),
            pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types), decimal_point=layout.decimal),
        )
