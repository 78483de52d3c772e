"""Keys and outlines for the cells of a window, from their territories and transcripts."""

import numpy as np

from situlab.model.draws import scramble
from situlab.model.geometry import Grid
from situlab.model.outlines import Outlines
from situlab.model.window import Window
from situlab.numerics.raster import fill_outlines
from situlab.numerics.smooth_outlines import smooth_outlines
from situlab.segment.territory.drawing import Territories

# Above every key that a parent can have.
_FIRST_MASK_KEY = 2**59
_FIRST_TRANSCRIPT_KEY = 2**60


def founded_keys(window: Window, founders: np.ndarray) -> np.ndarray:
    """The keys of cells that grew from some of a window's transcripts. They are even, and a territory's are odd."""
    return _FIRST_TRANSCRIPT_KEY + 2 * window.transcripts.row[founders]


def territory_keys(window: Window, territories: Territories) -> np.ndarray:
    """A key for each territory on which tiles agree: its mask's, its first nucleus's, or one of its transcripts'."""
    points = window.transcripts
    keys = np.zeros(len(territories.has_nucleus) + 1, np.int64)
    # Tiles that differ a little about a territory's edge most likely still share the transcript that draws lowest.
    under = territories.grid.sample(territories.labels, points.x, points.y)
    draw = scramble(points.id)
    lowest = np.full(len(keys), np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(lowest, under, draw)
    chosen = draw == lowest[under]
    keys[under[chosen]] = founded_keys(window, chosen) + 1
    for role, cell_of, first in (
        ("nuclei", territories.of_nucleus, 0),
        ("masks", territories.of_mask, _FIRST_MASK_KEY),
    ):
        if parent := window.parents.get(role):
            cells, first_of_cell = np.unique(cell_of[1:], return_index=True)
            keys[cells] = first + parent.keys[first_of_cell]
    return keys[1:]


def cell_outlines(
    window: Window, labels: np.ndarray, kept: np.ndarray, territories: Territories | None, scale_um: float
) -> Outlines:
    """The outlines of the cells that are kept, which is a mask from 0."""
    points = window.transcripts
    grid = territories.grid if territories else Grid.covering(window.box, min(scale_um / 5, 2))
    fine = Grid.covering(grid.box, grid.pixel_um / 2)
    drawn = np.zeros(grid.shape, np.int32)
    held = np.zeros(fine.shape, np.int32)
    if territories:
        drawn = territories.labels * kept[territories.labels]
    if territories and (nuclei := window.parents.get("nuclei")):
        cell_of = territories.of_nucleus * territories.whole * kept[territories.of_nucleus]
        held = cell_of[fill_outlines(nuclei.outlines, fine)]
    return smooth_outlines(points.x, points.y, labels * kept[labels], grid, territories=drawn, nuclei=held)
