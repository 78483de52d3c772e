"""Assigning transcripts to cells from their position and gene."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from situlab.model.geometry import Grid
from situlab.model.method import NO_PARENT, Segmenter, parameter
from situlab.model.window import Patch, Window
from situlab.numerics.shapes import majority_outlines
from situlab.segment.mixture.learning import SCALE_RANGE_UM, learn_tissue
from situlab.segment.mixture.priors import membrane_bonus, membrane_ridges
from situlab.segment.mixture.scene import Scene
from situlab.segment.mixture.state import TUNING, Tissue
from situlab.segment.stain import StainRange, fit_range, read_stain

# The fit takes a twentieth of the section within these bounds, and more if that holds few nuclei.
_SAMPLE_TRANSCRIPTS = (150_000, 600_000)
_SAMPLE_NUCLEI = 600
_MOST_SAMPLED = 3_000_000
_MOST_WINDOWS = 200
_MEMBRANE_PIXEL_UM = 0.5
# Above every key that a parent can have.
_FIRST_FOUNDED_KEY = 2**60


class Fitted(NamedTuple):
    tissue: Tissue
    membrane: StainRange | None


class Assign(Segmenter):
    """Give each transcript to a cell, or to the background, from its position and its gene.

    As in Baysor, the section is a mixture of cells and background, with nuclei as a prior. Each cell has a
    shape, a depth and an expression profile, and borrows from cell types that are learned from the section
    itself. A cell with no nucleus is added where transcripts show one. Each transcript gets a confidence.
    """

    name: ClassVar[str] = "assign"
    title: ClassVar[str] = "Assign transcripts"
    fit_uses: ClassVar[tuple[str, ...]] = ("scale_um", "use_z", "membrane", "seed")

    nuclei: str | None = parameter(
        None,
        "Nuclei",
        "The segmentation that cells start from. By default the vendor's nuclei, or else detected ones. "
        f"With `{NO_PARENT}`, cells are found from transcripts alone.",
        role="segmentation",
    )
    prior_confidence: float = parameter(
        0.7,
        "Trust in nuclei",
        "How firmly a transcript over a nucleus belongs to that cell. At 1 it always does.",
        ge=0,
        le=1,
    )
    scale_um: float | None = parameter(
        None,
        "Cell radius",
        "The radius of a typical cell. By default it is estimated.",
        ge=SCALE_RANGE_UM[0],
        le=SCALE_RANGE_UM[1],
    )
    min_confidence: float = parameter(
        0.5,
        "Least confidence",
        "A transcript whose best cell is less likely than this stays unassigned. Raise it for purer cells.",
        ge=0,
        le=0.99,
    )
    add_cells: bool = parameter(
        True, "Add cells", "Add cells whose nucleus lies outside the section, where the transcripts show one."
    )
    min_transcripts: int | None = parameter(
        None,
        "Smallest added cell",
        "An added cell needs this many transcripts. By default a tenth of a typical cell's, and at least 5.",
        ge=1,
        le=10_000,
        advanced=True,
    )
    membrane: str = parameter(
        NO_PARENT,
        "Membrane stain",
        "A channel whose bright lines cells should not cross.",
        role="channel",
        advanced=True,
    )
    masks: str = parameter(
        NO_PARENT,
        "Cell masks",
        "Whole cells from another method, which are trusted as much as the nuclei.",
        role="segmentation",
        advanced=True,
    )
    use_z: bool = parameter(True, "Use z", "Use the transcripts' depth, if the data have it.", advanced=True)
    seed: int = parameter(
        0, "Seed", "Chooses the first cell types and the trial cells.", ge=0, le=2**31 - 1, advanced=True
    )

    def margin_um(self, model: Any) -> float:
        return 0 if model is None else max(6 * model.tissue.scale_um, 24)

    def _scene(self, window: Window) -> Scene:
        nuclei = window.parents.get("nuclei") or Patch.empty(len(window.transcripts))
        has_z = self.use_z and window.section.transcripts.has_z
        return Scene(
            window.box,
            window.transcripts,
            nuclei,
            has_z=has_z,
            seed=self.seed,
            tuning=TUNING,
            check=window.check,
        )

    def fit(self, windows: Iterable[Window]) -> Fitted:
        sample, n_transcripts, n_nuclei = [], 0, 0
        for window in windows:
            sample.append(window)
            n_transcripts += len(window.transcripts)
            n_nuclei += window.parents["nuclei"].n_cells if "nuclei" in window.parents else _SAMPLE_NUCLEI
            wanted = np.clip(window.section.transcripts.block_sizes.sum() // 20, *_SAMPLE_TRANSCRIPTS)
            enough = n_transcripts >= (wanted if n_nuclei >= _SAMPLE_NUCLEI else _MOST_SAMPLED)
            if enough or len(sample) == _MOST_WINDOWS:
                break
        membrane = None if self.membrane == NO_PARENT else fit_range(sample, self.membrane)
        n_genes = len(sample[0].section.transcripts.genes)
        scenes = [self._scene(window) for window in sample]
        return Fitted(learn_tissue(scenes, n_genes, scale_um=self.scale_um, seed=self.seed), membrane)

    def report(self, model: Fitted) -> list[str]:
        tissue = model.tissue
        background = float(tissue.background @ tissue.profiles.frequency)
        return [
            f"Typical whole cell: radius {tissue.scale_um:.1f} µm, {tissue.cell_size:.0f} transcripts.",
            f"Background: {background:.3f} per µm².",
        ]

    def apply(self, window: Window, model: Fitted) -> Patch:
        points, tissue, nuclei = window.transcripts, model.tissue, window.parents.get("nuclei")
        if not len(points):
            return replace(Patch.empty(0), confidence=np.zeros(0, np.float32))
        scene = self._scene(window)
        if model.membrane:
            grid = Grid.covering(window.box, _MEMBRANE_PIXEL_UM)
            ridges = membrane_ridges(
                model.membrane.scale(read_stain(window.section, self.membrane, grid)), grid.pixel_um
            )
            scene.outside_evidence = lambda pairs, cells: membrane_bonus(pairs, cells, ridges, grid)
        masks = window.parents["masks"].labels if "masks" in window.parents else None
        scene.start(tissue, prior_confidence=self.prior_confidence, masks=masks)
        scene.settle(tissue, TUNING.n_rigid)
        for _ in range((self.add_cells * TUNING.n_births) if nuclei else TUNING.n_births + 2):
            scene.found_cells(tissue)
        scene.drop_hopeless_pairs()
        scene.settle(tissue, TUNING.n_free, free=True)

        labels, confidence = scene.verdict(self.min_confidence)
        if nuclei and self.prior_confidence == 1:
            labels, confidence = np.where(
                nuclei.labels > 0, (nuclei.labels, np.ones_like(confidence)), (labels, confidence)
            )
            labels = labels.astype(np.int32)
        founders = scene.order[scene.cells["founder"][scene.n_nuclei :]]
        keys = np.append(nuclei.keys if nuclei else np.zeros(0, np.int64), _FIRST_FOUNDED_KEY + points.row[founders])
        has_nucleus = np.arange(len(keys)) < scene.n_nuclei
        patch = replace(Patch.empty(0), labels=labels, keys=keys, columns={"has_nucleus": has_nucleus})
        least = self.min_transcripts or max(5, tissue.cell_size / 10)
        patch = patch.keep(patch.sizes() >= np.where(has_nucleus, 1, least))
        confidence = np.where((labels > 0) & (patch.labels == 0), 1 - confidence, confidence)
        outlines = majority_outlines(points.x, points.y, patch.labels, box=window.box)
        return replace(patch, outlines=outlines, confidence=confidence)
