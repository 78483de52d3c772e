"""Running a method on cells: those of an AnnData, or of a segmentation."""

import threading
import zlib
from collections.abc import Callable
from dataclasses import replace as changed
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from cachetools import LRUCache, cached
from scipy import sparse

from situlab.cells.cluster import Cluster
from situlab.cells.domains import Domains
from situlab.export.h5ad import add_gene_columns
from situlab.model.cells import CellMethod, Cells, Controls, Findings
from situlab.model.errors import SitulabError
from situlab.model.monitor import Monitor
from situlab.model.results import Origin
from situlab.numerics.label_raster import labels_under
from situlab.pipeline.cell_table import cell_table
from situlab.pipeline.defaults import segmentation_named
from situlab.pipeline.domain_regions import outline_classes
from situlab.pipeline.registry import SAMPLERS
from situlab.sketch.sampler import Sampler
from situlab.store.files import write_table
from situlab.store.results import Annotation, Table
from situlab.store.segmentation import Segmentation
from situlab.store.workspace import Workspace

if TYPE_CHECKING:
    import anndata
    import pandas as pd


_MOST_CLASSES = 1000


@cached(LRUCache(1), lambda cells, _monitor: (cells.id, cells.exclusion and cells.exclusion.digest), threading.Lock())
def cells_of(cells: Segmentation, monitor: Monitor) -> Cells:
    """The last is kept, with its components, for the next method."""
    table, kept = cells.table, cells.kept
    sample = table["sample_number"].to_numpy() if cells.given else np.zeros(cells.n_cells, np.int64)
    return Cells(cells.counts(monitor), cells.genes, cells.positions, sample, excluded=None if kept.all() else ~kept)


def controls_of(cells: Segmentation, monitor: Monitor) -> Controls | None:
    """The control probes in each cell. Those of a transcript table are counted by the cells' outlines."""
    if cells.given:
        names = cells.provenance.details.get("controls")
        return Controls(cells.given_counts("controls", len(names)), names) if names else None
    monitor.update("Counting control probes")
    batches = list(cells.transcripts.excluded("control", ("x", "y", "feature")))
    if not any(len(batch[0]) for batch in batches):
        return None
    x, y, feature = map(np.concatenate, zip(*batches, strict=True))
    features, column = np.unique(feature, return_inverse=True)
    entries = np.ones(len(x), np.float32), (labels_under(cells, x, y, monitor.check), column)
    counts = sparse.csr_matrix(entries, shape=(cells.n_cells + 1, len(features)))[1:]
    return Controls(counts, [cells.transcripts.census.features[number] for number in features])


def counts_of(cells: Segmentation, gene: str, monitor: Monitor) -> np.ndarray:
    """Each cell's count of a gene, or of a control probe."""
    counts, names = cells_of(cells, monitor).counts, cells.genes
    if gene not in names and (controls := controls_of(cells, monitor)):
        counts, names = controls
    if gene not in names:
        raise SitulabError(f"These cells have no gene {gene}.")
    return counts[:, names.index(gene)].toarray().ravel()


def classes_in(table: "pd.DataFrame", column: str) -> np.ndarray:
    """Each cell's class in a column, from 0, or -1."""
    if column not in table:
        raise SitulabError(f"The cells have no column {column!r}. Their columns are: {', '.join(table)}.")
    labels, names = table[column].factorize()
    if not 2 <= len(names) <= _MOST_CLASSES:
        raise SitulabError(
            f"The column {column!r} has {len(names):,} classes, and 2 to 1,000 are needed. Name another."
        )
    return labels


def _spread(found: Findings, rows: np.ndarray, n_cells: int) -> Findings:
    """The findings of some cells as those of all. The others have no value, and zeros in each 2D array."""
    table, arrays = found.table.set_axis(rows).reindex(range(n_cells)), dict(found.arrays)
    for name in found.table.select_dtypes(bool):
        table[name] = table[name].eq(True)
    for name, values in found.arrays.items():
        if values.ndim == 2:
            arrays[name] = np.zeros((n_cells, values.shape[1]), values.dtype)
            arrays[name][rows] = values
    return changed(found, table=table, arrays=arrays)


def find(method: CellMethod, cells: Cells, monitor: Monitor) -> Findings:
    """Apply a method to the cells that are not excluded, after the sketch that it asks for, if any."""
    if cells.excluded is not None and not isinstance(method, Sampler):
        if not len(rows := np.flatnonzero(~cells.excluded)):
            raise SitulabError("Every cell is in an excluded region. Exclude fewer.")
        found = find(method, cells.take(rows), monitor)
        found = changed(
            found, report=[*found.report, f"{cells.excluded.sum():,} cells in excluded regions are left out."]
        )
        return found if method.on_genes else _spread(found, rows, len(cells))
    if isinstance(method, Cluster) and (fraction := method.fraction(len(cells))) < 1:
        rows, sketch = method.passing(cells), np.zeros(len(cells), bool)
        sampler = SAMPLERS[method.sampler](fraction=fraction, seed=method.seed, min_counts=method.min_counts)
        if len(rows):
            # The pool is dropped afterwards, since a million cells' is large.
            sketch = sampler.apply(changed(cells, _kept={}), monitor).table[sampler.column].to_numpy()
        return method.apply(cells, monitor, sketch)
    return method.apply(cells, monitor)


def analyse_cells(
    data: "anndata.AnnData", method: CellMethod, *, sample_key: str | None = None, monitor: Monitor | None = None
) -> Findings:
    """Apply a method to an AnnData, which is not changed. The `table` has a row for each cell or gene, by name.

    `sample_key` is the column that tells samples apart: by default those with a usual name, and "none" for none.
    """
    from situlab.readers.annotated import as_cells

    cells = as_cells(data, sample_key)
    if method.label_column:
        cells = changed(cells, labels=classes_in(data.obs, method.label_column))
    found = find(method, cells, monitor or Monitor())
    table = found.table if method.on_genes else found.table.set_axis(data.obs_names)
    return changed(found, table=table, report=[*found.report, *cells.notes])


