import numpy as np
import pandas as pd
import pytest
from helpers import open_table, points_of, truth_of
from scipy import sparse

import situlab
from situlab.model.reference import Reference
from situlab.numerics.cell_types import UNTYPED, type_cells
from situlab.quality import purity

THERE = np.array([[10, 0, 4], [0, 8, 4], [0.02, 2, 2]])
HERE = np.array([[8, 1, 3], [1, 6, 3], [1, 3, 4]])
REFERENCE = Reference(["A", "B", "C"], np.arange(3), THERE, np.minimum(THERE, 1))


def test_the_worked_example():
    assert np.argwhere(purity.negative_pairs(REFERENCE)).tolist() == [[0, 1], [1, 0]]
    types = np.repeat([0, 1, 2], 10)
    assert purity.purity(sparse.csr_matrix(HERE[types].astype(float)), types, REFERENCE) == pytest.approx(0.9)
    assert purity.scale_purity(0.9, 2 / 3) == pytest.approx(0.7)


def test_with_under_two_types_of_ten_cells_there_is_no_score():
    types = np.repeat([0, 1, 2], [10, 9, 9])
    assert np.isnan(purity.purity(sparse.csr_matrix(HERE[types].astype(float)), types, REFERENCE))


def test_chance_is_about_one_less_one_over_the_number_of_types():
    types = np.repeat([0, 1, 2], 300)
    assert purity.chance_purity(sparse.csr_matrix(HERE[types].astype(float)), types, REFERENCE) == pytest.approx(
        2 / 3, abs=0.01
    )


def test_a_cell_s_purity_counts_only_genes_that_some_type_lacks():
    found = purity.cell_purity(
        sparse.csr_matrix(HERE.astype(float)), np.array([0, 1, UNTYPED]), purity.misplaced_genes(REFERENCE, 3)
    )
    assert found[0] == pytest.approx([8 / 9, 6 / 7, np.nan], nan_ok=True)
    assert found[1].tolist() == [1, 1, 0]


def test_typing_is_pearson_correlation_of_log_shares():
    rng = np.random.default_rng(0)
    counts, means = rng.poisson(1.2, (40, 14)).astype(np.float32), rng.random((4, 10))
    types, correlation = type_cells(sparse.csr_matrix(counts), np.arange(2, 12), means)
    expected = np.corrcoef(*(np.log1p(100 * m / m.sum(axis=1, keepdims=True)) for m in (counts[:, 2:12], means)))[
        :40, 40:
    ]
    enough = counts[:, 2:12].sum(axis=1) >= 10
    assert np.array_equal(types, np.where(enough, expected.argmax(axis=1), UNTYPED))
    assert correlation[enough] == pytest.approx(expected.max(axis=1)[enough], abs=1e-6)


def test_purity_by_gene_and_by_type():
    by_gene, by_type = purity.purity_parts(HERE, THERE, purity.negative_pairs(REFERENCE))
    assert by_gene == pytest.approx([0.9, 0.9, np.nan], nan_ok=True)
    assert by_type == pytest.approx([0.9, 0.9, np.nan], nan_ok=True)


def test_cells_get_their_true_types(finished, tissue):
    true_types = np.append("", pd.read_parquet(tissue / "truth" / "cells.parquet").cell_type)[
        truth_of(finished, tissue)
    ]
    found = np.append("", situlab.cell_table(finished, finished["assign"]).cell_type.astype(str))[
        finished["assign"].labels()
    ]
    assert (found == true_types).mean() > 0.9


def test_the_map_is_low_just_where_cells_were_spoiled(finished, tissue, tmp_path):
    table = pd.read_parquet(tissue / "transcripts.parquet")
    spoiled = table.x_location.between(100, 200) & table.y_location.between(150, 250)
    table.loc[spoiled, "feature_name"] = np.random.default_rng(0).choice(finished.transcripts.genes, spoiled.sum())
    work = open_table(tmp_path, table)
    situlab.score_segmentations(work, tissue / "reference.h5ad", "cell_type")
    points = points_of(work)
    values, box = work["vendor-purity"].at(points.x, points.y), situlab.Box(100, 150, 200, 250)
    assert np.nanmax(values[box.pad(-20).contains(points.x, points.y)]) < 0.6
    assert np.nanquantile(values[~box.pad(30).contains(points.x, points.y)], 0.01) > 0.7
    assert np.isnan(work["vendor-purity"].at(np.array([-900.0, 460]), np.array([0.0, 100]))).all()


def test_the_map_has_no_seams(work):
    from situlab.engine.tiles import Tiling

    points = points_of(work)
    before = work["assign-purity"].at(points.x, points.y)
    for width_um in (20, 10):
        situlab.run_map(work, situlab.PurityMap(width_um=width_um), compute=situlab.Compute(tiling=Tiling(1)))
        assert np.allclose(work["assign-purity"].at(points.x, points.y), before, equal_nan=True) == (width_um == 10)


@pytest.mark.parametrize("with_reference", [True, False])
def test_the_map_is_worst_where_the_truth_says_that_cells_are_wrong(tissue, tmp_path, with_reference):
    work = situlab.open_section(tissue, tmp_path)
    cells = situlab.run_method(work, situlab.Bins(side_um=14))
    situlab.score_segmentations(work, *((tissue / "reference.h5ad", "cell_type") if with_reference else ()))
    points = points_of(work)
    kind = np.append("", pd.read_parquet(tissue / "truth" / "cells.parquet").cell_type)[truth_of(work, tissue)]
    table = pd.DataFrame({"cell": cells.labels(), "kind": kind, "value": work["bins-purity"].at(points.x, points.y)})
    table["wrong"] = table.kind != table.groupby("cell").kind.transform(lambda kinds: kinds.mode().iloc[0])
    wrong = table.groupby(pd.qcut(table.value, 4, duplicates="drop"), observed=True).wrong.mean()
    assert wrong.is_monotonic_decreasing
    assert wrong.iloc[0] > 5 * wrong.iloc[-1]
