"""The figure that goes with each table of scores."""

from typing import TYPE_CHECKING

from situlab.export import downstream_plots, plots
from situlab.export.sketch_plots import plot_sketches
from situlab.pipeline.scoring import main_score

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def plot_table(table: "pd.DataFrame") -> "Figure | None":
    """The figure of any table that situlab makes, or None if it has none."""
    if "rank_sum" in table:
        return plot_sketches(table)
    if table.columns.name == "class":
        return plots.plot_signatures(table)
    if "exclusivity" in table:
        return plots.plot_tradeoff(table, main_score(table))
    drawers = {"area_um2": plots.plot_cells, "nuclear_fraction": plots.plot_genes, "per_mm2": plots.plot_sections}
    drawers |= {
        "n_called": downstream_plots.plot_statistics,
        "ssim": downstream_plots.plot_validation,
        "fmi": downstream_plots.plot_agreement,
    }
    return next((draw(table) for column, draw in drawers.items() if column in table), None)
