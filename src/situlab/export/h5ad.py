"""Cells as an h5ad file that scanpy and squidpy use as it is."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from situlab.model.monitor import Monitor
from situlab.model.section import Image, Section
from situlab.store.results import Annotation
from situlab.store.segmentation import Segmentation

_BACKDROP_SIDE = 2000


def _backdrop(image: Image) -> tuple[np.ndarray, float]:
    """A small RGB copy of the nuclear stain, and its pixel size."""
    level = ((max(image.grid.shape) - 1) // _BACKDROP_SIDE).bit_length()
    pixels = next(iter(image.channels.values())).read(level, *(range(-(-n // 2**level)) for n in image.grid.shape))
    grey = np.clip(np.nan_to_num(pixels / (np.nanquantile(pixels, 0.998) or 1)), 0, 1) * 255
    return np.repeat(grey.astype(np.uint8)[..., None], 3, axis=2), image.pixel_um * 2**level


def write_h5ad(
    cells: Segmentation, path: Path, *, section: Section, annotations: list[Annotation], monitor: Monitor
) -> None:
    """Write raw counts, positions in µm, the annotations' columns, and the stain as a backdrop."""
    data = cells.cells(monitor)
    for annotation in annotations:
        for name, column in annotation.table.items():
            data.obs[name] = (
                column.to_numpy() if column.dtype != "category" else column.array.remove_unused_categories()
            )
    sample = section.name.replace("/", "_")
    data.obs["sample"] = pd.Categorical.from_codes(np.zeros(data.n_obs, int), pd.Index([sample], dtype=object))
    diameter_um = 2 * np.sqrt(np.median(data.obs["area_um2"]) / np.pi) if data.n_obs else 0
    library: dict = {
        "images": {},
        "scalefactors": {"spot_diameter_fullres": diameter_um, "tissue_hires_scalef": 1.0},
    }
    if section.image:
        library["images"]["hires"], pixel_um = _backdrop(section.image)
        library["scalefactors"]["tissue_hires_scalef"] = 1 / pixel_um
    data.uns["spatial"] = {sample: library}
    provenance = cells.provenance.model_dump(mode="json", exclude={"details"})
    data.uns["situlab"] = {
        "spatial_unit": "µm",
        "segmentation": cells.name,
        "provenance": json.dumps(provenance),
    }
    monitor.update("Writing cells")
    data.write_h5ad(path)
