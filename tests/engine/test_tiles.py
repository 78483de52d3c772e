import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import f1, points_of

import situlab
from situlab import Box, Compute
from situlab.engine.tiles import Tiling

METHODS = [
    situlab.Assign(),
    situlab.Assign(nuclei="none"),
    situlab.Expand(distance_um=10),
    situlab.OptimalExpand(n_types=3, search_um=5),
    situlab.Nuclei(),
    situlab.Watershed(),
    situlab.ClusterMap(),
    situlab.Bins(side_um=30),
]


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
def test_tiles_leave_no_seams(work, method):
    whole = situlab.run_method(work, method, "whole", compute=Compute(tiling=Tiling(8, -1)))
    for tiling in (Tiling(1), Tiling(2, 1)):
        tiled = situlab.run_method(work, method, str(tiling), compute=Compute(tiling=tiling))
        assert f1(tiled.labels(), whole.labels()) >= 0.99
        assert tiled.n_cells == pytest.approx(whole.n_cells, rel=0.01)
        assert np.sum(tiled.table["area_um2"]) == pytest.approx(np.sum(whole.table["area_um2"]), rel=0.01)
        assert tiled.counts().sum() == np.sum(tiled.table["n_transcripts"]) == np.count_nonzero(tiled.labels())
    outlines = tiled.outlines(work.section.bounds.pad(100))
    assert set(outlines.label) == set(range(1, tiled.n_cells + 1))
    assert all(shapely.Polygon(ring).is_valid for ring in np.split(outlines.xy, outlines.offsets[1:-1]))

    preview = situlab.preview_method(work, method, Box(70, 90, 270, 220))
    assert f1(preview.patch.labels, tiled.labels(preview.transcripts)) >= 0.99


def test_a_preview_that_must_detect_its_own_nuclei_agrees_with_the_full_run(tissue, tmp_path):
    pd.read_parquet(tissue / "transcripts.parquet").drop(columns="cell_id").to_parquet(tmp_path / "t.parquet")
    work = situlab.open_section(tmp_path / "t.parquet", tmp_path / "work", image=tissue / "dapi.ome.tif")
    preview = situlab.preview_method(work, situlab.Assign(), Box(70, 90, 270, 220))
    assert not work.segmentations
    cells = situlab.run_method(work, situlab.Assign())
    assert list(work.segmentations) == ["nuclei", "assign"]
    assert f1(preview.patch.labels, cells.labels(preview.transcripts)) >= 0.99


def test_the_number_of_workers_changes_nothing(work):
    for workers in (1, 5):
        cells = situlab.run_method(work, situlab.Assign(), f"on {workers}", compute=Compute(workers=workers))
        assert np.array_equal(cells.labels(), work["assign"].labels())
        assert cells.table.equals(work["assign"].table)


def test_a_stray_transcript_50_mm_away_costs_one_tile_and_changes_nothing(finished, tissue, tmp_path):
    table = pd.read_parquet(tissue / "transcripts.parquet")
    stray = (
        table[table.qv > 30]
        .head(1)
        .assign(transcript_id=np.uint64(1), cell_id=-1, x_location=np.float32(50_000), y_location=np.float32(50_000))
    )
    pd.concat([table, stray]).to_parquet(tmp_path / "t.parquet")
    work = situlab.open_section(tmp_path / "t.parquet", tmp_path / "work", image=tissue / "dapi.ome.tif")
    steps = []
    situlab.run_recipe(
        work, reference=tissue / "reference.h5ad", label_key="cell_type", monitor=situlab.Monitor(steps.append)
    )
    assert {step.total for step in steps if step.stage == situlab.Assign.title} == {4 + 1}
    assert np.array_equal(work["assign"].labels()[points_of(work).id != 1], finished["assign"].labels())
    assert sum(file.stat().st_size for file in work.path.rglob("*")) < 1.2 * sum(
        file.stat().st_size for file in finished.path.rglob("*")
    )


def test_a_forecast_grows_with_the_work_and_shrinks_with_workers(finished):
    costs = [situlab.estimate_cost(finished, situlab.Assign(), compute=Compute(workers=n)) for n in (1, 500)]
    assert costs[0].seconds > costs[1].seconds > 0
    assert costs[1].memory_bytes > costs[0].memory_bytes > 0
    stored = sum(file.stat().st_size for file in finished["assign"].folder.iterdir())
    assert stored < costs[0].disk_bytes < 4 * stored
