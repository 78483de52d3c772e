"""The shapes of the vendor's cells or nuclei, whatever the platform."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from situlab.model.geometry import BLOCK_UM, Affine, Box, Grid, blocks_in
from situlab.model.outlines import Outlines
from situlab.model.source import ImageFiles, Source
from situlab.readers import cosmx, merscope, spatialdata, visium, xenium_cells
from situlab.readers.label_images import LabelFile
from situlab.readers.xenium_cells import Part
from situlab.store.planes import FilePlane

_OUTLINE_READERS = {
    spatialdata.FORMAT: spatialdata.read_shapes,
    visium.FORMAT: visium.read_squares,
}


class Raster(Protocol):
    def read(self, box: Box) -> tuple[np.ndarray, Grid]: ...


@dataclass(frozen=True)
class Shapes:
    """Outlines in µm or masks, or neither.

    An outline's label is 1 + an index into `ids`, and `cell_of` takes a mask's value to the same, or to 0. With masks
    and no `cell_of`, the values are the cells' ids. `places` has a point in each block that holds a shape. `planes` has
    the z of each ring, where a cell has one in each plane.
    """

    ids: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))
    outlines: Outlines | None = None
    planes: np.ndarray | None = None
    masks: Raster | None = None
    cell_of: np.ndarray | None = None
    places: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))


def _label_image(files: ImageFiles, column_ids: pa.Array) -> Shapes:
    """Labels whose values are the ids in the transcripts' column, if there is one."""
    masks = LabelFile(files.channels[0].path, FilePlane(files.channels[0]), files.grid)
    if not len(column_ids):
        return Shapes(masks=masks, places=blocks_in(files.grid.box) * float(BLOCK_UM))
    if not pc.all(pc.match_substring_regex(column_ids, r"^\d{1,8}$")).as_py():
        return Shapes()
    values = column_ids.cast(pa.int64()).to_numpy()
    cell_of = np.zeros(values.max() + 2, np.int64)
    cell_of[values] = np.arange(len(values)) + 1
    cell_of[0] = 0
    return Shapes(column_ids, masks=masks, cell_of=cell_of)


def read_shapes(source: Source, part: Part, column_ids: pa.Array) -> Shapes:
    """Masks are preferred to outlines, which are simplified. `column_ids` are the cells that the transcripts name."""
    files = source.vendor
    if "masks" in files and (masks := xenium_cells.read_masks(files["masks"], part, pixel_um=source.pixel_size_um)):
        return Shapes(masks.ids, masks=masks, cell_of=masks.cell_of, places=masks.centres)
    if part in source.labels and source.format == cosmx.FORMAT:
        mosaic, cell_of = cosmx.read_labels(source.labels[part], column_ids)
        return Shapes(column_ids, masks=mosaic, cell_of=cell_of)
    if part in source.labels:
        return _label_image(source.labels[part], column_ids)
    if part not in files:
        return Shapes()
    planes = None
    if source.format == merscope.FORMAT:
        outlines, ids, planes = merscope.read_boundaries(files[part], every_plane=not len(column_ids))
    elif source.format == cosmx.FORMAT and source.table:
        outlines, ids = cosmx.read_polygons(files[part], source.table.cell_prefix)
    else:
        outlines, ids = _OUTLINE_READERS.get(source.format, xenium_cells.read_boundaries)(files[part])
    outlines = outlines.moved(source.placements.get(part, Affine()).then(source.options.transform or Affine()))
    return Shapes(ids, outlines, planes, places=outlines.boxes()[:, :2] if len(outlines) else np.zeros((0, 2)))
