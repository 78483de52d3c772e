import shutil
import warnings

import numpy as np
import pytest
import zarr
from helpers import points_of

import situlab
from situlab.store.images import open_overlay


def test_a_real_store_of_the_first_container_version_is_registered(shared, tmp_path):
    work = situlab.open_section(shared / "formats" / "spatialdata_breast.zarr", tmp_path)
    assert (work.source.pixel_size_um, len(work.transcripts)) == (0.2125, 18_774)
    assert situlab.registration_of(work).verdict == "fits"
    table = situlab.cell_table(work, work["vendor"]).dropna(subset="cell_area")
    assert len(table) == 122
    assert np.corrcoef(table["area_um2"], table["cell_area"])[0, 1] > 0.99
    # The H&E is flipped and turned in the store. Its nuclei are dark where DAPI is bright.
    overlay = open_overlay(next(files for files in work.source.overlays if files.name == "he_image"))
    red, points = overlay.planes["r"].read(0, *overlay.grid.ranges), points_of(work)
    under = overlay.grid.sample(red, points.x, points.y)
    assert overlay.rgb
    assert under[points.nuclear > 0].mean() < under[points.nuclear == 0].mean() - 15


@pytest.fixture(scope="module")
def exported(finished, tmp_path_factory):
    return situlab.export_result(finished, "assign", tmp_path_factory.mktemp("store") / "s.zarr", to="spatialdata")


def test_our_own_store_reads_back_unchanged(finished, exported):
    work, back = finished, situlab.open_section(exported)
    ours, theirs = points_of(work), points_of(back)
    for column in ("id", "x", "y", "z", "gene"):
        assert np.array_equal(getattr(ours, column), getattr(theirs, column))
    assert np.array_equal(work["assign"].labels(), back["vendor"].labels())
    box = work.section.image.grid.box
    assert back.section.image.grid == work.section.image.grid
    assert np.array_equal(work.section.image.read("DAPI", box)[0], back.section.image.read("DAPI", box)[0])
    before, after = situlab.cell_table(work, work["assign"]), situlab.cell_table(back, back["vendor"])
    assert after["area_um2"].to_numpy() == pytest.approx(before["area_um2"].to_numpy(), rel=0.01)
    assert after["cluster"].astype(str).tolist() == before["cluster"].astype(str).tolist()
    assert (work["assign"].counts() != situlab.read_cells(exported).X).nnz == 0


def test_a_store_of_unknown_unit_asks_and_its_labels_are_the_cells(finished, exported, tmp_path):
    with warnings.catch_warnings(action="ignore"):  # Zarr's, of the Parquet files.
        store = zarr.open_group(shutil.copytree(exported, tmp_path / "s.zarr"), mode="r+", use_consolidated=False)
        del store.attrs["situlab"], store["shapes"]
        zarr.consolidate_metadata(store.store)
    with pytest.raises(situlab.MissingAnswer, match="does not state its unit"):
        situlab.open_section(tmp_path / "s.zarr", tmp_path / "w")
    work = situlab.open_section(tmp_path / "s.zarr", tmp_path / "w", pixel_size_um=2 * finished.source.pixel_size_um)
    assert points_of(work).x.max() == pytest.approx(2 * points_of(finished).x.max())
    areas = [each.table["area_um2"].to_numpy() for each in (work["vendor"], finished["assign"])]
    assert np.median(areas[0] / areas[1]) == pytest.approx(4, rel=0.03)
