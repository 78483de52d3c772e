"""The default nucleus detector."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar

import numba
import numpy as np
from scipy import ndimage

from situlab.model.geometry import Grid
from situlab.model.method import Segmenter, parameter
from situlab.model.window import Patch, Window
from situlab.numerics.raster import nearest_labels
from situlab.segment.network import REACH, STRIDE, predict
from situlab.segment.stain import StainRange, channel_parameter, fit_range, patch_from_raster, read_stain

# The network was trained on nuclei of about this many pixels across, give or take a factor of two.
_DIAMETER_PX = 14
_STEPS = 40
_LEAST_GATHERED = 3
_BLANK = 0.05


@numba.njit(cache=True, nogil=True, fastmath=True)
def _follow(inside: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """The flat index of the pixel that each one inside a nucleus comes to by following the directions."""
    height, width = inside.shape
    rows, columns = np.nonzero(inside)
    ys, xs = rows.astype(np.float32), columns.astype(np.float32)
    for _ in range(_STEPS):
        for n in range(len(ys)):
            i, j = min(int(ys[n]), height - 2), min(int(xs[n]), width - 2)
            v, u = ys[n] - i, xs[n] - j
            a, b, c, d = (1 - v) * (1 - u), (1 - v) * u, v * (1 - u), v * u
            dy = a * down[i, j] + b * down[i, j + 1] + c * down[i + 1, j] + d * down[i + 1, j + 1]
            dx = a * across[i, j] + b * across[i, j + 1] + c * across[i + 1, j] + d * across[i + 1, j + 1]
            ys[n], xs[n] = min(max(ys[n] + dy, 0), height - 1), min(max(xs[n] + dx, 0), width - 1)
    return np.rint(ys).astype(np.int64) * width + np.rint(xs).astype(np.int64)


def _gather(inside: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Label the pixels that come to the same place."""
    ends = _follow(inside, np.ascontiguousarray(down), np.ascontiguousarray(across))
    gathered = np.bincount(ends, minlength=inside.size).reshape(inside.shape) >= _LEAST_GATHERED
    labels = np.zeros(inside.shape, np.uint32)
    labels[inside] = nearest_labels(ndimage.label(gathered, np.ones((3, 3)), output=np.uint32)[0], 2).ravel()[ends]
    return labels


def _doubled(values: np.ndarray) -> np.ndarray:
    """Linear interpolation onto pixels of half the size."""
    for _ in range(2):
        padded = np.pad(values, ((1, 1), (0, 0)), mode="edge")
        fine = np.empty((2 * len(values), values.shape[1]), np.float32)
        fine[::2], fine[1::2] = 0.75 * values + 0.25 * padded[:-2], 0.75 * values + 0.25 * padded[2:]
        values = fine.T
    return values


class Nuclei(Segmenter):
    """Find nuclei in the DAPI image, also where they touch or differ in brightness.

    A small neural network says for each pixel whether it lies in a nucleus and which way the centre is, and
    pixels that lead to the same centre form one nucleus. The network ships with situlab and runs on the CPU.
    Brightness is scaled once for the whole slide, so empty places stay empty.
    """

    name: ClassVar[str] = "nuclei"
    title: ClassVar[str] = "Detect nuclei"
    reads_image: ClassVar[bool] = True
    stable_keys: ClassVar[bool] = False
    fit_uses: ClassVar[tuple[str, ...]] = ("channel",)

    channel: str | None = channel_parameter()
    diameter_um: float = parameter(
        8.0,
        "Diameter",
        "The diameter of a typical nucleus. Raise it if nuclei are split, and lower it if they are merged.",
        ge=3,
        le=40,
    )
    threshold: float = parameter(
        0.25,
        "Threshold",
        "How sure a pixel must be. Lower it for larger and fainter nuclei.",
        ge=0.05,
        le=0.95,
    )
    min_area_um2: float = parameter(5.0, "Smallest area", "Smaller nuclei are dropped.", ge=0, le=500, advanced=True)

    def margin_um(self, model: Any) -> float:
        return 0 if model is None else (REACH / _DIAMETER_PX + 1.5) * self.diameter_um

    def fit(self, windows: Iterable[Window]) -> StainRange:
        return fit_range(windows, self.channel)

    def apply(self, window: Window, model: StainRange) -> Patch:
        pixel_um = self.diameter_um / _DIAMETER_PX
        # Every tile pools the same pixels together, and so gets the same answer.
        box = window.box.clip(window.section.bounds.pad(8 * pixel_um))
        grid = Grid.covering(Grid.covering(box, STRIDE * pixel_um).box, pixel_um)
        stain = model.scale(read_stain(window.section, self.channel, grid)) if box.area else np.zeros(0)
        if stain.max(initial=0) < _BLANK:
            return Patch.empty(len(window.transcripts))
        odds, down, across = predict(np.log(stain.clip(0) + 0.1) + 1, window.check)
        least_odds = math.log(self.threshold / (1 - self.threshold))
        labels = nearest_labels(_gather(odds > least_odds, down, across), 1.5)
        raster = labels.repeat(2, axis=0).repeat(2, axis=1) * (_doubled(odds) > least_odds)
        return patch_from_raster(
            window, raster, Grid.covering(grid.box, pixel_um / 2), least_area_um2=self.min_area_um2
        )
