"""Whether the reference-free score ranks segmentations as NMP and the truth do, and what a sweep costs.

python benchmarks/scores.py ../shared/data
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import situlab

THIRTY = [
    *situlab.vary(situlab.Expand(), distance_um=(1, 2, 3, 5, 10, 15)),
    *situlab.vary(situlab.Assign(), prior_confidence=(0.2, 0.4, 0.6, 0.8, 0.9, 0.99), min_confidence=(0.3, 0.5, 0.8)),
    *situlab.vary(situlab.Assign(), scale_um=(4.25, 6.375, 8.5)),
    *situlab.vary(situlab.Bins(), side_um=(4.25, 10, 20)),
]


def true_purity(labels, kinds):
    """The share of assigned transcripts that come from a cell of their own cell's commonest true type."""
    pairs = pd.DataFrame({"cell": labels, "kind": kinds})[labels > 0]
    return pairs.query("kind >= 0").value_counts().groupby("cell").max().sum() / len(pairs)


def main(data):
    for section in ("xenium_breast", "sim_tumour", "sim_sparse", "sim_outlines"):
        with tempfile.TemporaryDirectory() as folder:
            work = situlab.open_section(data / section, folder)
            for method in [
                *situlab.paper_grid()[:5],
                situlab.Assign(),
                situlab.ClusterMap(),
                *situlab.paper_grid()[-2:],
            ]:
                situlab.run_method(work, method, work.free_name(method.name))
            scores = situlab.score_segmentations(work, data / "reference" / "breast_panel_genes.h5ad", "celltype_major")
            if (truth := data / section / "truth").exists():
                cell = pd.read_parquet(truth / "transcripts.parquet").set_index("transcript_id").cell
                types = pd.read_csv(truth / "cells.csv", index_col="cell").cell_type
                kinds = pd.factorize(cell.loc[work.transcripts.read(work.section.bounds).id].map(types))[0]
                scores["truth"] = [true_purity(work[name].labels(), np.asarray(kinds)) for name in scores.index]
            ranks = scores.filter(["exclusivity", "nmp_scaled", "truth"]).corr("spearman")
            print(f"{section}, {len(scores)} segmentations. Spearman correlations:\n{ranks.round(2)}")
            print(situlab.verdict(work), flush=True)
            if section == "xenium_breast":
                start = time.perf_counter()
                n_trials = sum(trial.method is not None for trial in situlab.sweep(work, THIRTY))
                print(f"A sweep of {n_trials} settings: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
