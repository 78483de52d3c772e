"""Writing a result in another program's format."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from situlab.export.cell_columns import pixel_values
from situlab.model.errors import SitulabError
from situlab.model.geometry import Grid
from situlab.model.monitor import Monitor
from situlab.numerics.label_raster import draw_labels, label_grid
from situlab.pipeline.cell_table import cell_table
from situlab.store.files import atomic
from situlab.store.maps import Map
from situlab.store.results import Annotation, Result
from situlab.store.segmentation import Segmentation
from situlab.store.workspace import Workspace

if TYPE_CHECKING:
    import anndata

    from situlab.export.labels import LabelImage


@dataclass(frozen=True)
class Format:
    """`endings` are the file endings that it takes, the usual one first."""

    title: str
    about: str
    endings: tuple[str, ...]


_IMAGE = "Cells on the pixels of the stain, as labels or a column's values; or a map on its own."
FORMATS: dict[str, Format] = {
    "h5ad": Format("Cells × genes (h5ad)", "Raw counts, positions and cell types, for scanpy and squidpy.", (".h5ad",)),
    "csv": Format(
        "Cell table (CSV)", "A row for each cell, with its position, clusters, sketches and scores.", (".csv",)
    ),
    "transcripts": Format(
        "Transcripts (Parquet or CSV)",
        "Every usable transcript, with its own id and its cell, class or value.",
        (".parquet", ".csv", ".csv.gz"),
    ),
    "tiff": Format("Image (OME-TIFF)", _IMAGE, (".ome.tif", ".tif", ".tiff")),
    "zarr": Format("Image (OME-Zarr)", _IMAGE, (".ome.zarr", ".zarr")),
    "geojson": Format(
        "Outlines (GeoJSON)",
        "A polygon for each cell or region, in the image's pixels, for QuPath.",
        (".geojson", ".json"),
    ),
}


def formats_for(result: Result) -> list[str]:
    """The formats that a result can be written in."""
    if isinstance(result, Map):
        return ["tiff", "zarr", "transcripts"] + ["geojson"] * bool(result.classes)
    if isinstance(result, Annotation):
        return ["csv", "h5ad", "tiff", "zarr"]
    if isinstance(result, Segmentation):
        return ["h5ad", "csv", "tiff", "zarr"] if result.given else list(FORMATS)
    return []


def cell_data(work: Workspace, cells: Segmentation, monitor: Monitor) -> "anndata.AnnData":
    """What the h5ad export holds."""
    from situlab.export.h5ad import as_anndata

    return as_anndata(cells, work.section, work.annotations(cells), monitor)


def label_image(work: Workspace, result: Segmentation | Map, column: str | None = None) -> "LabelImage":
    """A segmentation's labels on the pixels of the section's image, or a column's values; or a map, as far."""
    from situlab.export.labels import LabelImage

    grid = label_grid(work)
    if isinstance(result, Map):
        grid = Grid.covering(grid.box, result.grid.pixel_um).halvable(pad=False)

    def read(level: int, rows: slice, columns: slice) -> np.ndarray:
        shape = (rows.stop - rows.start, columns.stop - columns.start)
        row, column = (grid.row >> level) + rows.start, (grid.column >> level) + columns.start
        part = Grid(grid.pixel_um * 2**level, row, column, shape)
        return result.read(part) if isinstance(result, Map) else draw_labels(result, part)

    dtype = np.float32 if isinstance(result, Map) and not result.classes else np.uint32
    calibrated = all(cells.calibrated for cells in work.segmentations.values())
    image = LabelImage(result.name, grid, read, calibrated, result.classes, dtype)
    if column is None or isinstance(result, Map):
        return image
    if column not in (table := cell_table(work, result)):
        raise SitulabError(f"The cells of {result.name!r} have no column {column!r}. They have: {', '.join(table)}.")
    values, classes = pixel_values(table[column])
    return replace(
        image, name=column, read=lambda *where: values[read(*where)], classes=classes, dtype=values.dtype.type
    )


def check_target(path: Path, to: str, *, overwrite: bool, work: Workspace | None = None) -> None:
    """Refuse a path that has the wrong ending, or where writing would destroy something."""
    if not path.name.lower().endswith(FORMATS[to].endings):
        raise SitulabError(f"{path.name} is not a name for `{to}`. End it with {' or '.join(FORMATS[to].endings)}.")
    if work:
        reference = work.manifest.reference
        inputs = [*work.source.files().values(), *([reference.path] if reference else [])]
        if any(file.is_relative_to(path) for file in [*inputs, work.path]) or path.is_relative_to(
            work.path / "results"
        ):
            raise SitulabError(f"{path} is part of this section's input or workspace. Choose another name.")
    if path.is_dir() and not (to == "zarr" and any((path / name).exists() for name in (".zgroup", "zarr.json"))):
        raise SitulabError(f"{path} is a folder. Choose another name.")
    if path.exists() and not overwrite:
        raise SitulabError(f"{path} exists. Choose another name, or ask to overwrite it (--overwrite).")


def export_result(
    work: Workspace,
    name: str,
    path: str | Path,
    *,
    to: str,
    column: str | None = None,
    overwrite: bool = False,
    monitor: Monitor | None = None,
) -> Path:
    """Write the segmentation or map `name` to `path`.

    An image of cells holds the values of `column`, if one is named. An annotation, such as clusters or a sketch, is
    written as its cells are, with its first column as that one. The file appears whole or not at all.
    `docs/formats.md` describes each format.
    """
    monitor, path = monitor or Monitor(), Path(path).resolve()
    if to not in FORMATS:
        raise SitulabError(f"There is no format {to!r}. Choose one of: {', '.join(FORMATS)}.")
    result = work[name]
    possible = formats_for(result)
    if column and (isinstance(result, Map) or to not in ("tiff", "zarr")):
        raise SitulabError("Only an image of cells takes a column. Leave it out.")
    if isinstance(result, Annotation) and to in possible:
        column, parent = column or result.table.columns[0], result.provenance.origin.parents["cells"]
        result = next(cells for cells in work.segmentations.values() if cells.id == parent)
    if to not in possible or not isinstance(result, Segmentation | Map):
        mend = f"Choose one of: {', '.join(possible)}" if possible else "Name a segmentation, an annotation or a map"
        raise SitulabError(f"The {result.kind} {name!r} cannot be written as `{to}`. {mend}.")
    if to == "transcripts" and not len(work.transcripts):
        raise SitulabError("This section has no transcripts to write. Open it with its table.")
    check_target(path, to, overwrite=overwrite, work=work)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as draft:
        if to == "transcripts":
            from situlab.export.transcripts import write_transcripts

            write_transcripts(result, draft, monitor)
        elif to == "h5ad" and isinstance(result, Segmentation):
            from situlab.export.h5ad import save_h5ad

            save_h5ad(cell_data(work, result, monitor), draft)
        elif to == "csv" and isinstance(result, Segmentation):
            from situlab.export.tables import save_table

            columns = [annotation.columns for annotation in work.annotations(result)]
            table = result.own_columns().assign(**{name: part[name] for part in columns for name in part})
            save_table(table.set_index("label"), draft)
        elif to == "geojson":
            from situlab.export.geojson import write_geojson

            write_geojson(
                result,
                draft,
                pixel_um=work.source.image.pixel_um if work.source.image else None,
                monitor=monitor,
            )
        else:
            from situlab.export.labels import write_tiff, write_zarr

            (write_tiff if to == "tiff" else write_zarr)(label_image(work, result, column), draft, monitor)
    return path
