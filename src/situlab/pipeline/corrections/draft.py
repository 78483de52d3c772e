"""A segmentation with some cells replaced. Only those cells are held in memory."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from situlab.model.errors import SitulabError
from situlab.model.geometry import BLOCK_UM, Box, Grid, block_boxes
from situlab.model.outlines import Outlines
from situlab.model.section import Transcripts
from situlab.numerics.raster import fill_outlines
from situlab.store.segmentation import Segmentation

_FIRST_REACH_UM = BLOCK_UM / 4


def join_points(parts: list[Transcripts]) -> Transcripts:
    """Several sets of transcripts as one, in stored order."""
    joined = Transcripts(*(np.concatenate([getattr(p, field.name) for p in parts]) for field in fields(Transcripts)))
    return joined.take(np.argsort(joined.row))


@dataclass(frozen=True)
class Cell:
    """All of one cell. With neither transcripts nor an outline, it is gone.

    `source` is the parent's cell that it stems from, or 0.
    """

    points: Transcripts
    outlines: Outlines
    source: int

    def __bool__(self) -> bool:
        return bool(len(self.points) or len(self.outlines))

    def emptied(self) -> "Cell":
        return Cell(self.points.take(np.zeros(0, int)), Outlines.empty(), self.source)

    @cached_property
    def box(self) -> Box:
        """Around its outline, or around its transcripts if it has none."""
        xy = self.outlines.xy if len(self.outlines) else np.column_stack([self.points.x, self.points.y])
        return Box(*xy.min(0).tolist(), *xy.max(0).tolist()).pad(0.01)

    def measure(self) -> tuple[float, float, float]:
        """Its area, x and y. With no outline, it lies at the mean of its transcripts."""
        area, x, y = (float(v[0]) for v in self.outlines.relabel(np.ones(len(self.outlines), int)).measure(1))
        return (area, x, y) if area else (0.0, float(self.points.x.mean()), float(self.points.y.mean()))


class Draft:
    """The parent's cells keep their labels, and new cells take the next ones."""

    def __init__(self, parent: Segmentation) -> None:
        self.parent = parent
        self.changed: dict[int, Cell] = {}

    @property
    def next_label(self) -> int:
        return max([self.parent.n_cells, *self.changed]) + 1

    def has(self, label: int) -> bool:
        return bool(self.changed[label]) if label in self.changed else 0 < label <= self.parent.n_cells

    def cell(self, label: int) -> Cell:
        if not self.has(label):
            why = "An earlier edit removed it" if label in self.changed else f"Labels run 1 to {self.next_label - 1}"
            raise SitulabError(f"{self.parent.name!r} has no cell {label}. {why}. Name another cell.")
        return self.changed.get(label) or self._stored(label)

    def blank(self) -> Cell:
        return Cell(self.parent.transcripts.read(Box(0, 0, 0, 0)), Outlines.empty(), 0)

    def _stored(self, label: int) -> Cell:
        """Search outwards from a cell's centre, until its transcripts and its area are those of the table."""
        parent, index = self.parent, self.parent.transcripts
        facts = parent.table.slice(label - 1, 1).to_pylist()[0]
        centre = Box(facts["x_um"], facts["y_um"], facts["x_um"], facts["y_um"])
        parts, seen, rings, area = [self.blank().points], np.zeros(0, int), Outlines.empty(), 0.0
        for reach in _FIRST_REACH_UM * 2.0 ** np.arange(14):
            if sum(map(len, parts)) < facts["n_transcripts"]:
                near = index.blocks_near(centre.pad(reach))
                for block in np.setdiff1d(near, seen):
                    if (parent.label_batches(block[None])[0]["label"].to_numpy() == label).any():
                        points = index.read(Box(*block_boxes(index.blocks[[block]])[0]))
                        parts.append(points.take(parent.labels(points) == label))
                seen = near
            if area < 0.999 * facts["area_um2"]:
                rings = parent.outlines(centre.pad(reach))
                rings = rings.take(rings.label == label)
                area = rings.ring_moments()[0].sum()
        return Cell(join_points(parts), rings, label)

    def labels(self, points: Transcripts) -> np.ndarray:
        """The present label of each of some transcripts."""
        labels = self.parent.labels(points)
        if self.changed and len(points):
            labels[np.isin(labels, list(self.changed))] = 0
            rows, owners = self.owners()
            _, here, there = np.intersect1d(points.row, rows, assume_unique=True, return_indices=True)
            labels[here] = owners[there]
        return labels

    def owners(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the changed cells' transcripts, and the label of each."""
        rows = [cell.points.row for cell in self.changed.values()]
        labels = np.repeat(np.array(list(self.changed), np.uint32), [len(some) for some in rows] or 0)
        return np.concatenate([np.zeros(0, np.int64), *rows]), labels

    def raster(self, grid: Grid) -> np.ndarray:
        """The present label at the centre of each pixel."""
        stored = self.parent.outlines(grid.box)
        drawn = [cell.outlines for cell in self.changed.values() if cell and cell.box.clip(grid.box).area]
        return fill_outlines(Outlines.join([stored.take(~np.isin(stored.label, list(self.changed))), *drawn]), grid)
