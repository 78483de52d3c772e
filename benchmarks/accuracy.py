"""Every method's accuracy with its default settings, by the independent scorer.

python benchmarks/accuracy.py ../shared
"""

import importlib
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import situlab

SECTIONS = ("sim_tumour", "sim_sparse", "sim_outlines", "xenium_breast")
EXPANSIONS_UM = (1, 2, 3, 5, 10, 15)


def labels_of(work, method, table):
    cells = situlab.run_method(work, method, "trial", replace=True)
    points = work.transcripts.read(work.section.bounds)
    return pd.Series(cells.labels(points), points.id).loc[table.index].astype(int)


def calibration(work, table):
    """How often transcripts with a confidence near 0.8 are in the right cell, pairing cells as the scorer does."""
    path = situlab.export_result(work, "trial", work.path / "trial.parquet", to="transcripts", overwrite=True)
    rows = pd.read_parquet(path).set_index("transcript_id").join(table.truth).query("label > 0")
    paired, taken = {}, set()
    for label, truth in rows.query("truth > 0")[["label", "truth"]].value_counts().index:
        if label not in paired and truth not in taken:
            paired[label] = truth
            taken.add(truth)
    near = rows[rows.confidence.between(0.75, 0.85)]
    return (near.label.map(paired) == near.truth).mean()


def hidden_genes(score, table, folder):
    """The purity of a fifth of the genes that the methods saw under one common name."""
    genes = np.unique(table.gene)
    hidden = np.random.default_rng(0).choice(genes, len(genes) // 5, replace=False)
    masked = table.assign(feature_name=table.gene.where(~table.gene.isin(hidden), "hidden"))
    masked.filter(regex="_location|feature_name|cell_id|overlaps_nucleus").to_parquet(folder / "hidden.parquet")
    work = situlab.open_section(folder / "hidden.parquet", folder / "hidden")
    methods = {"assign": situlab.Assign()} | {f"expand {um}": situlab.Expand(distance_um=um) for um in EXPANSIONS_UM}
    for name, method in methods.items():
        labels = labels_of(work, method, table)
        purity = score.purity(labels, table.gene, only=hidden)
        print(f"  hidden genes, {name}: purity {purity:.3f} at {(labels > 0).mean():.2f}")


def main(shared):
    sys.path.insert(0, str(shared))
    score = importlib.import_module("score")
    methods = {
        "assign": situlab.Assign(),
        "assign, no nuclei": situlab.Assign(nuclei="none"),
        **{f"expand {um}": situlab.Expand(distance_um=um) for um in EXPANSIONS_UM},
        "optimal": situlab.OptimalExpand(),
        "clustermap": situlab.ClusterMap(),
        "nuclei": situlab.Nuclei(),
        "watershed": situlab.Watershed(),
    }
    for section in SECTIONS:
        print(section)
        table = score.load(shared / "data" / section)
        with tempfile.TemporaryDirectory() as folder:
            work = situlab.open_section(shared / "data" / section, Path(folder, "work"))
            for name, method in methods.items():
                print(f"  {name}: {score.score(table.assign(label=labels_of(work, method, table)))}", flush=True)
                if name == "assign" and "truth" in table:
                    print(f"  of those with confidence 0.8, right: {calibration(work, table):.3f}")
            hidden_genes(score, table, Path(folder))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
