"""Accuracy on the shared sections, with default settings, by the independent scorer."""

import importlib.util

import numpy as np
import pandas as pd
import pytest
from helpers import f1, open_table, points_of

import situlab
from situlab.engine.tiles import Tiling


@pytest.fixture(scope="module")
def score(shared):
    spec = importlib.util.spec_from_file_location("score", shared.parent / "score.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def scored(score, folder, method, tmp_path):
    work = situlab.open_section(folder, tmp_path / "work")
    situlab.run_method(work, method)
    path = situlab.export_result(work, method.name, tmp_path / "labels.parquet", to="transcripts")
    return work, score.load(folder, path), pd.read_parquet(path).set_index("transcript_id")


@pytest.mark.parametrize(("section", "target"), [("sim_tumour", 0.8), ("sim_sparse", 0.85), ("sim_outlines", 0.87)])
def test_assignment_is_accurate_and_its_confidence_calibrated(score, shared, tmp_path, section, target):
    work, table, ours = scored(score, shared / section, situlab.Assign(), tmp_path)
    assert score.f1(table.label, table.truth) >= target
    assert work["assign"].n_cells <= 2 * work["vendor-nuclei"].n_cells
    pairs = table.query("label > 0 and truth > 0")[["label", "truth"]].value_counts().reset_index()
    paired = pairs.drop_duplicates("label").drop_duplicates("truth").set_index("label").truth
    near = table[(table.label > 0) & ours.confidence.reindex(table.index).between(0.75, 0.85)]
    assert (near.label.map(paired) == near.truth).mean() == pytest.approx(0.8, abs=0.06)


def test_assignment_is_pure_and_seamless_on_real_tissue(score, shared, tmp_path):
    work, table, _ = scored(score, shared / "xenium_breast", situlab.Assign(), tmp_path)
    found = score.score(table)
    assert found["purity"] >= 0.55
    assert found["assigned"] >= 0.8
    assert found["cells"] <= 2 * work["vendor-nuclei"].n_cells
    x, y = work["assign"].centres
    assert np.sum((x > 330) & (y > 190)) <= 115  # The stroma, where the vendor has 88 cells.
    moved = situlab.run_method(work, situlab.Assign(), "moved", compute=situlab.Compute(tiling=Tiling(2, 1)))
    assert f1(moved.labels(), work["assign"].labels()) >= 0.99


def test_genes_that_it_could_not_see_are_purer_than_with_expansion(score, shared, tmp_path):
    table = score.load(shared / "xenium_breast")
    hidden = np.unique(table.gene)[::5]
    work = open_table(tmp_path, table.assign(feature_name=table.gene.where(~table.gene.isin(hidden), "hidden")))
    genes = table.gene.loc[points_of(work).id]
    methods = [situlab.Assign(), *(situlab.Expand(distance_um=um) for um in (3, 5, 15))]
    ours, *theirs = (
        score.purity(situlab.run_method(work, m, replace=True).labels(), genes, only=hidden) for m in methods
    )
    assert ours > max(theirs)


@pytest.mark.parametrize(("section", "target"), [("xenium_breast", 0.8), ("sim_outlines", 0.75)])
def test_nuclei_agree_with_the_vendor_s(score, shared, tmp_path, section, target):
    table = scored(score, shared / section, situlab.Nuclei(), tmp_path)[1]
    assert score.f1(table.label, table.nucleus) >= target


def test_sparse_sequencing_data_from_imported_nuclei(shared, tmp_path):
    folder = shared / "iss_ca1"
    work = situlab.open_section(folder / "spots.csv", tmp_path / "work", units="px", pixel_size_um=0.33)
    nuclei = situlab.run_method(work, situlab.Import(file=folder / "nuclei.tif", file_pixel_um=0.33))
    cells = situlab.run_method(work, situlab.Assign(nuclei="import"))
    assert 1.3 * nuclei.assigned_fraction < cells.assigned_fraction < 0.9
    assert 0.7 * nuclei.n_cells < cells.n_cells < 1.3 * nuclei.n_cells


def test_with_no_nuclei_most_of_a_dense_tissue_is_still_in_cells(score, shared, tmp_path):
    table = scored(score, shared / "sim_tumour", situlab.Assign(nuclei="none"), tmp_path)[1]
    assert score.f1(table.label, table.truth) >= 0.65
