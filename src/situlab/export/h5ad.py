"""Cells as an h5ad file that scanpy and squidpy use as it is."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd

from situlab.model.monitor import Monitor
from situlab.model.section import Image, Section
from situlab.store.segmentation import Segmentation

_BACKDROP_SIDE = 2000


def _backdrop(image: Image) -> tuple[np.ndarray, float]:
    """A small RGB copy of the nuclear stain, and its pixel size."""
    level = ((max(image.grid.shape) - 1) // _BACKDROP_SIDE).bit_length()
    pixels = next(iter(image.channels.values())).read(level, *(range(-(-n // 2**level)) for n in image.grid.shape))
    grey = np.clip(np.nan_to_num(pixels / (np.nanquantile(pixels, 0.998) or 1)), 0, 1) * 255
    return np.repeat(grey.astype(np.uint8)[..., None], 3, axis=2), image.pixel_um * 2**level


def save_h5ad(data: anndata.AnnData, path: Path) -> None:
    # Text that was read with pandas's own string type is written back as it was.
    with anndata.settings.override(allow_write_nullable_strings=True):
        data.write_h5ad(path)


def add_gene_columns(data: anndata.AnnData, table: pd.DataFrame) -> None:
    """Put a table of genes into `var`. All but its first column get that one's name before theirs."""
    rows = table[~table.index.duplicated()].reindex(data.var_names)
    for name, column in rows.items():
        values = column.eq(True).to_numpy() if table[name].dtype == bool else column.to_numpy()
        data.var[name if name == table.columns[0] else f"{table.columns[0]}_{name}"] = values


def as_anndata(cells: Segmentation, section: Section, columns: Mapping[str, Any], monitor: Monitor) -> anndata.AnnData:
    """Raw counts, positions, further columns such as regions and clusters, and the stain as a backdrop."""
    data = cells.cells(monitor)
    for name, values in columns.items():
        column, key = pd.Series(values), name.replace("/", "_")  # HDF5 takes a slash for a folder.
        data.obs[key] = column.to_numpy() if column.dtype != "category" else column.array.remove_unused_categories()
    provenance = cells.provenance.model_dump(mode="json", exclude={"details"})
    unit = "µm" if cells.provenance.details.get("um_per_unit", 1) == 1 else "as given"
    data.uns["situlab"] = {"spatial_unit": unit, "segmentation": cells.name, "provenance": json.dumps(provenance)}
    if cells.given:
        return data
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
    return data
