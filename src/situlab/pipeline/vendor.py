"""The vendor's cells and nuclei, as the segmentations `vendor` and `vendor-nuclei`.

Transcripts take their cell from the table's own columns, which is what the vendor's matrix counts; without
those, from the masks or the outlines. Shapes come from the masks, else the outlines, else the transcripts.
A cell's nuclei share one label in `vendor-nuclei`, so that a cell with two nuclei stays one cell.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from situlab.engine.plan import Plan
from situlab.engine.schedule import Compute
from situlab.engine.segmenting import write_segmentation
from situlab.model.geometry import BLOCK_UM, Grid
from situlab.model.method import Segmenter
from situlab.model.monitor import Monitor
from situlab.model.outlines import Outlines
from situlab.model.results import Origin
from situlab.model.section import Section
from situlab.model.window import Patch, Window
from situlab.numerics.raster import fill_outlines, trace_outlines
from situlab.numerics.shapes import hull_outlines, majority_outlines
from situlab.readers.xenium_cells import Masks, Part, read_boundaries, read_masks
from situlab.store.indexing import sort_ids
from situlab.store.segmentation import Segmentation
from situlab.store.workspace import Workspace

VENDOR_NUCLEI = "vendor-nuclei"
_NAMES: dict[Part, str] = {"cells": "vendor", "nuclei": VENDOR_NUCLEI}
_LOOKUP_UM = 0.2


@dataclass(frozen=True)
class _Found:
    """What the input says of one part. A cell's key is 1 + its index in `ids`."""

    ids: pa.Array
    key_of_column: np.ndarray | None
    masks: Masks | None
    outlines: Outlines | None
    ring_boxes: np.ndarray


class _Vendor(Segmenter):
    name: ClassVar[str] = "vendor"
    title: ClassVar[str] = "Reading the vendor's cells"

    part: Part

    def margin_um(self, model: Any) -> float:
        return 32

    def blocks(self, section: Section, model: _Found) -> np.ndarray:
        places = model.masks.centres if model.masks else model.ring_boxes[:, :2]
        places = places[np.isfinite(places).all(axis=1)]
        return np.vstack([section.transcripts.blocks, places // BLOCK_UM, [[0, 0]]]).astype(np.int64)

    def apply(self, window: Window, model: _Found) -> Patch:
        points, outlines = window.transcripts, Outlines.empty()
        keys = np.zeros(len(points), np.int64)
        if model.masks:
            values, grid = model.masks.read(window.box)
            outlines = trace_outlines(values, grid)
            outlines = outlines.relabel(model.masks.cell_of.take(outlines.label, mode="clip"))
            keys = model.masks.cell_of.take(grid.sample(values, points.x, points.y), mode="clip")
        elif model.outlines:
            outlines = model.outlines.take(window.box.meets(model.ring_boxes))
            if model.key_of_column is None:
                grid = Grid.covering(window.box, _LOOKUP_UM)
                keys = grid.sample(fill_outlines(outlines, grid), points.x, points.y)
        if model.key_of_column is not None:
            keys = model.key_of_column[points.vendor_cell * (points.nuclear if self.part == "nuclei" else 1)]
        patch = Patch.from_keys(keys, outlines)

        bare = np.where(np.isin(patch.labels, patch.outlines.label), 0, patch.labels)
        if bare.any():
            if self.part == "nuclei":
                drawn = hull_outlines(points.x, points.y, bare)
            else:
                drawn = majority_outlines(points.x, points.y, bare, box=window.box)
            patch = replace(patch, outlines=Outlines.join([patch.outlines, drawn]))
        return replace(patch, columns={"cell_id": np.array(model.ids.take(patch.keys - 1).to_pylist(), str)})


def _find(work: Workspace, part: Part) -> _Found | None:
    files, census = work.source.vendor, work.transcripts.census
    masks = read_masks(files["masks"], part, pixel_um=work.source.pixel_size_um) if "masks" in files else None
    outlines, shape_ids = None, masks.ids if masks else pa.array([], pa.string())
    if not masks and part in files:
        outlines, shape_ids = read_boundaries(files[part])
    has_column = census.has_nuclei if part == "nuclei" else census.has_cells
    if not (has_column or masks or outlines):
        return None
    column_ids = work.transcripts.vendor_ids()
    ids = sort_ids(pc.unique(pa.concat_arrays([column_ids, shape_ids])))

    def keys_of(some: pa.Array) -> np.ndarray:
        return np.append(0, pc.index_in(some, ids).to_numpy() + 1)

    if masks:
        masks = replace(masks, cell_of=keys_of(shape_ids)[masks.cell_of])
    if outlines:
        outlines = replace(outlines, label=keys_of(shape_ids)[outlines.label])
    ring_boxes = outlines.boxes() if outlines else np.zeros((0, 4))
    return _Found(ids, keys_of(column_ids) if has_column else None, masks, outlines, ring_boxes)


def import_vendor(work: Workspace, *, compute: Compute, monitor: Monitor) -> None:
    """Make whichever of the two segmentations the input has and the workspace lacks."""
    for part, name in _NAMES.items():
        if name in work.manifest.names or not (found := _find(work, part)):
            continue
        plan: Plan[Segmenter] = Plan(work.section, _Vendor(part=part), {}, found, name)

        def build(folder: Path, scratch: Path, plan: Plan[Segmenter] = plan) -> dict[str, Any]:
            return write_segmentation(plan, folder, scratch, compute=compute, monitor=monitor)

        origin = Origin(method=_Vendor.name, parameters={"part": part})
        work.produce(Segmentation, name, origin, build=build, monitor=monitor)
