"""Cell outlines as flat arrays."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from situlab.model.geometry import Affine


@dataclass(frozen=True)
class Outlines:
    """Simple rings, each with the label of its cell. A cell may have none or several.

    Ring `i` has the vertices `xy[offsets[i]:offsets[i + 1]]`, in µm, and at least three of them.
    Where rings overlap, the smaller one shows.
    """

    label: np.ndarray
    offsets: np.ndarray
    xy: np.ndarray

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros(0, np.int64), np.zeros(1, np.int64), np.zeros((0, 2), np.float32))

    @classmethod
    def from_sizes(cls, label: np.ndarray, sizes: np.ndarray, xy: np.ndarray) -> Self:
        offsets = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
        return cls(label.astype(np.int64), offsets, np.ascontiguousarray(xy, np.float32))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        parts = [cls.empty(), *parts]
        return cls.from_sizes(*(np.concatenate([getattr(p, n) for p in parts]) for n in ("label", "sizes", "xy")))

    def __len__(self) -> int:
        return len(self.label)

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    def take(self, rings: np.ndarray) -> Self:
        """The rings chosen by index or by mask."""
        starts, sizes = self.offsets[:-1][rings], self.sizes[rings]
        vertices = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
        return self.from_sizes(self.label[rings], sizes, self.xy[vertices])

    def relabel(self, label: np.ndarray) -> Self:
        """Give each ring a new label, and drop those that get 0."""
        return type(self)(label, self.offsets, self.xy).take(label > 0)

    def moved(self, transform: Affine) -> Self:
        return type(self)(self.label, self.offsets, np.column_stack(transform.apply(*self.xy.T)))

    def boxes(self) -> np.ndarray:
        """The (n, 4) bounding boxes."""
        starts = self.offsets[:-1]
        return np.hstack([np.minimum.reduceat(self.xy, starts), np.maximum.reduceat(self.xy, starts)])

    def ring_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each ring's area, and its centroid times that area as (n, 2)."""
        starts = self.offsets[:-1]
        first = self.xy[starts].astype(np.float64)
        here = self.xy - np.repeat(first, self.sizes, axis=0)
        # Each ring starts at (0, 0), so the next ring's first vertex closes this one.
        after = np.roll(here, -1, axis=0)
        cross = here[:, 0] * after[:, 1] - after[:, 0] * here[:, 1]
        area = np.add.reduceat(cross, starts) / 2
        moment = np.add.reduceat((here + after) * cross[:, None], starts) / 6
        return np.abs(area), moment * np.sign(area)[:, None] + first * np.abs(area)[:, None]

    def measure(self, n_cells: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Area, x and y of the labels 1 to `n_cells`. A cell with no outline has area 0 and lies at NaN."""
        ring_area, moment = self.ring_moments()
        area, x, y = (np.bincount(self.label, w, n_cells + 1)[1:].astype(float) for w in (ring_area, *moment.T))
        divisor = np.where(area > 0, area, np.nan)
        return area, x / divisor, y / divisor
