"""The part of a section that methods and scores leave out."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from situlab.model.geometry import Box

if TYPE_CHECKING:
    import shapely

# Among the names of a set's excluded regions, this stands for all that lies in none of the set.
OUTSIDE = "everything else"


@dataclass(frozen=True, eq=False)
class Exclusion:
    """A shape in µm, and the names of the regions that it is made of."""

    shape: "shapely.Geometry"
    names: tuple[str, ...]

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.shape.normalize().wkb).hexdigest()[:16]

    def covers(self, box: Box) -> bool:
        import shapely

        return self.shape.covers(shapely.box(*box))

    def contains(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        import shapely

        if not (known := np.isfinite(x)).any():
            return known
        # A prepared shape may not be shared between threads, so each call cuts out a piece of its own.
        box = Box(x[known].min(), y[known].min(), x[known].max(), y[known].max()).pad(1)
        near = shapely.intersection(self.shape, shapely.box(*box))
        if near.is_empty or near.area >= box.area:
            return known & (not near.is_empty)
        shapely.prepare(near)
        return shapely.intersects_xy(near, x, y)
