"""The chapters on the section itself: its quality, and its regions."""

import numpy as np
from skimage.segmentation import find_boundaries

from situlab.numerics.palette import class_colours, palette, value_scale
from situlab.numerics.region_raster import draw_regions
from situlab.pipeline import domain_regions
from situlab.pipeline.mapping import segmentation_named
from situlab.pipeline.regions import region_table
from situlab.pipeline.report.blocks import MOST_ROWS, Listing, Part, Picture, hex_colours, newest, number
from situlab.pipeline.report.scene import Scene, coarse_grid
from situlab.pipeline.summary import Summary
from situlab.pipeline.tables import section_figures
from situlab.store.results import Regions
from situlab.store.workspace import Workspace


def key_figures(work: Workspace) -> dict[str, str]:
    """The few numbers that head the page, by what they count."""
    found, figures = {}, section_figures(work)
    if len(work.transcripts):
        found |= {"usable transcripts": f"{figures['n_transcripts']:,}", "genes": f"{figures['n_genes']:,}"}
        if work.source.table and "qv" in work.source.table.columns:
            found["of gene calls reach qv 20"] = number(figures["above_qv20"], ".1%")
        if figures["control_rate"] > 0:
            found["of calls are controls"] = f"{100 * figures['control_rate']:.3g}%"
    if work.segmentations:
        cells = segmentation_named(work, None)
        found["cells" if cells.given else f"cells in “{cells.name}”"] = f"{cells.n_cells:,}"
        if cells.given:
            found["genes"] = f"{len(cells.genes):,}"
            found["counts in the median cell"] = f"{np.median(cells.table['n_transcripts']):,.0f}"
    if work.source.pixel_size_um:
        found["pixel size"] = f"{work.source.pixel_size_um:.4g} µm"
    return found


def _overviews(scene: Scene) -> list[Picture]:
    pictures, image = [], scene.work.section.image
    if image and scene.stain:
        (plot := scene.plot()).grey(*scene.stain)
        pictures.append(Picture.of(plot.figure, f"The whole section in the stain “{next(iter(image.channels))}”."))
    if scene.density:
        density, grid = scene.density
        limits = 0, float(np.quantile(density[density > 0], 0.995))
        (plot := scene.plot()).values(density, grid, value_scale(""), limits=limits, label="Transcripts per µm²")
        pictures.append(Picture.of(plot.figure, f"The usable transcripts, in squares of {grid.pixel_um:g} µm."))
    if not pictures and scene.work.segmentations:
        pictures.append(Picture.of(scene.backdrop().figure, "Where the cells lie."))
    return pictures


def quality_parts(scene: Scene) -> list[Part]:
    work, part = scene.work, Part()
    summary = Summary.of(work)
    # The page's reader is not the one who opened the data.
    part.points = [line.replace("given by you", "given by the analyst") for line in summary.lines()]
    part.points += [line for cells in work.segmentations.values() if cells.given for line in cells.report]
    if len(work.transcripts):
        rate = section_figures(work)["control_rate"]
        part.points.append(
            f"Control probes and codewords target no gene, so their share of all calls, {100 * rate:.3g}%, is a "
            "gauge of the noise."
            if rate > 0
            else "The table has no control probes, so the rate of false calls cannot be judged."
        )
    part.warnings = [summary.fault] if summary.fault else []
    if work.image_fault:
        part.warnings.append("The image has moved or changed since the analysis, so the pictures go without it.")
    part.pictures = _overviews(scene)
    return [part]


def _region_part(scene: Scene, regions: Regions) -> Part:
    work, table = scene.work, region_table(scene.work, regions.name)
    colours = class_colours(regions) if regions.classes else palette(1)
    plot, box = scene.backdrop(), work.section.bounds
    labels = draw_regions(regions, grid := coarse_grid(box, max(box.width, box.height, 1) / 900)[0])
    plot.classes(labels, grid, colours, opacity=0.35)
    plot.classes(labels * find_boundaries(labels, connectivity=2, mode="inner"), grid, colours)
    columns = {"Region": list(table.index)}
    if scene.calibrated:
        columns["Area (mm²)"] = [f"{area:,.3f}" if area >= 0.01 else f"{area:.2g}" for area in table["area_mm2"]]
    if work.segmentations and len(table) <= MOST_ROWS:
        cells = segmentation_named(work, None)
        places = regions.at(cells.table["x_um"].to_numpy(), cells.table["y_um"].to_numpy())
        columns[f"Cells of “{cells.name}”"] = [f"{n:,}" for n in np.bincount(places, minlength=len(table) + 1)[1:]]
    return Part(
        regions.name,
        pictures=[Picture.of(plot.figure, f"The regions “{regions.name}” on the tissue, in the table's colours.")],
        tables=[Listing(list(columns), list(zip(*columns.values(), strict=True)), (1, 2), hex_colours(colours))],
    )


def region_parts(scene: Scene) -> list[Part]:
    """The outlines of domains are left to the domains' own chapter."""
    stored = scene.work.results(Regions).items()
    shown, rest = newest({name: r for name, r in stored if r.provenance.origin.method != domain_regions.METHOD})
    return [_region_part(scene, regions) for regions in shown.values()] + rest
