"""A stored map: a raster of values that can be read at any position."""

from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from situlab.model.geometry import Grid
from situlab.model.results import Kind
from situlab.store.results import Result

if TYPE_CHECKING:
    import zarr


class Map(Result):
    """Float32 values, with NaN where there is none."""

    kind: ClassVar[Kind] = "map"

    @property
    def grid(self) -> Grid:
        pixel_um, row, column, shape = self.provenance.details["grid"]
        return Grid(pixel_um, row, column, tuple(shape))

    @cached_property
    def _levels(self) -> "dict[str, zarr.Array]":
        import zarr

        return dict(zarr.open_group(self.folder / "map.ome.zarr", mode="r", zarr_format=2).arrays())

    def read(self, grid: Grid) -> np.ndarray:
        """The values on a grid whose pixels are those of one of the map's levels."""
        own = self.grid
        level = round(np.log2(grid.pixel_um / own.pixel_um))
        array = self._levels[str(level)]
        top, left = grid.row - (own.row >> level), grid.column - (own.column >> level)
        rows = slice(max(top, 0), max(top + grid.shape[0], 0))
        columns = slice(max(left, 0), max(left + grid.shape[1], 0))
        known = np.asarray(array[rows, columns])
        values = np.full(grid.shape, np.nan, np.float32)
        values[rows.start - top :, columns.start - left :][: known.shape[0], : known.shape[1]] = known
        return values

    def at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The values under some points."""
        values = np.full(len(x), np.nan, np.float32)
        side = 512
        squares = Grid(self.grid.pixel_um * side, 0, 0, (0, 0))
        rows, columns = squares.locate(x, y)
        keys = squares.keys(rows, columns)
        for first in np.unique(keys, return_index=True)[1]:
            here = keys == keys[first]
            grid = Grid(self.grid.pixel_um, int(rows[first]) * side, int(columns[first]) * side, (side, side))
            values[here] = grid.sample(self.read(grid), x[here], y[here], np.nan)
        return values
