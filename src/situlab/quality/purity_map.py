"""Where on the tissue the misplaced markers lie."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import ndimage

from situlab.model.geometry import Grid
from situlab.model.method import Mapper, parameter
from situlab.model.window import Window
from situlab.numerics.cell_types import UNTYPED

_LEAST_COUNTED = 15


class Typing(NamedTuple):
    """The type of each cell of a segmentation, and `quality.purity.misplaced_genes`."""

    types: np.ndarray
    misplaced: np.ndarray


class PurityMap(Mapper):
    """The local share of marker transcripts that lie in a cell type that can have them.

    A transcript is misplaced if the reference says that its cell's type lacks its gene. Only genes that some
    type lacks are counted, and only in typed cells. The map is 1 − misplaced / counted, both smoothed, and
    has no value where under 15 transcripts are counted. It locates errors; its mean is not the NMP.
    """

    name: ClassVar[str] = "purity"
    title: ClassVar[str] = "Mapping purity"
    pixel_um: ClassVar[float] = 4.0

    width_um: float = parameter(10.0, "Smoothing", "The standard deviation of the Gaussian.", ge=4, le=100)

    def margin_um(self, model: Any) -> float:
        return 3 * self.width_um + 2 * self.pixel_um

    def apply(self, window: Window, model: Typing, grid: Grid) -> np.ndarray:
        points, cells = window.transcripts, window.parents["cells"]
        types = np.append(UNTYPED, model.types[cells.keys - 1])[cells.labels]
        counted = (types != UNTYPED) & model.misplaced.sum(axis=0).astype(bool)[points.gene]
        sigma = self.width_um / self.pixel_um
        total, wrong = (
            ndimage.gaussian_filter(grid.histogram(points.x[rows], points.y[rows]), sigma, mode="constant", truncate=3)
            for rows in (counted, model.misplaced[types, points.gene])
        )
        enough = total * 2 * np.pi * sigma**2 >= _LEAST_COUNTED
        return 1 - wrong / np.where(enough, total, np.nan)
