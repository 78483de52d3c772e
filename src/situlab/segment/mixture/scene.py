"""The mixture on one window: its transcripts, its cells, and the steps that improve them."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage, sparse

from situlab.model.geometry import Box, Grid
from situlab.model.section import Transcripts
from situlab.model.window import Patch
from situlab.numerics.buckets import sort_into_buckets
from situlab.numerics.depth import depth_from_mid_plane
from situlab.segment.mixture.candidates import describe_nuclei, pair_up
from situlab.segment.mixture.cells import compiled, update
from situlab.segment.mixture.founding import propose_founders, trial_density, weigh_founded
from situlab.segment.mixture.priors import mask_of_nuclei
from situlab.segment.mixture.state import CELL, Pairs, Points, Tissue, Tuning

# How far a cell may reach, in cell radii: from the edge of its nucleus, or from its founder.
NUCLEUS_REACH = 3.5
_FOUNDER_REACH = 2.2
_FOUNDED_CANDIDATES = 3
_HOPELESS = 1e-4


def _draws(ids: np.ndarray, seed: int) -> np.ndarray:
    """A random number for each transcript that is the same in every window."""
    mixed = ids + np.uint64(seed)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        mixed *= np.uint64(multiplier)
        mixed ^= mixed >> np.uint64(31)
    return (mixed >> np.uint64(40)).astype(np.float32) / 2**24


@compiled
def _largest_shares(pairs: Pairs, n_points: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    labels = np.zeros(n_points, np.int32)
    largest, total = np.zeros((2, n_points), np.float32)
    for cell, point, share in zip(pairs.cell, pairs.point, pairs.share):  # noqa: B905
        total[point] += share
        if share > largest[point]:
            labels[point], largest[point] = cell + 1, share
    return labels, largest, total


class Scene:
    """A window with at least one transcript. Its first cells are the nuclei, in their order."""

    def __init__(
        self,
        box: Box,
        transcripts: Transcripts,
        nuclei: Patch,
        *,
        has_z: bool,
        seed: int,
        tuning: Tuning,
        check: Callable[[], None],
    ) -> None:
        self.box, self.tuning, self.check = box, tuning, check
        self.order, buckets = sort_into_buckets(transcripts.x, transcripts.y, 4.0)
        x, y, z = (v[self.order] for v in (transcripts.x, transcripts.y, transcripts.z))
        self.depth_um = depth_from_mid_plane(x, y, z, box) if has_z else np.zeros_like(x)
        grid = Grid.covering(box.pad(2), 2.0)
        crowding = grid.sample(ndimage.gaussian_filter(grid.histogram(x, y), 3, truncate=2.5), x, y) / 4
        gene, draw = transcripts.gene[self.order], _draws(transcripts.id[self.order], seed)
        self.points = Points(x, y, self.depth_um, gene, nuclei.labels[self.order], crowding, draw, buckets)
        self.outside_evidence: Callable[[Pairs, np.ndarray], np.ndarray | float] = lambda pairs, cells: 0.0
        self.n_nuclei = nuclei.n_cells
        self.cells, self._reach = describe_nuclei(nuclei.outlines, *nuclei.measure(transcripts)[1:])

    def start(self, tissue: Tissue, *, prior_confidence: float, masks: np.ndarray | None = None) -> None:
        """Begin with each nucleus and a thin rim around it. `masks` labels the window's transcripts."""
        points = self.points = self.points._replace(depth=self.depth_um / np.float32(tissue.depth_um or 1))
        self.cells["halo"] = tissue.halo_um
        limit_um = NUCLEUS_REACH * tissue.scale_um
        pairs, nearest = pair_up(points, self.cells, self._reach, limit_um=limit_um, n_nearest=self.tuning.n_candidates)
        nucleus = points.nucleus[pairs.point]
        inside = nucleus == pairs.cell + 1
        pairs.share[:] = np.where(nucleus > 0, inside, 0.7 * nearest * (pairs.edge < tissue.halo_um))
        # The odds that a transcript in a nucleus is that cell's rise by 1 / (1 - confidence).
        trust = -np.log2(max(1 - prior_confidence, 1e-9))
        pairs.bonus[:] = trust * inside + self.outside_evidence(pairs, self.cells)
        if masks is not None:
            mask = masks[self.order]
            own = mask_of_nuclei(points.nucleus, mask, self.n_nuclei)[pairs.cell]
            agrees = (own > 0) & (own == mask[pairs.point])
            pairs.bonus[own > 0] += np.where(agrees, trust, -trust)[own > 0]
            pairs.share[agrees & (nucleus == 0)] = 0.7
        self.pairs = pairs

    def background(self, tissue: Tissue) -> np.ndarray:
        """The density, at each transcript, of those that no cell is to have."""
        return tissue.background[self.points.gene] + np.float32(self.tuning.stray_share) * self.points.crowding

    def settle(self, tissue: Tissue, n_rounds: int, *, free: bool = False) -> None:
        background = self.background(tissue)
        for _ in range(n_rounds):
            self.check()
            self.explained, self._evidence = update(self.cells, self.pairs, tissue, self.tuning, free, background)

    def found_cells(self, tissue: Tissue) -> None:
        """Try new cells where transcripts are poorly explained, and keep those that earn their place."""
        points, tuning = self.points, self.tuning
        founders, sizes, types = propose_founders(points, self.explained, tissue, tuning)
        born = np.zeros(len(founders), CELL)
        born["founder"], born["x"], born["y"] = founders, points.x[founders], points.y[founders]
        born["halo"] = tuning.founded_halo * tissue.scale_um
        new, _ = pair_up(points, born, None, limit_um=_FOUNDER_REACH * tissue.scale_um, n_nearest=_FOUNDED_CANDIDATES)
        density = trial_density(new.edge**2, new.depth, points.depth[founders][new.cell], tissue, tuning)
        density *= sizes[new.cell] * tissue.profiles.enrichment[new.gene, types[new.cell]]
        new.share[:] = density / (density + self.explained[new.point])
        new.bonus[:] = self.outside_evidence(new, born)
        new.cell[:] += len(self.cells)
        left = 1 - np.minimum(np.bincount(new.point, new.share, len(points.x)), 1).astype(np.float32)
        self.pairs.share[:] *= left[self.pairs.point]
        self.cells = np.concatenate([self.cells, born])
        self.pairs = Pairs(*map(np.concatenate, zip(self.pairs, new, strict=True)))
        self.settle(tissue, tuning.n_settle)

        stays = weigh_founded(self.cells, self.pairs, self._evidence, len(points.x), tissue, tuning)
        self._keep_pairs(stays[self.pairs.cell])
        self.pairs.cell[:] = (np.cumsum(stays) - 1)[self.pairs.cell]
        self.cells = self.cells[stays]
        self.settle(tissue, 3)

    def drop_hopeless_pairs(self) -> None:
        self._keep_pairs(self.pairs.share > _HOPELESS)

    def _keep_pairs(self, mask: np.ndarray) -> None:
        kept = np.flatnonzero(mask)
        self.pairs = Pairs(*(column.take(kept) for column in self.pairs))

    def counts(self, n_genes: int) -> sparse.csr_array:
        """Each cell's expected counts, from the transcripts that it has a real share in."""
        pairs = self.pairs
        kept = pairs.share > 0.3
        entries = pairs.share[kept].astype(float), (pairs.cell[kept], pairs.gene[kept])
        return sparse.csr_array(entries, shape=(len(self.cells), n_genes))

    def verdict(self, min_confidence: float) -> tuple[np.ndarray, np.ndarray]:
        """In the window's own order, each transcript's label, and the probability that this is right.

        For a transcript in no cell, that is the probability that it belongs to the background.
        """
        back = np.empty_like(self.order)
        back[self.order] = np.arange(len(back))
        labels, largest, total = (values[back] for values in _largest_shares(self.pairs, len(back)))
        assigned = largest >= min_confidence
        return labels * assigned, np.where(assigned, largest, 1 - total).clip(0, 1)
