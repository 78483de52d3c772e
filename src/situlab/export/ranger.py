"""The files of `xeniumranger import-segmentation`.

Ranger refuses the whole import unless both files name the same cells, and each cell has a transcript of qv 20 or
more and one Polygon, whose ring is closed and has an area. So both files are written from one checked list of cells.
"""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely

from situlab.export.assignments import cell_names, write_plain_csv, write_polygons
from situlab.export.folders import write_record
from situlab.export.polygons import cell_polygons, largest_pieces
from situlab.export.transcripts import transcript_tables
from situlab.model.errors import SitulabError
from situlab.model.monitor import Monitor
from situlab.store.segmentation import Segmentation

_TABLE, _POLYGONS, _SCRIPT = "segmentation.csv", "polygons.geojson", "import.sh"


def ranger_command(cells: Segmentation, *, bundle: Path, folder: Path) -> str:
    """The shell command that imports the files in `folder` into a copy of `bundle`."""
    run_id = re.sub(r"[^A-Za-z0-9_-]+", "_", f"situlab-{cells.name}")[:64]
    options = {
        "id": run_id,
        "xenium-bundle": bundle,
        "transcript-assignment": folder / _TABLE,
        "viz-polygons": folder / _POLYGONS,
        "units": "microns",
    }
    return shlex.join(["xeniumranger", "import-segmentation", *(f"--{key}={value}" for key, value in options.items())])


def _assignments(cells: Segmentation, kept: np.ndarray, monitor: Monitor) -> Iterator[pa.Table]:
    names = cell_names(cells)
    for table in transcript_tables(cells, monitor):
        labels = table["label"].to_numpy()
        labels = labels * kept[labels]
        z = table["z_um"] if cells.transcripts.has_z else np.zeros(len(table), np.float32)
        own = {"transcript_id": table["transcript_id"], "cell": names.take(labels), "is_noise": labels == 0}
        yield pa.table(own | {"x": table["x_um"], "y": table["y_um"], "z": z})


def write_ranger(cells: Segmentation, folder: Path, *, version: int, command: str, monitor: Monitor) -> list[str]:
    """Write the two files for Ranger 3 or 4, and the command. Return what the user should know."""
    # Only transcripts of qv 20 or more are usable, and so counted.
    filled = np.append(False, cells.table["n_transcripts"].to_numpy() > 0)
    kept, in_pieces = np.zeros_like(filled), np.zeros_like(filled)

    def checked() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for labels, shapes in cell_polygons(cells, monitor):
            labels, shapes = labels[filled[labels]], shapes[filled[labels]]
            kept[labels], in_pieces[labels] = True, shapely.get_num_geometries(shapes) > 1
            yield labels, largest_pieces(shapes)

    folder.mkdir()
    write_polygons(folder / _POLYGONS, cells, checked(), as_features=version >= 4)
    if not kept.any():
        raise SitulabError(
            f"No cell of {cells.name!r} has both a transcript and an outline, as Ranger demands. Export another result."
        )
    write_plain_csv(folder / _TABLE, _assignments(cells, kept, monitor))
    counts = {
        "Left out of both files, having no usable transcript": np.sum(~filled[1:]),
        "Left out of both files, having no outline with an area": np.sum(filled & ~kept),
        "Drawn as their largest piece, with all their transcripts": np.sum(in_pieces),
    }
    notes = [f"Cells for Xenium Ranger {version}: {kept.sum():,} of {cells.n_cells:,}."]
    notes += [f"{why}: {n:,}." for why, n in counts.items() if n]
    (folder / _SCRIPT).write_text(f"#!/bin/sh\n{command}\n", encoding="utf-8", newline="\n")
    write_record(folder, cells, notes)
    return notes
