"""The colours of genes, classes and maps of values."""

import colorsys

import numpy as np

from situlab.store.results import Result

# Bright on black. Each is the farthest in CIELAB from those before it, to whichever eye sees them most alike: a normal
# one, or one that lacks any one kind of cone (Machado et al. 2009).
_DISTINCT = (
    "#ffb000 #00c8ff #ff4fa3 #8833ff #ddeeaa #ee0033 #5566cc #77aa66 #aaff77 #ffbbdd #aa5566 #dd7700 "
    "#667733 #009999 #aabb55 #ff77dd #00ee33 #6666aa #aa55ff #9988ff #88cc99 #00ffff #99ffcc #ff3355"
)
_BAD_TO_GOOD = ["#d7191c", "#fdae61", "#ffffbf", "#74add1", "#313695"]


def _rgb(colour: str) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(colour[1:]), np.uint8) / 255


def palette(n_colours: int) -> np.ndarray:
    """(n, 3) RGB values from 0 to 1: two dozen chosen ones, and then hues a golden angle apart."""
    chosen = list(map(_rgb, _DISTINCT.split()))
    more = (colorsys.hsv_to_rgb(n * 0.618034 % 1, (0.9, 0.55, 0.72)[n % 3], 1) for n in range(n_colours - len(chosen)))
    return np.array([*chosen, *more], np.float32)[:n_colours]


def class_colours(result: Result) -> np.ndarray:
    """Each class's RGB: the user's choice, or one that stays when others are renamed or merged."""
    colours = palette(len(result.first_classes))
    for number, first in enumerate(result.first_classes):
        if first in result.colours:
            colours[number] = _rgb(result.colours[first])
    return colours[np.unique(result.class_numbers[1:], return_index=True)[1]]


def value_scale(good: str) -> list[str] | str:
    """Colours from low to high, red for bad and blue for good; or if the values are neither, a colour map's name."""
    return _BAD_TO_GOOD[:: 1 if good == "high" else -1] if good else "magma"


def support_opacity(support: np.ndarray, high: float) -> np.ndarray:
    """From 0 to 1, so that a map of values fades where it rests on little."""
    return np.nan_to_num(support / (0.8 * high or 1)).clip(0, 1)
