"""Known cell types, from a single-cell reference, a table of type means, or a segmentation."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from situlab.model.errors import MissingAnswer, SitulabError
from situlab.model.monitor import Monitor
from situlab.model.reference import TypeMeans
from situlab.numerics.cell_types import type_means
from situlab.pipeline.cell_table import cell_table
from situlab.store.guard import protect
from situlab.store.segmentation import Segmentation
from situlab.store.workspace import Workspace


def _without_empty(types: TypeMeans, source: str) -> TypeMeans:
    kept = types.means.sum(axis=1) > 0
    if kept.sum() < 2:
        raise SitulabError(f"{source} has fewer than two types with any of these genes. Use another.")
    return TypeMeans(
        [name for name, keep in zip(types.types, kept, strict=True) if keep], types.genes, types.means[kept]
    )


def types_in_file(path: Path, label_key: str | None, genes: Sequence[str]) -> TypeMeans:
    """The types of an h5ad file's column, or of a table of means."""
    protect([path])
    if path.suffix.lower() != ".h5ad":
        from situlab.readers.type_means import read_type_means

        return _without_empty(read_type_means(path, genes), str(path))

    from situlab.readers.reference import label_columns, read_reference

    if not label_key and len(columns := label_columns(path)) != 1:
        known = ", ".join(columns) or "none"
        raise MissingAnswer(f"Name the reference's column of cell types (--label-key). It has: {known}.", "label_key")
    return _without_empty(read_reference(path, label_key or columns[0], genes), str(path))


def types_of_cells(work: Workspace, cells: Segmentation, column: str | None, monitor: Monitor) -> TypeMeans:
    """The classes in a column of a segmentation's cells: by default its clusters, or else its types."""
    table = cell_table(work, cells).select_dtypes("category")
    column = column or next((name for name in ("cluster", "cell_type") if name in table), "cluster")
    if column not in table:
        raise SitulabError(
            f"The cells of {cells.name!r} have no classes named {column!r}. They have: {', '.join(table) or 'none'}. "
            "Cluster or score them first, or name another column (--label-key)."
        )
    classes = table[column].cat
    means = type_means(cells.counts(monitor), np.where(cells.kept, classes.codes, -1), len(classes.categories))[0]
    return _without_empty(TypeMeans(list(classes.categories), np.arange(means.shape[1]), means), repr(cells.name))


def known_types(
    work: Workspace,
    reference: str | Path | None,
    cells: str | None,
    label_key: str | None,
    monitor: Monitor,
    genes: Sequence[str],
) -> TypeMeans | None:
    """The types of a file or of a segmentation, or None if neither is named."""
    if reference and cells:
        raise SitulabError("Types come from a reference or from cells, and both are named. Name only one.")
    if reference:
        monitor.update("Reading the reference")
        path, last = Path(reference).expanduser().resolve(), work.manifest.reference
        return types_in_file(path, label_key or (last.label_key if last and last.path == path else None), genes)
    if cells:
        return types_of_cells(work, work.get(cells, Segmentation), label_key, monitor)
    if label_key:
        raise MissingAnswer("A column of cell types needs a reference or cells. Name one (--reference, --cells).")
    return None
