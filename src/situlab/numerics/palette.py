"""The colours of genes, classes and maps of values."""

import colorsys

import numpy as np

from situlab.store.results import Result

# Bright on black, and the first few far apart for the colour-blind too.
_DISTINCT = [
    "#ffb000",
    "#00c8ff",
    "#ff4fa3",
    "#5ee65e",
    "#b08cff",
    "#ff5a36",
    "#f5f03d",
    "#2fe6c8",
    "#ffb3d9",
    "#5c85ff",
    "#c7e68a",
    "#d9a066",
]
_BAD_TO_GOOD = ["#d7191c", "#fdae61", "#ffffbf", "#74add1", "#313695"]


def palette(n_colours: int) -> np.ndarray:
    """(n, 3) RGB values from 0 to 1: a dozen chosen ones, and then hues a golden angle apart."""
    chosen = [[int(colour[i : i + 2], 16) / 255 for i in (1, 3, 5)] for colour in _DISTINCT]
    more = (colorsys.hsv_to_rgb(n * 0.618034 % 1, (0.9, 0.55, 0.72)[n % 3], 1) for n in range(n_colours - len(chosen)))
    return np.array([*chosen, *more], np.float32)[:n_colours]


def class_colours(result: Result) -> np.ndarray:
    """Each class's RGB, which stays when others are renamed or merged."""
    return palette(len(result.first_classes))[np.unique(result.class_numbers[1:], return_index=True)[1]]


def value_scale(good: str) -> list[str] | str:
    """Colours from low to high, red for bad and blue for good; or if the values are neither, a colour map's name."""
    return _BAD_TO_GOOD[:: 1 if good == "high" else -1] if good else "magma"


def support_opacity(support: np.ndarray, high: float) -> np.ndarray:
    """From 0 to 1, so that a map of values fades where it rests on little."""
    return np.nan_to_num(support / (0.8 * high or 1)).clip(0, 1)
