"""For each format, the function that gathers from a workspace what its writer takes."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from situlab.export.cell_columns import Classes, pixel_values
from situlab.model.errors import SitulabError
from situlab.model.geometry import Grid
from situlab.model.monitor import Monitor
from situlab.numerics.label_raster import draw_labels, label_grid
from situlab.numerics.palette import class_colours, palette
from situlab.pipeline.cell_table import cell_table, column_kinds, gene_tables
from situlab.pipeline.xenium_ids import explorer_ids
from situlab.store.maps import Map
from situlab.store.segmentation import Segmentation
from situlab.store.workspace import Workspace

if TYPE_CHECKING:
    import anndata
    import pandas as pd

    from situlab.export.labels import LabelImage


@dataclass
class Report:
    """What the user should know of an export, and the shell command that takes it further, if there is one."""

    notes: list[str] = field(default_factory=list)
    command: str = ""


@dataclass(frozen=True)
class Job:
    """One export. It is written to `draft`, which becomes `path` once it is whole."""

    work: Workspace
    result: Segmentation | Map
    path: Path
    draft: Path
    monitor: Monitor
    column: str | None = None
    ranger_version: int | None = None
    id_map: Path | None = None
    report: Report = field(default_factory=Report)

    @property
    def cells(self) -> Segmentation:
        """The result, for the formats that take no map."""
        assert isinstance(self.result, Segmentation)
        return self.result


def cell_data(work: Workspace, cells: Segmentation, monitor: Monitor) -> "anndata.AnnData":
    """What the h5ad export holds."""
    from situlab.export.h5ad import add_gene_columns, as_anndata

    data = as_anndata(cells, work.section, work.annotations(cells), monitor)
    for kept in gene_tables(work, cells)[-1:]:
        add_gene_columns(data, kept.table)
    return data


def _column(work: Workspace, cells: Segmentation, name: str) -> "pd.Series":
    if name not in (table := cell_table(work, cells)):
        raise SitulabError(f"The cells of {cells.name!r} have no column {name!r}. They have: {', '.join(table)}.")
    return table[name]


def class_columns(work: Workspace, cells: Segmentation) -> list[str]:
    """The columns that put cells in classes: names before flags, and the newest first."""
    kinds = column_kinds(work, cells)
    return [name for wanted in "Ob" for name in reversed(kinds) if kinds[name] == wanted and name != "cell_id"]


def _classes(job: Job) -> Classes | None:
    """The classes of the job's column, or else of the first that has some, in the viewer's colours."""
    if not (name := job.column or next(iter(class_columns(job.work, job.cells)), None)):
        return None
    if (column := _column(job.work, job.cells, name)).dtype.kind == "f":
        known = ", ".join(class_columns(job.work, job.cells)) or "none yet, so cluster the cells first"
        raise SitulabError(f"The column {name!r} holds measurements. Name one with classes: {known}.")
    numbers, names = pixel_values(column if column.dtype.kind == "b" else column.astype("category"))
    owner = next((a for a in job.work.annotations(job.cells) if a.table.columns[0] == name and a.classes), None)
    job.report.notes.append(f"The classes are those of the column “{name}”.")
    return Classes(numbers, names, class_colours(owner) if owner else palette(len(names)))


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
    values, classes = pixel_values(_column(work, result, column))
    return replace(
        image, name=column, read=lambda *where: values[read(*where)], classes=classes, dtype=values.dtype.type
    )


def h5ad(job: Job) -> None:
    from situlab.export.h5ad import save_h5ad

    save_h5ad(cell_data(job.work, job.cells, job.monitor), job.draft)


def csv(job: Job) -> None:
    from situlab.export.tables import save_table

    columns = [annotation.columns for annotation in job.work.annotations(job.cells)]
    table = job.cells.own_columns().assign(**{name: part[name] for part in columns for name in part})
    save_table(table.set_index("label"), job.draft)


def transcripts(job: Job) -> None:
    from situlab.export.transcripts import write_transcripts

    write_transcripts(job.result, job.draft, job.monitor)


def tiff(job: Job) -> None:
    from situlab.export.labels import write_tiff

    write_tiff(label_image(job.work, job.result, job.column), job.draft, job.monitor)


def zarr(job: Job) -> None:
    from situlab.export.labels import write_zarr

    write_zarr(label_image(job.work, job.result, job.column), job.draft, job.monitor)


def geojson(job: Job) -> None:
    from situlab.export.geojson import write_cells, write_regions

    pixel_um = job.work.source.image.pixel_um if job.work.source.image else None
    if isinstance(job.result, Map):
        write_regions(job.result, job.draft, pixel_um=pixel_um, monitor=job.monitor)
    else:
        table = cell_table(job.work, job.cells)
        write_cells(job.cells, job.draft, table=table, classes=_classes(job), pixel_um=pixel_um, monitor=job.monitor)
    if not pixel_um:
        job.report.notes.append("The section has no image, so the outlines are in µm. QuPath takes them as pixels.")


def spatialdata(job: Job) -> None:
    from situlab.export.spatial_data import require_spatialdata, write_spatialdata

    require_spatialdata()
    work, cells = job.work, job.cells
    labels, table = None if cells.given else label_image(work, cells), partial(cell_data, work, cells, job.monitor)
    write_spatialdata(cells, job.draft, image=work.section.image, labels=labels, make_table=table, monitor=job.monitor)
    if work.image_fault:
        job.report.notes.append(f"The image is left out. {work.image_fault}")


def ranger(job: Job) -> None:
    from situlab.export.ranger import ranger_command, write_ranger

    command = job.report.command = ranger_command(job.cells, bundle=job.work.source.path, folder=job.path)
    version = job.ranger_version or 4
    job.report.notes += write_ranger(job.cells, job.draft, version=version, command=command, monitor=job.monitor)
    if fault := job.work.input_faults.get("transcripts"):
        job.report.notes.append(f"The command names the bundle's old place. {fault}")


def explorer_groups(job: Job) -> None:
    from situlab.export.explorer import write_groups

    ids, bundle = explorer_ids(job.work, job.cells, job.id_map)
    if not (classes := _classes(job)):
        raise SitulabError(f"The cells of {job.cells.name!r} are in no groups. Cluster or type them first.")
    n_written = write_groups(job.draft, classes, ids)
    job.report.notes.append(f"Cells with a group and an id: {n_written:,} of {job.cells.n_cells:,}.")
    job.report.notes.append(f"In Xenium Explorer, import them into {bundle}, and no other.")


def baysor(job: Job) -> None:
    from situlab.export.baysor import write_baysor

    job.report.notes += write_baysor(job.cells, job.draft, job.monitor)
