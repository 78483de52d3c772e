"""The nucleus detector's small U-Net, run in numba.

Its weights, in `nuclei.npz`, come from `training/train_nuclei.py`, which uses simulated stains alone.
"""

from collections.abc import Callable
from functools import cache
from importlib.resources import files

import numba
import numpy as np

#: The image's sides must be multiples of this, and an output pixel depends on those within `REACH`.
STRIDE = 8
REACH = 46
_DEPTH = 4


@cache
def _weights() -> dict[str, np.ndarray]:
    with files("situlab.segment").joinpath("nuclei.npz").open("rb") as file, np.load(file) as arrays:
        return {name: arrays[name].astype(np.float32) for name in arrays.files}


@numba.njit(cache=True, nogil=True, fastmath=True)
def _convolve(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, floor: float) -> np.ndarray:
    """A 1 × 1 or 3 × 3 convolution of rows × channels × columns, which have a border of zeros and keep it."""
    height, n_in, width = x.shape
    out = np.zeros((height, len(bias), width), np.float32)
    total = np.empty(width - 2, np.float32)
    for row in range(1, height - 1):
        for o in range(len(bias)):
            total[:] = bias[o]
            for i in range(n_in):
                above, here, below, w = x[row - 1, i], x[row, i], x[row + 1, i], weight[o, i]
                if len(w) == 1:
                    w11 = w[0, 0]
                    for c in range(width - 2):
                        total[c] += w11 * here[c + 1]
                    continue
                w00, w01, w02, w10, w11, w12 = w[0, 0], w[0, 1], w[0, 2], w[1, 0], w[1, 1], w[1, 2]
                w20, w21, w22 = w[2, 0], w[2, 1], w[2, 2]
                for c in range(width - 2):
                    total[c] += (
                        (w00 * above[c] + w01 * above[c + 1] + w02 * above[c + 2])
                        + (w10 * here[c] + w11 * here[c + 1] + w12 * here[c + 2])
                        + (w20 * below[c] + w21 * below[c + 1] + w22 * below[c + 2])
                    )
            line = out[row, o]
            for c in range(width - 2):
                line[c + 1] = max(total[c], np.float32(floor))
    return out


def _corners(x: np.ndarray) -> list[np.ndarray]:
    """The four pixels of each 2 × 2 block, as views."""
    return [x[1 + i : -1 : 2, :, 1 + j : -1 : 2] for i, j in np.ndindex(2, 2)]


def _bordered(x: np.ndarray) -> np.ndarray:
    return np.pad(x, ((1, 1), (0, 0), (1, 1)))


def predict(image: np.ndarray, check: Callable[[], None]) -> np.ndarray:
    """For each pixel, the log odds of a nucleus and the direction (y, x) to its centre, as 3 × rows × columns."""
    weights = _weights()

    def layer(name: str, x: np.ndarray, floor: float = 0.0) -> np.ndarray:
        check()
        return _convolve(x, weights[f"{name}.weight"], weights[f"{name}.bias"], floor)

    x, skips = _bordered(np.ascontiguousarray(image, np.float32)[:, None]), []
    for level in range(_DEPTH):
        if level:
            a, b, c, d = _corners(x)
            x = _bordered(np.maximum(np.maximum(a, b), np.maximum(c, d)))
        x = layer(f"down{level}1", layer(f"down{level}0", x))
        skips.append(x)
    skips.pop()
    for level in reversed(range(_DEPTH - 1)):
        coarse, x = layer(f"narrow{level}", x)[1:-1, :, 1:-1], skips.pop()
        for corner in _corners(x):
            corner += coarse
        x = layer(f"up{level}", x)
    return layer("head", x, -1e9)[1:-1, :, 1:-1].transpose(1, 0, 2)
