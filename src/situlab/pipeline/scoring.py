"""Scoring a workspace's segmentations, and mapping where they go wrong."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa
from scipy import sparse

from situlab.engine.mapping import write_map
from situlab.engine.plan import Plan, fit_plan, segment_box
from situlab.engine.schedule import Compute
from situlab.engine.tiles import sample_boxes
from situlab.model.errors import MissingAnswer, SitulabError
from situlab.model.method import Mapper, Segmenter
from situlab.model.monitor import Monitor
from situlab.model.reference import Reference
from situlab.model.results import Origin
from situlab.numerics.cell_types import LEAST_TRANSCRIPTS, UNTYPED, type_cells
from situlab.quality import purity
from situlab.quality.purity_map import PurityMap, Typing
from situlab.segment.bins import Bins
from situlab.store.files import write_table
from situlab.store.maps import Map
from situlab.store.results import Annotation, Result, Table
from situlab.store.segmentation import Segmentation
from situlab.store.workspace import ReferenceFile, Workspace

if TYPE_CHECKING:
    import pandas as pd

R = TypeVar("R", bound=Result)

SCORES = "scores"
# The chance level is taken from the bins of sample blocks, up to this many transcripts.
_CHANCE_TRANSCRIPTS = 3_000_000


def load_reference(
    work: Workspace, path: str | Path | None = None, label_key: str | None = None
) -> tuple[ReferenceFile, Reference] | None:
    """Read and check a reference: the one that is named, or else the one that the workspace last used."""
    from situlab.readers.reference import label_columns, read_reference

    last = work.manifest.reference
    file = Path(path).resolve() if path else last.path if last else None
    if file is None:
        if label_key:
            raise MissingAnswer("A column of cell types needs a reference. Name its h5ad file (--reference).")
        return None
    if not path and not file.exists():
        raise SitulabError(f"The workspace's reference, {file}, has moved. Name its new place (--reference).")
    label_key = label_key or (last.label_key if last and last.path == file else None)
    if not label_key:
        columns = ", ".join(label_columns(file)) or "none"
        raise MissingAnswer(f"Name the reference's column of cell types (--label-key). It has: {columns}.", "label_key")
    return ReferenceFile(path=file, label_key=label_key), read_reference(file, label_key, work.transcripts.genes)


def _derive(work: Workspace, kind: type[R], name: str, origin: Origin, build: Any, monitor: Monitor) -> R:
    """Produce a result that scoring names. It replaces an earlier one of its own method, but nothing else."""
    holder = work.results(Result).get(name)
    if holder and holder.provenance.origin.method != origin.method:
        name = f"{name} ({origin.method})"
    return work.produce(kind, name, origin, build=build, replace=True, monitor=monitor)


def _type_cells(work: Workspace, cells: Segmentation, reference: Reference, monitor: Monitor) -> Annotation:
    def build(folder: Path, _: Path) -> dict[str, Any]:
        counts = cells.counts(monitor)
        types, correlation = type_cells(counts, reference.genes, reference.means)
        misplaced = purity.misplaced_genes(reference, counts.shape[1])
        columns = {
            "cell_type": pa.DictionaryArray.from_arrays(pa.array(types, mask=types == UNTYPED), reference.types),
            "type_correlation": correlation,
            "purity": purity.cell_purity(counts, types, misplaced),
        }
        write_table(folder / "table.arrow", pa.table(columns))
        nmp = purity.purity(counts, types, reference)
        return {"nmp": None if math.isnan(nmp) else nmp, "negative_rule": purity.RULE}

    origin = Origin(method="types", parameters={"reference": reference.digest}, parents={"cells": cells.id})
    return _derive(work, Annotation, f"{cells.name[:80]}-types", origin, build, monitor)


def _chance_level(work: Workspace, reference: Reference, monitor: Monitor) -> float:
    plan: Plan[Segmenter] = fit_plan(work.section, Bins(), {}, section_id=work.id, monitor=monitor)
    blocks, n_seen = [], 0
    for box in sample_boxes(work.section):
        monitor.update("Finding the chance level")
        points, bins = segment_box(plan, box, monitor)
        entries = np.ones(len(points), np.float32), (bins.labels - 1, points.gene)
        blocks.append(sparse.csr_matrix(entries, (bins.n_cells, len(work.transcripts.genes))))
        if (n_seen := n_seen + len(points)) >= _CHANCE_TRANSCRIPTS:
            break
    counts = sparse.csr_matrix(sparse.vstack(blocks))
    return purity.chance_purity(counts, type_cells(counts, reference.genes, reference.means)[0], reference)


def _map_purity(
    work: Workspace,
    cells: Segmentation,
    reference: Reference,
    method: PurityMap,
    compute: Compute,
    monitor: Monitor,
) -> Map:
    annotation = _type_cells(work, cells, reference, monitor)

    def build(folder: Path, scratch: Path) -> dict[str, Any]:
        types = annotation.table["cell_type"].cat.codes.to_numpy()
        model = Typing(types, purity.misplaced_genes(reference, len(work.transcripts.genes)))
        plan: Plan[Mapper] = Plan(work.section, method, {"cells": cells}, model, annotation.id)
        return write_map(plan, folder, scratch, compute=compute, monitor=monitor)

    origin = Origin(
        method=method.name,
        parameters=method.model_dump(),
        parents={"cells": cells.id, "types": annotation.id},
    )
    return _derive(work, Map, f"{cells.name[:80]}-purity", origin, build, monitor)


def purity_map_of(work: Workspace, cells: Segmentation) -> Map | None:
    """A segmentation's purity map, if it has been scored."""
    maps = work.results(Map).values()
    return next((m for m in maps if m.provenance.origin.parents.get("cells") == cells.id), None)


