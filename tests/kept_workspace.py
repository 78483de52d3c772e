"""Make the workspace that every later release must open. Run it once for each new format version.

python tests/kept_workspace.py
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

import situlab
from situlab.store.results import Result

KEPT = Path(__file__).with_name("store") / "workspaces"


def content(work):
    """What a user can read from each result."""
    points, found = work.transcripts.read(work.section.bounds), {}
    for name, result in work.results(Result).items():
        facts = found[name] = {"kind": result.kind, "method": result.provenance.origin.method}
        if result.kind == "segmentation":
            facts["labels"] = int(result.labels(points) @ (points.id % 97).astype(int))
            facts["counts"] = result.counts().sum(axis=0).tolist()
            facts["vertices"] = len(result.outlines(work.section.bounds).xy)
        elif result.kind == "map":
            facts["values"] = round(float(np.nansum(result.at(points.x, points.y), dtype=float)), 2)
            facts["classes"] = result.classes
        elif result.kind == "regions":
            facts["area"] = result.shape.area
        else:
            facts["table"] = getattr(result, "columns", result.table).round(3).to_csv(lineterminator="\n")
    return found


def fill(work, reference):
    situlab.run_recipe(work, reference=reference, label_key="cell_type")
    situlab.run_cells(work, situlab.Balanced(fraction=0.3), "assign")
    situlab.run_map(work, situlab.Points2Regions(k=3), "bins")
    situlab.run_map(work, situlab.Coherence())
    work.rename_classes("assign-cluster", {"0": "Tumour"})
    situlab.add_regions(work, "parts", [np.array([[0, 0], [30, 0], [0, 30]]), np.array([[40, 9], [70, 9], [70, 50]])])
    # Format 2.
    work.colour_classes("assign-cluster", {"Tumour": "#ff0000"})
    situlab.run_cells(work, situlab.VariableGenes(), "assign")
    edits = situlab.Corrections(work, "assign")
    edits.delete(1)
    edits.keep("corrected")
    situlab.Corrections(work, "assign").delete(2)
    work.exclude("parts", ["parts 1"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        situlab.write_simulation(folder / "data", size_um=(80, 60))
        work = situlab.open_section(folder / "data", folder / "work")
        fill(work, folder / "data" / "reference.h5ad")
        (folder / "content.json").write_text(json.dumps(content(work)))
        for spare in ("data/truth", "work/locks"):
            shutil.rmtree(folder / spare)
        (folder / "work" / "locks").mkdir()
        (folder / "data" / "reference.h5ad").unlink()
        shutil.make_archive(
            str(KEPT / f"format-{work.manifest.format_version}"), "xztar", folder, owner="root", group="root"
        )
