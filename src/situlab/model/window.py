"""What a method is given for one box, and what it gives back."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from situlab.model.geometry import Affine, Box
from situlab.model.outlines import Outlines
from situlab.model.results import Origin
from situlab.model.section import Section, Transcripts

if TYPE_CHECKING:
    from scipy import sparse


@dataclass(frozen=True)
class Patch:
    """The cells of one window, numbered from 1.

    Attributes
    ----------
    labels
        The cell of each of the window's transcripts, or 0.
    keys
        For each cell, a positive number that is the same in every window that sees that cell, such as
        its nucleus's label. The merged cells are numbered in the order of their keys.
    outlines
        The cells' shapes.
    confidence
        For each transcript, the probability that its label is right, if the method gives one.
    columns
        Further values for each cell.
    """

    labels: np.ndarray
    keys: np.ndarray
    outlines: Outlines
    confidence: np.ndarray | None = None
    columns: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def empty(cls, n_transcripts: int) -> "Patch":
        return cls(np.zeros(n_transcripts, np.int32), np.zeros(0, np.int64), Outlines.empty())

    @classmethod
    def from_keys(cls, keys: np.ndarray, outlines: Outlines) -> "Patch":
        """Build a patch from transcripts and outlines that are labelled with keys, or 0."""
        known = np.union1d(np.unique(keys), np.append(outlines.label, 0)).astype(np.int64)
        labels = np.searchsorted(known, keys).astype(np.int32)
        return cls(labels, known[1:], outlines.relabel(np.searchsorted(known, outlines.label)))

    @property
    def n_cells(self) -> int:
        return len(self.keys)

    def sizes(self) -> np.ndarray:
        """The number of transcripts in each cell."""
        return np.bincount(self.labels, minlength=self.n_cells + 1)[1:]

    def counts(self, transcripts: Transcripts, n_genes: int) -> "sparse.csr_matrix":
        """The cells × genes matrix."""
        from scipy import sparse

        entries = np.ones(len(self.labels), np.float32), (self.labels, transcripts.gene)
        return sparse.csr_matrix(entries, shape=(self.n_cells + 1, n_genes))[1:]

    def measure(self, transcripts: Transcripts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each cell's area, x and y. A cell with no outline lies at the mean of its transcripts."""
        area, x, y = self.outlines.measure(self.n_cells)
        if (bare := area == 0).any():
            sizes = np.maximum(self.sizes(), 1)
            for centre, values in ((x, transcripts.x), (y, transcripts.y)):
                centre[bare] = (np.bincount(self.labels, values, self.n_cells + 1)[1:] / sizes)[bare]
        return area, x, y

    def keep(self, cells: np.ndarray) -> "Patch":
        """Keep the cells of a mask. The others' transcripts become unassigned."""
        number = np.append(0, np.cumsum(cells) * cells).astype(np.int32)
        outlines = self.outlines.relabel(number[self.outlines.label])
        columns = {name: values[cells] for name, values in self.columns.items()}
        return Patch(number[self.labels], self.keys[cells], outlines, self.confidence, columns)

    def moved(self, dx: float, dy: float) -> "Patch":
        return replace(self, outlines=self.outlines.moved(Affine(x0=dx, y0=dy)))

    def crop(self, box: Box, transcripts: Transcripts) -> "Patch":
        """The transcripts within `box`, and the cells that reach into it, with their whole outlines."""
        inside = box.contains(transcripts.x, transcripts.y)
        seen = np.zeros(self.n_cells + 1, bool)
        seen[self.labels[inside]] = True
        seen[self.outlines.label[box.meets(self.outlines.boxes())]] = True
        confidence = None if self.confidence is None else self.confidence[inside]
        return Patch(self.labels[inside], self.keys, self.outlines, confidence, self.columns).keep(seen[1:])


class Raster(NamedTuple):
    """Part of a map: float32 values with NaN for none, or uint16 classes with 0 for none.

    `support` says how far each pixel can be trusted, as float32.
    """

    values: np.ndarray
    support: np.ndarray | None = None


@dataclass(frozen=True)
class Window:
    """A box of a section with its margin.

    `core` is the part that the result is wanted for, and `box` adds the margin. `parents` holds the
    segmentations that the method builds on, by parameter name. Long loops call `check`, which raises
    if the user has cancelled.

    `given` is what a fit has from outside the section, such as a reference. `memo(key, compute)` returns
    `compute()`, a tuple of arrays, which fits and previews keep for the next call with this key and box.

    `origin` is the place in the section from which the window's boxes, transcripts and outlines are measured.
    `made_by` says how each of `parents` was made.
    """

    section: Section
    core: Box
    box: Box
    transcripts: Transcripts
    parents: dict[str, Patch]
    check: Callable[[], None]
    given: Any = None
    memo: Callable[[Hashable, Callable[[], Any]], Any] = lambda _key, compute: compute()
    origin: tuple[float, float] = (0.0, 0.0)
    made_by: dict[str, Origin] = field(default_factory=dict)

    @property
    def image_box(self) -> Box:
        """Where the image lies, or with no image the window's own box."""
        image = self.section.image
        return image.grid.box.moved(-self.origin[0], -self.origin[1]) if image else self.box

    def measured_from(self, x: float, y: float) -> "Window":
        """The same window, with its origin at another place."""
        points = self.transcripts
        return replace(
            self,
            core=self.core.moved(-x, -y),
            box=self.box.moved(-x, -y),
            transcripts=replace(points, x=points.x - np.float32(x), y=points.y - np.float32(y)),
            parents={name: patch.moved(-x, -y) for name, patch in self.parents.items()},
            origin=(x, y),
        )