def take_sketch(data: "anndata.AnnData", sampler: Sampler, **options: Any) -> "anndata.AnnData":
    """A copy of the chosen cells, in their order, with `obs["sketch_weight"]` if the sampler gives weights.

    It takes the options of `analyse_cells`.
    """
    return with_findings(data, sampler, analyse_cells(data, sampler, **options))


def with_findings(data: "anndata.AnnData", method: CellMethod, found: Findings) -> "anndata.AnnData":
    """A copy of an AnnData with a method's columns and its settings. Of a sketch, it has only the chosen cells."""
    import warnings

    table, rows = found.table, slice(None)
    if isinstance(method, Sampler):
        table, rows = table.iloc[:, 1:], table.iloc[:, 0].to_numpy()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of names that repeat.
        out = data[rows].copy()
    # Columns that went with an earlier result of this name would now mislead.
    out.obs = out.obs.drop(columns=[f"{method.column}_{part}" for part in ("weight", "confidence")], errors="ignore")
    if method.on_genes:
        add_gene_columns(out, table)
    for name, column in () if method.on_genes else table[rows].items():
        out.obs[name] = column.array if column.dtype == "category" else column.to_numpy()
    if {"umap_1", "umap_2"} <= set(table):
        out.obsm["X_umap"] = table.to_numpy()
    record: dict[str, Any] = {
        "method": method.name,
        "parameters": method.model_dump_json(),
        "report": " ".join(found.report),
    }
    record |= {} if found.summary is None else {"summary": found.summary}
    out.uns["situlab"] = {**out.uns.get("situlab", {}), method.column: record}
    return out


def annotation_name(cells: str, column: str) -> str:
    """The name that `run_cells` gives to a result about the segmentation named `cells`."""
    return f"{cells[:50]}-{column}"


def _builder(compute: Callable[[], Findings]) -> Callable[[Path, Path], dict[str, Any]]:
    def build(folder: Path, _: Path) -> dict[str, Any]:
        found = compute()
        for stem, table in {"table": found.table, "summary": found.summary}.items():
            if table is not None:
                named = table.index.name is not None
                write_table(folder / f"{stem}.arrow", pa.Table.from_pandas(table, preserve_index=named))
        for stem, array in found.arrays.items():
            np.save(folder / f"{stem}.npy", array)
        first = found.table.iloc[:, 0]
        return {"report": found.report, "classes": list(first.cat.categories) if first.dtype == "category" else []}

    return build


def annotate(
    work: Workspace, cells: Segmentation, column: str, origin: Origin, compute: Any, *, replace: bool, monitor: Monitor
) -> Annotation:
    """Keep the `Findings` that `compute()` gives, whose columns' names start with `column`."""
    name = annotation_name(cells.name, column)
    others = (other.table for other in work.annotations(cells) if other.name != name)
    if column in cells.table.column_names or any(column in table for table in others):
        raise SitulabError(
            f"The cells of {cells.name!r} have a column {column!r} already. Choose another name (--name)."
        )

    return work.produce(Annotation, name, origin, build=_builder(compute), replace=replace, monitor=monitor)


def run_cells(
    work: Workspace,
    method: CellMethod,
    cells: str | None = None,
    name: str | None = None,
    *,
    replace: bool = False,
    monitor: Monitor | None = None,
) -> Any:
    """Apply a method to the segmentation `cells`, by default the newest, and keep the result as CELLS-NAME.

    The cells gain the column `name`, by default `cluster`, `sketch` and so on, and others that start with it: an
    `Annotation`. A method on genes gives a `Table` instead. Domains are also kept as the regions CELLS-NAME-regions.
    """
    monitor, owner = monitor or Monitor(), segmentation_named(work, cells)
    column = method.column if name is None else name
    labels = classes_in(cell_table(work, owner), method.label_column) if method.label_column else None

    def compute() -> Findings:
        controls = controls_of(owner, monitor) if method.on_genes else None
        found = find(method, changed(cells_of(owner, monitor), controls=controls, labels=labels), monitor)
        if method.on_genes:
            return found
        return changed(found, table=found.table.rename(columns=lambda own: column + own.removeprefix(method.column)))

    origin = Origin(
        method=method.name,
        parameters=method.model_dump(mode="json"),
        parents={"cells": owner.id},
        files=(*method.file_stamps(), *([] if labels is None else [f"labels {zlib.crc32(labels.tobytes())}"])),
    )
    if method.on_genes:
        title = annotation_name(owner.name, column)
        return work.produce(Table, title, origin, build=_builder(compute), replace=replace, monitor=monitor)
    kept = annotate(work, owner, column, origin, compute, replace=replace, monitor=monitor)
    if isinstance(method, Domains):
        outline_classes(work, kept, monitor)
    return kept


def run_unless_kept(work: Workspace, method: CellMethod, cells: Segmentation, monitor: Monitor) -> Annotation:
    """The cells' annotation by a method with these settings. A new one gets a free name, and so replaces none."""
    annotations = work.annotations(cells)
    for kept in annotations:
        origin = kept.provenance.origin
        if kept.current and (origin.method, origin.parameters) == (method.name, method.model_dump(mode="json")):
            return kept
    prefix = annotation_name(cells.name, "")
    taken = {name.removeprefix(prefix) for name in work.manifest.names if name.startswith(prefix)}
    taken |= {column.rpartition("_")[0] or column for kept in annotations for column in kept.table}
    return run_cells(work, method, cells.name, work.free_name(method.column, taken), monitor=monitor)
