"""Transcript tables, as Parquet or text, recognised by their column names."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from situlab.model import limits
from situlab.model.errors import SitulabError, reading
from situlab.model.monitor import Monitor
from situlab.model.source import TableFile, TextLayout
from situlab.readers.text import read_text, sniff_layout

SUFFIXES = (".parquet", ".pq", *(s + gz for s in (".csv", ".tsv", ".txt") for gz in ("", ".gz")))

_BATCH_ROWS = 1 << 20
# Names are compared in lower case with only their letters and digits. The first that is present wins.
_AXIS_UNITS = {
    **dict.fromkeys(("{}location", "{}um", "{}micron", "{}microns"), "um"),
    **dict.fromkeys(("{}px", "{}pixel", "{}pixels"), "px"),
    **dict.fromkeys(("{}", "{}coord", "{}coordinate", "{}position", "{}pos", "pos{}", "position{}"), None),
}
_ROLES = {
    **{axis: [pattern.format(axis) for pattern in _AXIS_UNITS] for axis in "xyz"},
    "gene": ["featurename", "gene", "genename", "genesymbol", "genes", "target", "targetname", "feature"],
    "id": ["transcriptid", "moleculeid"],
    "qv": ["qv"],
    "is_gene": ["isgene"],
    "cell": ["cellid"],
    "nuclear": ["overlapsnucleus"],
}
_REQUIRED = ("x", "y", "gene")
# Anchored and case-sensitive, so that NEGR1 and NANOG stay genes.
CONTROLS = (
    r"^(NegControlProbe|NegControlCodeword|UnassignedCodeword|DeprecatedCodeword|Intergenic_Region|antisense|BLANK)_"
    r"|^(Blank-|NegPrb|FalseCode|Negative|SystemControl)\d+$"
)
_OTHER_PLATFORMS = {"globalx": "MERSCOPE", "xglobalpx": "CosMx"}


def plain_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", re.sub("[µμ]", "u", name.lower()))


def _match_columns(names: list[str]) -> dict[str, list[str]]:
    """For each role that is present, the columns that have its most preferred name."""
    plain = [plain_name(name) for name in names]
    best = {role: next((name for name in known if name in plain), None) for role, known in _ROLES.items()}
    return {role: [n for n, p in zip(names, plain, strict=True) if p == name] for role, name in best.items() if name}


def is_table(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and not path.name.startswith(".")


def read_header(path: Path) -> tuple[list[str], TextLayout | None]:
    """A table's column names, and its layout if it is text."""
    if path.suffix.lower() in (".parquet", ".pq"):
        with reading(path, "a Parquet table"), pq.ParquetFile(path) as file:
            limits.check_transcripts(file.metadata.num_rows)
            return file.schema_arrow.names, None
    layout = sniff_layout(path, lambda names: len(_match_columns(names)))
    return layout.names, layout


def holds_transcripts(path: Path) -> bool:
    """Whether a file is a readable table with positions and genes."""
    try:
        return set(_REQUIRED) <= set(_match_columns(read_header(path)[0]))
    except SitulabError:
        return False


def describe_table(path: Path) -> tuple[TableFile, str | None]:
    """Find a table's columns, and the unit ("um" or "px") if their names give one."""
    names, layout = read_header(path)
    if platform := next((_OTHER_PLATFORMS[p] for p in map(plain_name, names) if p in _OTHER_PLATFORMS), None):
        raise SitulabError(
            f"{path} is a {platform} table, which situlab does not read. Save its positions in µm and its "
            "genes as a table with the columns x_um, y_um and gene."
        )
    found = _match_columns(names)
    if missing := [role for role in _REQUIRED if role not in found]:
        what = "gene column" if missing == ["gene"] else f"coordinate columns (none for {' or '.join(missing)})"
        raise SitulabError(
            f"{path} has no {what}. Its columns are: {', '.join(names[:20])}. Name them x_location, y_location "
            "and feature_name, or x, y and gene."
        )
    for role, rivals in found.items():
        if len(rivals) > 1:
            raise SitulabError(f"{path} has {len(rivals)} columns for {role}: {', '.join(rivals)}. Rename all but one.")
    columns = {role: column for role, (column,) in found.items()}
    units = {unit for p, unit in _AXIS_UNITS.items() for axis in "xy" if p.format(axis) == plain_name(columns[axis])}
    if len(units) > 1:
        raise SitulabError(f"The columns {columns['x']} and {columns['y']} of {path} differ in unit. Name them alike.")
    return TableFile(path=path, columns=columns, text=layout), units.pop()


def as_words(values: pa.Array) -> pa.DictionaryArray:
    """Dictionary-encoded, trimmed text, with "" for null. Only the dictionary is converted."""
    encoded = values.dictionary_encode()
    words = pc.utf8_trim_whitespace(encoded.dictionary.cast(pa.string())).fill_null("")
    indices = encoded.indices.cast(pa.int32())
    if indices.null_count:
        indices, words = indices.fill_null(len(words)), pa.concat_arrays([words, pa.array([""])])
    return pa.DictionaryArray.from_arrays(indices, words, safe=False)


