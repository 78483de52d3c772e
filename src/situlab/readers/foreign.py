"""Segmentations that other programs made: label images, GeoJSON outlines, and tables of assignments."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from situlab.model.errors import MissingAnswer, SitulabError, reading
from situlab.model.geometry import Box, Grid
from situlab.model.outlines import Outlines
from situlab.model.section import Image
from situlab.numerics.shapes import polygon_outlines
from situlab.readers.images import describe_tiff, is_tiff, stated_origin
from situlab.readers.table import as_flags, as_numbers, as_words, plain_name
from situlab.readers.text import read_text, sniff_layout
from situlab.store.indexing import sort_ids
from situlab.store.planes import FilePlane

# By preference: proseg's, Baysor's, our own, and the vendor's.
_COLUMNS = {
    "cell": ["assignment", "cell", "label", "cellid"],
    "noise": ["background", "isnoise"],
    "id": ["transcriptid"],
    **{axis: [f"observed{axis}", f"{axis}location", f"{axis}um", axis] for axis in "xy"},
}
_NO_CELL = r"(?i)^(|-\d+|unassigned|na|nan|none|null|4294967295)$"
_IN_FOLDERS = ("points/transcripts/points.parquet", "molecules.parquet", "segmentation.csv")


@dataclass(frozen=True)
class LabelFile:
    """A label image on `grid`, read in place."""

    path: Path
    plane: FilePlane | None
    grid: Grid

    def read(self, box: Box) -> tuple[np.ndarray, Grid]:
        part = box.clip(self.grid.box)
        grid = Grid.covering(part, self.grid.pixel_um) if part.area else Grid(self.grid.pixel_um, 0, 0, (0, 0))
        top, left = grid.row - self.grid.row, grid.column - self.grid.column
        rows, columns = range(top, top + grid.shape[0]), range(left, left + grid.shape[1])
        if self.plane:
            values = self.plane.read(0, rows, columns)
        else:
            values = np.array(np.load(self.path, "r")[rows.start : rows.stop, columns.start : columns.stop])
        if values.size and not (
            np.array_equal(values, np.floor(values)) and values.min() >= 0 and values.max() < 2**32
        ):
            raise SitulabError(f"{self.path} is not a label image: its values must be whole numbers from 0 to 2³² − 1.")
        return values.astype(np.uint32), grid


def read_label_file(path: Path, *, pixel_um: float | None, image: Image | None) -> LabelFile:
    """Describe a TIFF or NPY of labels. One of the section image's own shape has that image's pixels."""
    plane, stated, origin = None, None, (0.0, 0.0)
    if is_tiff(path):
        facts = describe_tiff(path)
        plane, shape, stated, origin = (
            FilePlane(facts.channels[0]),
            facts.shape,
            facts.pixel_um,
            stated_origin(path),
        )
        flat = len(facts.channels) == len(facts.channels[0].pages) == 1
    else:
        with reading(path, "a NumPy array of labels"):
            shape = np.load(path, "r").shape
        flat = len(shape) == 2
    if not flat:
        raise SitulabError(f"{path} has several planes or channels. Save the labels as one 2D image.")
    pixel_um = pixel_um or stated or (image.pixel_um if image and image.grid.shape == shape else None)
    if not pixel_um:
        raise MissingAnswer(
            f"{path} does not state its pixel size, and has another shape than the image. "
            "Give it in µm (--file-pixel-um)."
        )
    return LabelFile(path, plane, Grid(pixel_um, round(origin[1] / pixel_um), round(origin[0] / pixel_um), shape))


def read_features(path: Path) -> tuple[np.ndarray, list[dict[str, Any]], str | None]:
    """A GeoJSON file's valid shapes, their properties, and "um" or "px" if it states its unit."""
    import shapely

    with reading(path, "GeoJSON"), pa.input_stream(path) as stream:
        content = json.loads(stream.read())
        head: Any = content if isinstance(content, dict) else {"features": content}
        items = head.get("features", head.get("geometries", [head]))
        texts = np.array([json.dumps(item.get("geometry", item)) for item in items], object)
        shapes = shapely.make_valid(
            shapely.from_geojson(texts, on_invalid="fix"), method="structure", keep_collapsed=False
        )
        properties = [dict(item.get("properties") or {}) for item in items]
    return shapes, properties, {"microns": "um", "pixels": "px"}.get(str(head.get("units")))


