"""Using what was found in cells: the agreement of two columns, and imputed genes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from situlab.cells.imputation import Mapping
from situlab.model.cells import Findings
from situlab.model.errors import SitulabError
from situlab.numerics.agreement import MEASURES, agreement
from situlab.pipeline.cell_table import cell_table
from situlab.pipeline.cells import classes_in
from situlab.pipeline.defaults import segmentation_named
from situlab.pipeline.impute import Impute
from situlab.store.results import Annotation, Regions
from situlab.store.segmentation import Segmentation
from situlab.store.workspace import Workspace

if TYPE_CHECKING:
    import anndata


def score_agreement(
    source: "anndata.AnnData | Workspace", column: str, against: str, *, cells: str | None = None
) -> dict[str, float]:
    """The ARI, VI, NMI and FMI of a column's classes with another column's, or with a workspace's named regions.

    Cells that are excluded, lack a class on either side or lie in no region are left out; `n_cells` counts the rest.
    """
    owner = segmentation_named(source, cells) if isinstance(source, Workspace) else None
    table = cell_table(source, owner) if owner else source.obs  # type: ignore[union-attr]
    own = np.where(~owner.kept if owner else False, -1, classes_in(table, column))
    if isinstance(source, Workspace) and against not in table and against in source.results(Regions):
        other = source.get(against, Regions).at(table["x_um"].to_numpy(), table["y_um"].to_numpy()).astype(int) - 1
    else:
        other = classes_in(table, against)
    return agreement(own, other) | {"n_cells": int(((own >= 0) & (other >= 0)).sum())}


def describe_agreement(scores: dict[str, float]) -> str:
    return f"{', '.join(f'{name.upper()} {scores[name]:.3f}' for name in MEASURES)}, over {scores['n_cells']:,} cells"


def imputation_of(work: Workspace, cells: Segmentation) -> Annotation | None:
    """The newest matching of some cells with a reference."""
    return next((a for a in reversed(work.annotations(cells)) if a.provenance.origin.method == Impute.name), None)


def impute_genes(work: Workspace, genes: Sequence[str], name: str | None = None) -> Findings:
    """Predict some of the reference's genes, by the kept result of `Impute` of that name, or else the newest cells'.

    The `table` is cells × genes, and the `report` says how far to trust each. Nothing is stored.
    """
    kept = work.get(name, Annotation) if name else imputation_of(work, segmentation_named(work, None))
    if not kept or kept.provenance.origin.method != Impute.name:
        raise SitulabError("These cells have not been matched with a reference. Run `situlab cells impute` first.")
    method = Impute(**kept.provenance.origin.parameters)
    atlas = method.atlas(work.cells_under(kept).genes)
    mapping = Mapping(*map(kept.array, Mapping._fields))
    if atlas.digest != kept.array("reference").item():
        raise SitulabError(f"{method.reference} has changed since the cells were matched with it. Match them again.")
    if not genes:
        raise SitulabError("Name at least one gene.")
    return Findings(*method.predict(atlas, mapping, list(genes), kept.summary), kept.summary)
