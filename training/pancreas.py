"""A crop of the Xenium pancreas, with the cells that the vendor's software drew from membrane and interior stains."""

from dataclasses import dataclass

import cv2
import numpy as np
import pandas as pd
import shapely
import tifffile
from augment import blur
from scipy import ndimage

from situlab.model.geometry import Grid
from situlab.numerics.raster import fill_outlines
from situlab.numerics.shapes import polygon_outlines
from situlab.segment.stain import range_of

CROPS = ("lobule", "islets", "ducts", "margin", "tumour", "scar")
PIXEL_UM = 2 * 0.2125
_FAINTEST_NUCLEUS = 0.22
_SMALLEST_NUCLEUS_PX = 35


@dataclass
class Crop:
    """Rasters of `PIXEL_UM`, and transcripts sorted by y, at pixel coordinates where centres are whole numbers."""

    stain: np.ndarray
    cells: np.ndarray
    nuclei: np.ndarray
    xy: np.ndarray
    gene: np.ndarray


def nuclei_of_cells(stain, cells):
    """The bright part of each cell that has one, under the cell's label. These are a rule's labels, not a person's."""
    smooth = blur(stain, 1.0)
    nuclei = np.zeros_like(cells)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
    for label, window in enumerate(ndimage.find_objects(cells), 1):
        if window is None:
            continue
        inside = cells[window] == label
        values = np.sort(smooth[window][inside])
        if len(values) < _SMALLEST_NUCLEUS_PX:
            continue
        peak = values[-_SMALLEST_NUCLEUS_PX]
        if peak < _FAINTEST_NUCLEUS:
            continue
        floor = min(values[len(values) // 20], 0.4 * peak)
        level = np.median(values[values > 0.45 * peak])
        bright = ndimage.binary_fill_holes(inside & (smooth[window] > floor + 0.48 * (level - floor)))
        bright = cv2.morphologyEx(bright.astype(np.uint8), cv2.MORPH_OPEN, disc, borderValue=0)
        pieces, _ = ndimage.label(bright)
        sizes = np.bincount(pieces.ravel())
        sizes[0] = 0
        kept = sizes >= max(_SMALLEST_NUCLEUS_PX, 0.4 * sizes.max())
        nuclei[window][kept[pieces]] = label
    return nuclei


def read_crop(folder):
    image = tifffile.imread(folder / "dapi.ome.tif").astype(np.float32)
    stain = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    stain = range_of([stain[::2, ::2]]).scale(stain)
    polygons = shapely.from_wkb(pd.read_parquet(folder / "truth/outlines.parquet")["wkb"])
    outlines = polygon_outlines(polygons, np.arange(1, len(polygons) + 1))
    cells = fill_outlines(outlines, Grid(PIXEL_UM, 0, 0, stain.shape)).astype(np.int32)
    nuclei = nuclei_of_cells(stain, cells)
    table = pd.read_parquet(folder / "transcripts.parquet").sort_values("y_location")
    xy = table[["x_location", "y_location"]].to_numpy(np.float32) / PIXEL_UM - 0.5
    gene = pd.factorize(table["feature_name"], sort=True)[0].astype(np.uint16)
    return Crop(stain, cells.astype(np.float32), nuclei.astype(np.float32), xy, gene)