def score_segmentations(
    work: Workspace,
    reference: str | Path | None = None,
    label_key: str | None = None,
    *,
    purity_map: PurityMap | None = None,
    compute: Compute | None = None,
    monitor: Monitor | None = None,
) -> "pd.DataFrame":
    """Score every segmentation, and return a row for each, by name.

    With a reference, which the workspace remembers, each segmentation NAME also gets the annotation
    NAME-types and the map NAME-purity. `nmp` and `nmp_scaled` are NaN where they cannot be evaluated:
    without a reference, or with under two types of ten cells.
    """
    compute, monitor = compute or Compute(), monitor or Monitor()
    loaded = load_reference(work, reference, label_key)
    segmentations = work.segmentations
    if not segmentations:
        raise SitulabError("The workspace has no segmentation to score. Segment it first.")
    nmp = np.full(len(segmentations), np.nan)
    if loaded:
        work.amend(lambda _: {"reference": loaded[0]})
        for row, cells in enumerate(segmentations.values()):
            found = _type_cells(work, cells, loaded[1], monitor).provenance.details["nmp"]
            nmp[row] = np.nan if found is None else found
            _map_purity(work, cells, loaded[1], purity_map or PurityMap(), compute, monitor)

    def build(folder: Path, _: Path) -> dict[str, Any]:
        chance = _chance_level(work, loaded[1], monitor) if loaded else float("nan")
        rows = []
        for cells, raw in zip(segmentations.values(), nmp, strict=True):
            sizes = cells.table["n_transcripts"].to_numpy()
            rows.append(
                {
                    "name": cells.name,
                    "n_cells": cells.n_cells,
                    "assigned_fraction": cells.assigned_fraction,
                    "nmp": raw,
                    "nmp_scaled": purity.scale_purity(raw, chance),
                    "nmp_chance": chance,
                    "median_transcripts": float(np.median(sizes)) if len(sizes) else float("nan"),
                    "n_small_cells": int((sizes < LEAST_TRANSCRIPTS).sum()),
                }
            )
        write_table(folder / "table.arrow", pa.Table.from_pylist(rows))
        return {}

    parents = {name: cells.id for name, cells in segmentations.items()}
    origin = Origin(method="score", parameters={"reference": loaded[1].digest if loaded else None}, parents=parents)
    return _derive(work, Table, SCORES, origin, build, monitor).table.set_index("name")


def latest_scores(work: Workspace) -> "pd.DataFrame":
    """A row for every segmentation, with the purity from the last scoring if that included it. Nothing is computed."""
    import pandas as pd

    rows = {name: [cells.n_cells, cells.assigned_fraction] for name, cells in work.segmentations.items()}
    scores = pd.DataFrame.from_dict(rows, orient="index", columns=["n_cells", "assigned_fraction"])
    tables = [table for table in work.results(Table).values() if table.provenance.origin.method == "score"]
    stored = tables[-1].table.set_index("name") if tables else pd.DataFrame()
    return scores.join(stored.reindex(index=scores.index, columns=["nmp", "nmp_scaled"]).astype(float))


def format_scores(scores: "pd.DataFrame") -> list[list[str]]:
    """A header, and a row of text for each segmentation. A dash stands for what cannot be evaluated."""
    columns = {
        "Cells": ("n_cells", ",.0f"),
        "Assigned": ("assigned_fraction", ".0%"),
        "Purity": ("nmp_scaled", ".2f"),
    }
    rows = [
        [
            str(name),
            *("–" if math.isnan(row[key]) else format(row[key], style) for key, style in columns.values()),
        ]
        for name, row in scores.iterrows()
    ]
    return [["Name", *columns], *rows]
