"""The vendor's cells and nuclei, as the segmentations `vendor` and `vendor-nuclei`.

Transcripts take their cell from the table's own columns, which is what the vendor's matrix counts; without
those, from the masks or the outlines. Shapes come from the masks, else the outlines, else the transcripts.
A cell's nuclei share one label in `vendor-nuclei`, so that a cell with two nuclei stays one cell.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from situlab.engine.plan import Plan
from situlab.engine.schedule import Compute
from situlab.engine.segmenting import write_segmentation
from situlab.model.geometry import BLOCK_UM
from situlab.model.method import Segmenter
from situlab.model.monitor import Monitor
from situlab.model.outlines import Outlines
from situlab.model.results import Origin
from situlab.model.section import Section, Transcripts
from situlab.model.window import Patch, Window
from situlab.pipeline.given import MARGIN_UM, Given
from situlab.readers.xenium_cells import Part, read_boundaries, read_masks
from situlab.store.indexing import sort_ids
from situlab.store.segmentation import Segmentation
from situlab.store.workspace import Workspace

VENDOR_NUCLEI = "vendor-nuclei"
_NAMES: dict[Part, str] = {"cells": "vendor", "nuclei": VENDOR_NUCLEI}


class _Vendor(Segmenter):
    name: ClassVar[str] = "vendor"
    title: ClassVar[str] = "Reading the vendor's cells"

    def margin_um(self, model: Any) -> float:
        return MARGIN_UM

    def blocks(self, section: Section, model: Given) -> np.ndarray:
        return np.vstack([section.transcripts.blocks, model.blocks])

    def apply(self, window: Window, model: Given) -> Patch:
        return model.patch(window)


def _find(work: Workspace, part: Part) -> Given | None:
    files, census = work.source.vendor, work.transcripts.census
    masks = read_masks(files["masks"], part, pixel_um=work.source.pixel_size_um) if "masks" in files else None
    outlines, shape_ids = None, masks.ids if masks else pa.array([], pa.string())
    if not masks and part in files:
        outlines, shape_ids = read_boundaries(files[part])
    has_column = census.has_nuclei if part == "nuclei" else census.has_cells
    if not (has_column or outlines or (masks and len(masks.ids))):
        return None
    column_ids = work.transcripts.vendor_ids()
    ids = sort_ids(pc.unique(pa.concat_arrays([column_ids, shape_ids])))
    of_column, of_shape = (np.append(0, pc.index_in(some, ids).to_numpy() + 1) for some in (column_ids, shape_ids))

    def keys_of(points: Transcripts) -> np.ndarray:
        return of_column[points.vendor_cell * (points.nuclear if part == "nuclei" else 1)]

    places = masks.centres if masks else (outlines or Outlines.empty()).boxes()[:, :2]
    return Given(
        blocks=np.unique(places[np.isfinite(places).all(axis=1)] // BLOCK_UM, axis=0).astype(np.int64),
        keys_of=keys_of if has_column else None,
        masks=masks,
        key_of_value=of_shape[masks.cell_of] if masks else None,
        outlines=replace(outlines, label=of_shape[outlines.label]) if outlines else None,
        ids=ids,
        convex=part == "nuclei",
    )


def import_vendor(work: Workspace, *, compute: Compute, monitor: Monitor) -> None:
    """Make whichever of the two segmentations the input has and the workspace lacks."""
    for part, name in _NAMES.items():
        if name in work.manifest.names or not (found := _find(work, part)):
            continue
        plan: Plan[Segmenter] = Plan(work.section, _Vendor(), {}, found, name)

        def build(folder: Path, scratch: Path, plan: Plan[Segmenter] = plan) -> dict[str, Any]:
            return write_segmentation(plan, folder, scratch, compute=compute, monitor=monitor)

        origin = Origin(method=_Vendor.name, parameters={"part": part})
        work.produce(Segmentation, name, origin, build=build, monitor=monitor)