def read_geojson(path: Path) -> tuple[Outlines, str | None]:
    """The outlines, labelled from 1 in the file's order and in its own unit, and "um" or "px" if it says."""
    shapes, properties, unit = read_features(path)
    # QuPath saves the regions that hold the cells beside them.
    wanted = np.array([facts.get("objectType") != "annotation" for facts in properties], bool)
    shapes = shapes[wanted] if wanted.any() else shapes
    outlines = polygon_outlines(shapes, np.arange(len(shapes)) + 1)
    if not len(outlines):
        raise SitulabError(f"{path} holds no polygons. Export the cells' outlines as GeoJSON.")
    return outlines, unit


@dataclass(frozen=True)
class Assignments:
    """For each row of a table: `cell`, which is 1 + an index into `ids` or 0; and whichever of the rest it has."""

    ids: pa.Array
    cell: np.ndarray
    transcript_id: np.ndarray | None
    xy: tuple[np.ndarray, np.ndarray] | None


def find_assignments(path: Path) -> Path:
    """The table itself, or the one in a Baysor or proseg output folder."""
    if not path.is_dir() or path.suffix == ".parquet":
        return path
    if found := next((path / name for name in _IN_FOLDERS if (path / name).exists()), None):
        return found
    raise SitulabError(f"{path} is not Baysor's or proseg's output: it has none of {', '.join(_IN_FOLDERS)}.")


def _roles(names: list[str]) -> dict[str, str]:
    plain = {plain_name(name): name for name in reversed(names)}
    return {role: plain[found[0]] for role, known in _COLUMNS.items() if (found := [k for k in known if k in plain])}


def read_assignments(path: Path, *, um_per_unit: float) -> Assignments:
    with reading(path, "a table of assignments"):
        layout = None if path.suffix == ".parquet" else sniff_layout(path, lambda names: len(_roles(names)))
        names = layout.names if layout else pq.ParquetDataset(path).schema.names
        roles = _roles(names)
        if "cell" not in roles or not ("id" in roles or {"x", "y"} <= roles.keys()):
            raise SitulabError(
                f"{path} needs a column of cells (cell, label or assignment), and transcript_id or x and y. "
                f"Its columns are: {', '.join(names[:20])}."
            )
        if layout:
            kinds = {"x": pa.float64(), "y": pa.float64(), "id": pa.uint64()}
            types = {name: kinds.get(role, pa.dictionary(pa.int32(), pa.string())) for role, name in roles.items()}
            table = pa.Table.from_batches(read_text(path, layout, types), pa.schema(types))
        else:
            table = pq.read_table(path, columns=list(roles.values()))
        table = table.unify_dictionaries()
        columns = {role: table[name].combine_chunks() for role, name in roles.items()}
        cells = as_words(columns["cell"])
        ids = pc.unique(cells.dictionary)
        none = pc.match_substring_regex(ids, _NO_CELL)
        if plain_name(roles["cell"]) != "assignment":  # proseg alone counts its cells from 0.
            none = pc.or_(none, pc.equal(ids, "0"))
        ids = sort_ids(ids.filter(pc.invert(none)))
        cell = (pc.index_in(cells.dictionary, ids).fill_null(-1).to_numpy() + 1).astype(np.uint32)[
            cells.indices.to_numpy()
        ]
        if "noise" in columns:
            cell[as_flags(columns["noise"])] = 0
        has_ids = "id" in columns and columns["id"].null_count < len(table)
        transcript_id = columns["id"].cast(pa.uint64()).fill_null(2**64 - 1).to_numpy() if has_ids else None
        has_xy = {"x", "y"} <= columns.keys()
        scale = 1.0 if has_xy and plain_name(roles["x"]) == "xum" else um_per_unit
        xy = (as_numbers(columns["x"], scale), as_numbers(columns["y"], scale)) if has_xy else None
    return Assignments(ids, cell, transcript_id, xy)
