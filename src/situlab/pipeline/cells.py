"""Running a method on cells: those of an AnnData, or of a segmentation."""

import threading
from dataclasses import replace as changed
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from cachetools import LRUCache, cached

from situlab.cells.cluster import Cluster
from situlab.model.cells import CellMethod, Cells, Findings
from situlab.model.errors import SitulabError
from situlab.model.monitor import Monitor
from situlab.model.results import Origin
from situlab.pipeline.mapping import segmentation_named
from situlab.pipeline.registry import SAMPLERS
from situlab.sketch.sampler import Sampler
from situlab.store.files import write_table
from situlab.store.results import Annotation
from situlab.store.segmentation import Segmentation
from situlab.store.workspace import Workspace

if TYPE_CHECKING:
    import anndata


@cached(LRUCache(1), lambda cells, _monitor: cells.id, threading.Lock())
def cells_of(cells: Segmentation, monitor: Monitor) -> Cells:
    """The last is kept, with its components, for the next method."""
    table = cells.table
    sample = table["sample_number"].to_numpy() if cells.given else np.zeros(cells.n_cells, np.int64)
    return Cells(cells.counts(monitor), cells.genes, cells.positions, sample)


def find(method: CellMethod, cells: Cells, monitor: Monitor) -> Findings:
    """Apply a method, after the sketch that it asks for, if any."""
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
    """Apply a method to an AnnData, which is not changed. The `table` has a row for each cell, under its name.

    `sample_key` is the column that tells samples apart: by default those with a usual name, and "none" for none.
    """
    from situlab.readers.annotated import as_cells

    cells = as_cells(data, sample_key)
    found = find(method, cells, monitor or Monitor())
    return Findings(found.table.set_axis(data.obs_names), [*found.report, *cells.notes])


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
    for name, column in table[rows].items():
        out.obs[name] = column.array if column.dtype == "category" else column.to_numpy()
    if {"umap_1", "umap_2"} <= set(table):
        out.obsm["X_umap"] = table.to_numpy()
    record = {"method": method.name, "parameters": method.model_dump_json(), "report": " ".join(found.report)}
    out.uns["situlab"] = {**out.uns.get("situlab", {}), method.column: record}
    return out


def annotation_name(cells: Segmentation, column: str) -> str:
    return f"{cells.name[:50]}-{column}"


def annotate(
    work: Workspace, cells: Segmentation, column: str, origin: Origin, compute: Any, *, replace: bool, monitor: Monitor
) -> Annotation:
    """Keep the `Findings` that `compute()` gives, whose columns' names start with `column`."""
    name = annotation_name(cells, column)
    others = (other.table for other in work.annotations(cells) if other.name != name)
    if column in cells.table.column_names or any(column in table for table in others):
        raise SitulabError(
            f"The cells of {cells.name!r} have a column {column!r} already. Choose another name (--name)."
        )

    def build(folder: Path, _: Path) -> dict[str, Any]:
        found: Findings = compute()
        write_table(folder / "table.arrow", pa.Table.from_pandas(found.table, preserve_index=False))
        first = found.table.iloc[:, 0]
        return {"report": found.report, "classes": list(first.cat.categories) if first.dtype == "category" else []}

    return work.produce(Annotation, name, origin, build=build, replace=replace, monitor=monitor)


def run_cells(
    work: Workspace,
    method: CellMethod,
    cells: str | None = None,
    name: str | None = None,
    *,
    replace: bool = False,
    monitor: Monitor | None = None,
) -> Annotation:
    """Apply a method to the segmentation `cells`, by default the newest, and keep the result as CELLS-NAME.

    The cells gain the column `name`, by default `cluster`, `sketch` and so on, and others that start with it.
    """
    monitor, owner = monitor or Monitor(), segmentation_named(work, cells)
    column = method.column if name is None else name

    def compute() -> Findings:
        found = find(method, cells_of(owner, monitor), monitor)
        return Findings(found.table.rename(columns=lambda own: column + own.removeprefix(method.column)), found.report)

    parameters = method.model_dump(mode="json")
    origin = Origin(method=method.name, parameters=parameters, parents={"cells": owner.id}, files=method.file_stamps())
    return annotate(work, owner, column, origin, compute, replace=replace, monitor=monitor)
