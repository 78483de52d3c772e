"""Cells that another program has made, as the engine takes them: from labels, masks or outlines."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa

from situlab.model.geometry import Box, Grid
from situlab.model.outlines import Outlines
from situlab.model.section import Transcripts
from situlab.model.window import Patch, Window
from situlab.numerics.raster import fill_outlines, trace_outlines
from situlab.numerics.shapes import hull_outlines, majority_outlines

MARGIN_UM = 32
_LOOKUP_UM = 0.2


class Raster(Protocol):
    def read(self, box: Box) -> tuple[np.ndarray, Grid]: ...


@dataclass(frozen=True)
class Given:
    """Whatever is known of some cells.

    Transcripts take their cell from `keys_of` if there is one, and else from the shapes. Shapes come from
    `masks`, else `outlines`, else the transcripts.

    Attributes
    ----------
    blocks
        The blocks that hold shapes, which a run covers besides those with transcripts.
    key_of_value
        The key for each value of the masks, unless the values are the keys.
    ids
        The cells' own names. A key is 1 + an index into them.
    convex
        Whether shapes that are drawn from transcripts are hulls, as suits nuclei.
    """

    blocks: np.ndarray
    keys_of: Callable[[Transcripts], np.ndarray] | None = None
    masks: Raster | None = None
    key_of_value: np.ndarray | None = None
    outlines: Outlines | None = None
    ids: pa.Array | None = None
    convex: bool = False

    @cached_property
    def _ring_boxes(self) -> np.ndarray:
        return (self.outlines or Outlines.empty()).boxes()

    def _keys(self, values: np.ndarray) -> np.ndarray:
        return values if self.key_of_value is None else self.key_of_value.take(values, mode="clip")

    def patch(self, window: Window) -> Patch:
        points, outlines = window.transcripts, Outlines.empty()
        keys = self.keys_of(points) if self.keys_of else None
        if self.masks:
            values, grid = self.masks.read(window.box)
            outlines = trace_outlines(values, grid)
            outlines = outlines.relabel(self._keys(outlines.label))
            keys = self._keys(grid.sample(values, points.x, points.y)) if keys is None else keys
        elif self.outlines:
            outlines = self.outlines.take(window.box.meets(self._ring_boxes))
        if keys is None:
            grid = Grid.covering(window.box, _LOOKUP_UM)
            keys = grid.sample(fill_outlines(outlines, grid), points.x, points.y)
        patch = Patch.from_keys(keys, outlines)

        bare = np.where(np.isin(patch.labels, patch.outlines.label), 0, patch.labels)
        if bare.any():
            x, y = points.x, points.y
            drawn = hull_outlines(x, y, bare) if self.convex else majority_outlines(x, y, bare, box=window.box)
            patch = replace(patch, outlines=Outlines.join([patch.outlines, drawn]))
        names = patch.keys.astype(str) if self.ids is None else np.array(self.ids.take(patch.keys - 1).to_pylist(), str)
        return replace(patch, columns={"cell_id": names})