def _matching(words: pa.DictionaryArray, pattern: str) -> np.ndarray:
    matches = pc.match_substring_regex(words.dictionary, pattern)
    return matches.to_numpy(zero_copy_only=False)[words.indices.to_numpy()]


def as_flags(values: pa.Array) -> np.ndarray:
    if pa.types.is_boolean(values.type) or pa.types.is_integer(values.type):
        return values.cast(pa.bool_()).fill_null(False).to_numpy(zero_copy_only=False)
    return _matching(as_words(values), r"(?i)^(1([.,]0*)?|true|t|yes|y)$")


def as_numbers(values: pa.Array, scale: float = 1.0) -> np.ndarray:
    if not pa.types.is_floating(values.type):
        values = values.cast(pa.float64(), safe=False)
    numbers = values.to_numpy(zero_copy_only=False)
    return (numbers if scale == 1 else numbers * np.float64(scale)).astype(np.float32, copy=False)


def _is_untidy(ids: pa.Array) -> bool:
    """Whether text ids have spaces, or end in .0 as whole numbers may when a spreadsheet saves them."""
    return not pc.all(pc.ascii_is_decimal(ids)).as_py()


def _as_ids(values: pa.Array, table: TableFile) -> pa.Array:
    try:
        text = pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
        ids = (
            pc.replace_substring_regex(values, r"^\s+|([.,]0)?\s*$", "") if text and _is_untidy(values) else values
        ).cast(pa.uint64())
        if not ids.null_count:
            return ids
    except pa.ArrowInvalid:
        pass
    raise SitulabError(
        f"The column {table.columns['id']} of {table.path} must hold a whole number in every row. A spreadsheet "
        "may have rounded it: use the original file, or remove the column to number the rows instead."
    )


def _normalise(batch: pa.RecordBatch, table: TableFile, first_row: int) -> pa.RecordBatch:
    def column(role: str) -> pa.Array:
        return batch[table.columns[role]]

    if column("x").null_count:  # Rows with nothing in them are not transcripts.
        empty = pc.and_(column("x").is_null(), column("y").is_null()).to_numpy(zero_copy_only=False)
        batch = batch.filter(~(empty & _matching(as_words(column("gene")), "^$")))
    genes = as_words(column("gene"))
    out = {axis: as_numbers(column(axis), table.um_per_unit) for axis in "xyz" if axis in table.columns}
    out["gene"] = genes
    out["control"] = ~as_flags(column("is_gene")) if "is_gene" in table.columns else _matching(genes, CONTROLS)
    if "id" in table.columns:
        out["id"] = _as_ids(column("id"), table)
    else:
        out["id"] = np.arange(first_row, first_row + len(batch), dtype=np.uint64)
    if "qv" in table.columns:
        out["qv"] = as_numbers(column("qv"))
    if "cell" in table.columns:
        cells = as_words(column("cell"))
        # A column of whole numbers with gaps is often saved as 12.0.
        ids = pc.replace_substring_regex(cells.dictionary, r"^(-?\d+)[.,]0$", r"\1") if table.text else cells.dictionary
        out["cell"] = pa.DictionaryArray.from_arrays(cells.indices, ids, safe=False)
    if "nuclear" in table.columns:
        out["nuclear"] = as_flags(column("nuclear")).view(np.uint8)
    return pa.record_batch(out)


def _raw_batches(table: TableFile) -> Iterator[tuple[pa.RecordBatch, int]]:
    """The file's batches, each with the file's number of rows if that is known."""
    if table.text:
        kinds = dict.fromkeys(("x", "y", "z", "qv"), pa.float64()) | {"id": pa.string()}
        words = pa.dictionary(pa.int32(), pa.string())
        types = {name: kinds.get(role, words) for role, name in table.columns.items()}
        yield from ((batch, 0) for batch in read_text(table.path, table.text, types))
        return
    words = [table.columns[role] for role in ("gene", "cell") if role in table.columns]
    with pq.ParquetFile(table.path, read_dictionary=words, pre_buffer=False, buffer_size=1 << 22) as file:
        for batch in file.iter_batches(_BATCH_ROWS, columns=list(table.columns.values())):
            yield batch, file.metadata.num_rows


def read_transcripts(table: TableFile, monitor: Monitor) -> Iterator[pa.RecordBatch]:
    """Stream a table in the form that `situlab.store.tally.Tally` takes, with positions in µm."""
    n_read = 0
    monitor.update("Reading transcripts")
    with reading(table.path, "a transcript table"):
        for raw, n_rows in _raw_batches(table):
            batch = _normalise(raw, table, n_read)
            n_read += len(batch)
            monitor.update("Reading transcripts", n_read, n_rows)
            yield batch
