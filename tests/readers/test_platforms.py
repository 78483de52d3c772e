"""The other platforms, on small files that are made here and on the vendors' own."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from helpers import points_of, write_image
from PIL import Image
from scipy import sparse
from skimage.draw import disk

import situlab
from situlab import MissingAnswer, SitulabError
from situlab.numerics.label_raster import draw_labels, label_grid
from situlab.readers import cosmx_fields
from situlab.store import levels


def on_own_label(work):
    points, cells = points_of(work), work["vendor"]
    under = label_grid(work).sample(draw_labels(cells, label_grid(work)), points.x, points.y)
    return np.mean(under == cells.labels(points))


def stain_under(work, channel=None):
    points, image = points_of(work), work.section.image
    pixels, grid = image.read(channel or next(iter(image.channels)), image.grid.box)
    return grid.sample(pixels, points.x, points.y)


IDS = [1128247002301012491, 1128247002301012492]


@pytest.fixture
def merscope(tmp_path):
    """Two cells whose ids differ in the last of 19 digits, under a transform with an offset."""
    (folder := tmp_path / "region_0" / "images").mkdir(parents=True)
    (folder / "micron_to_mosaic_pixel_transform.csv").write_text("9.26 0 -9260\n0 9.25 462.5\n0 0 1\n")
    for z in range(7):
        pixels = np.zeros((300, 400), np.uint16)
        pixels[disk((92, 92), 40)] = pixels[disk((185, 277), 40)] = 100 + z
        for stain in ("PolyT", "DAPI"):
            write_image(folder / f"mosaic_{stain}_z{z}.tif", pixels)
    table = {
        "barcode_id": 0,
        "global_x": [1010, 1011, 1030, 1030.5, 1020],
        "global_y": [-40, -41, -30, -30.5, -25],
        "global_z": [0.0, 3.0, 6.0, 2.0, 1.0],
        "x": 1.0,
        "y": 2.0,
        "gene": ["NEGR1", "NANOG", "NEGR1", "Blank-12", "NANOG"],
        "transcript_id": "ENSMUST00000000335",
        "cell_id": [IDS[0], IDS[0], IDS[1], IDS[1], -1],
    }
    pd.DataFrame(table).to_csv(folder.parent / "detected_transcripts.csv")
    shapes = [shapely.Point(x, y).buffer(r).wkb for x, y, r in ((1010, -40, 2), (1010, -40, 4), (1030, -30, 3))]
    pd.DataFrame({"EntityID": [IDS[0], *IDS], "ZIndex": [0, 1, 0], "Geometry": shapes}).to_parquet(
        folder.parent / "cell_boundaries.parquet"
    )
    return folder.parent


def test_merscope_keeps_its_ids_and_lands_on_its_mosaic(merscope, tmp_path):
    work = situlab.open_section(merscope, tmp_path / "w")
    assert (work.source.format, work.transcripts.genes) == ("MERSCOPE", ["NANOG", "NEGR1"])
    assert list(work.section.image.channels) == ["DAPI", "PolyT"]
    assert work.source.pixel_size_um == pytest.approx(0.108, abs=1e-4)
    assert work["vendor"].table["cell_id"].to_pylist() == list(map(str, IDS))
    assert work["vendor"].table["area_um2"].to_pylist() == pytest.approx([16 * np.pi, 9 * np.pi], rel=0.01)
    assert stain_under(work).tolist() == [103, 103, 103, 0]
    assert points_of(work).z.tolist() == [0, 3, 6, 1]
    assert on_own_label(work) == 1


def test_another_programs_cells_come_in_the_vendors_frame(merscope, tmp_path):
    work, table = situlab.open_section(merscope, tmp_path / "w"), pd.read_csv(merscope / "detected_transcripts.csv")
    theirs = {"x": table.global_x.astype("f4"), "y": table.global_y.astype("f4"), "cell": ["a", "b", "b", "b", ""]}
    pd.DataFrame(theirs).to_parquet(tmp_path / "theirs.parquet")
    assert situlab.run_method(work, situlab.Import(file=tmp_path / "theirs.parquet")).labels().tolist() == [1, 2, 2, 0]


def test_a_mosaic_with_nothing_to_place_it_is_refused(merscope, tmp_path):
    (merscope / "images" / "micron_to_mosaic_pixel_transform.csv").unlink()
    with pytest.raises(SitulabError, match="cannot be placed without micron_to_mosaic"):
        situlab.open_section(merscope, tmp_path / "w")


def test_a_huge_mosaic_is_read_in_place_and_only_sampled_for_its_overview(merscope, tmp_path, monkeypatch):
    for path in (merscope / "images").glob("*.tif"):
        path.unlink()
    # A sparse file of 5 GB.
    pixels = tifffile.memmap(
        merscope / "images" / "mosaic_DAPI_z3.tif", shape=(50_000, 50_000), dtype="u2", bigtiff=True
    )
    pixels[:256, :512] = 7
    del pixels
    work, read = situlab.open_section(merscope, tmp_path / "w"), []
    decode = levels._Page.decode
    monkeypatch.setattr(levels._Page, "decode", lambda page, *at: read.append(page.step) or decode(page, *at))
    overview = work.section.image.channels["DAPI"].read(8, range(196), range(196))
    assert (overview[0, :3].tolist(), overview.sum(), read) == ([7, 7, 0], 14, [256])
    assert sum(file.stat().st_size for file in work.path.rglob("*")) < 1e6


def write_cosmx(folder, signs, *, n_fields=2, labels=True, wrong_positions=False):
    """Fields of 240 × 200 pixels in a row, whose global positions run along `signs` times the images' axes."""
    rng, rows, places = np.random.default_rng(0), [], []
    for name in ("CellLabels", "Morphology2D"):
        (folder / name).mkdir(parents=True)
    for field in range(1, n_fields + 1):
        cells, corner = np.zeros((200, 240), np.uint16), np.array([5000 + 240 * field, 9000])
        for cell, centre in enumerate(rng.uniform(20, 180, (12, 2)), 1):
            cells[disk(centre, 12)] = cell
        row, column = np.transpose(rng.permutation(np.argwhere(cells))[:600])
        place = (corner + np.column_stack([column, row]) + 0.5) * signs
        low = np.minimum(corner * signs, (corner + np.array([240, 200])) * signs)
        places.append([field, *(low[::-1] * field if wrong_positions else low)])
        columns = {"fov": field, "cell_ID": cells[row, column], "x_global_px": place[:, 0], "y_global_px": place[:, 1]}
        local = dict(zip(("x_local_px", "y_local_px"), (place - low).T, strict=True))
        genes = rng.choice(["NEGR1", "NANOG", "NegPrb3", "SystemControl7"], 600, p=[0.45, 0.45, 0.05, 0.05])
        rows.append(pd.DataFrame(columns | local | {"z": 1, "target": genes, "CellComp": "Nuclear"}))
        if labels:
            write_image(folder / "CellLabels" / f"CellLabels_F{field:05}.tif", cells)
        stains = [{"Fluorophore": {"ChannelId": "U"}, "BiologicalTarget": "DNA"}]
        stains.append({"ChannelId": "B", "BiologicalTarget": "PanCK"})
        tifffile.imwrite(
            folder / "Morphology2D" / f"20240101_S1_C902_P99_N99_F{field:05}.TIF",
            np.stack([0 * cells, (cells > 0) * np.uint16(field)]),
            description=json.dumps({"ChannelOrder": "BU", "MorphologyKit": {"MorphologyReagents": stains}}),
            metadata=None,
        )
    pd.concat(rows).to_csv(folder / "S1_tx_file.csv.gz", index=False)
    positions = pd.DataFrame(places, columns=["FOV", "x_global_px", "y_global_px"])
    positions.to_csv(folder / "S1_fov_positions_file.csv", index=False)
    return folder


@pytest.mark.parametrize(("signs", "labels"), [((1, -1), False), ((1, -1), True), ((-1, 1), True), ((-1, -1), True)])
def test_cosmx_is_laid_out_by_its_own_transcripts_whichever_way_up(tmp_path, signs, labels):
    work = situlab.open_section(write_cosmx(tmp_path / "s", signs, labels=labels), tmp_path / "w", pixel_size_um=0.5)
    assert list(work.section.image.channels) == ["DNA (nuclei)", "PanCK"]
    assert work.section.image.grid.shape == (200, 480)
    ids = np.array(work["vendor"].table["cell_id"].to_pylist())
    assert {"c_1_1_12", "c_1_2_12"} <= set(ids)
    fields = [int(name.split("_")[2]) for name in ids[work["vendor"].labels(points_of(work)) - 1]]
    assert np.mean(stain_under(work) == fields) > 0.99
    assert work.transcripts.genes == ["NANOG", "NEGR1"]
    assert not labels or on_own_label(work) > 0.98


@pytest.mark.parametrize("wrong", [False, True])
def test_later_fields_follow_the_positions_only_if_the_first_ones_do(tmp_path, monkeypatch, wrong):
    fitted, fit = set(), cosmx_fields._fit_labels
    monkeypatch.setattr(cosmx_fields, "_fit_labels", lambda spots, path: fitted.add(path) or fit(spots, path))
    folder = write_cosmx(tmp_path / "s", (1, -1), n_fields=6, wrong_positions=wrong)
    assert on_own_label(situlab.open_section(folder, tmp_path / "w", pixel_size_um=0.5)) > 0.98
    assert len(fitted) == (6 if wrong else 4)


def test_cosmxs_pixel_size_is_never_guessed_and_says_where_it_came_from(tmp_path):
    folder = write_cosmx(tmp_path / "s", (1, -1), n_fields=1)
    with pytest.raises(MissingAnswer, match=r"0\.12028 on commercial.*0\.18"):
        situlab.open_section(folder, tmp_path / "w")
    (folder / "RunSummary").mkdir()
    (folder / "RunSummary" / "Run_ExptConfig.txt").write_text("Image Rows: 200\nImPixel_nm: 120.280945\n")
    source = situlab.open_section(folder, tmp_path / "w").source
    assert (source.pixel_size_um, source.pixel_size_from) == (pytest.approx(0.120280945), "Run_ExptConfig.txt")


def test_resolve_has_no_header_and_its_duplicates_are_kept_apart(tmp_path):
    rows = "100\t50\t3\tNANOG\t\n101\t50\t9\tNA\t\n101\t51\t9\tDuplicated\t\n"
    (tmp_path / "32810_A1-1_results.txt").write_text(rows)
    pixels = np.zeros((80, 120), np.uint16)
    pixels[49:52, 99:103] = 9
    for name in ("32810_A1-1_Brightfield.tiff", "32810_A1-1_DAPI.tiff", "32810_B1-1_DAPI.tiff"):
        write_image(tmp_path / name, pixels)
    work = situlab.open_section(tmp_path, tmp_path / "w")
    assert (work.source.format, work.source.name) == ("Resolve", "32810_A1-1")
    assert list(work.section.image.channels) == ["DAPI", "Brightfield"]
    assert points_of(work).x.tolist() == pytest.approx([13.8, 13.938])
    assert (stain_under(work).tolist(), work.transcripts.genes) == ([9, 9], ["NA", "NANOG"])
    assert work.transcripts.census.dropped["duplicate"] == 1


def write_visium(folder, counts, bin_um):
    """A grid of bins that is turned against the image."""
    (folder / "spatial").mkdir(parents=True)
    row, column = np.indices(counts.shape[:2]).reshape(2, -1)
    place = ((column + 0.5) + 1j * (row + 0.5)) * bin_um * np.exp(0.2j) / 0.25 + 500 + 300j
    codes = [f"s_{bin_um:03}um_{r:05}_{c:05}-1" for r, c in zip(row, column, strict=True)]
    table = {"barcode": codes, "in_tissue": 1, "array_row": row, "array_col": column}
    table |= {"pxl_row_in_fullres": place.imag, "pxl_col_in_fullres": place.real}
    pd.DataFrame(table).sample(frac=1, random_state=0).to_parquet(folder / "spatial" / "tissue_positions.parquet")
    factors = {"microns_per_pixel": 0.25, "bin_size_um": float(bin_um), "tissue_hires_scalef": 0.1}
    (folder / "spatial" / "scalefactors_json.json").write_text(json.dumps(factors))
    Image.new("RGB", (90, 70), "pink").save(folder / "spatial" / "tissue_hires_image.png")
    matrix = sparse.csr_matrix(counts.reshape(len(row), -1))
    with h5py.File(folder / "filtered_feature_bc_matrix.h5", "w") as file:
        parts = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr, "shape": matrix.shape[::-1]}
        names = np.array(["A", "B", "C"], "S")
        parts |= {"barcodes": np.array(codes, "S"), "features/name": names, "features/id": names}
        for name, values in (parts | {"features/feature_type": np.array(["Gene Expression"] * 3, "S")}).items():
            file[f"matrix/{name}"] = values


def test_visium_bins_are_weighted_points_and_cells(tmp_path):
    fine, outs = np.random.default_rng(0).poisson(0.7, (16, 24, 3)), tmp_path / "colon" / "outs"
    write_visium(outs / "binned_outputs" / "square_002um", fine, 2)
    write_visium(outs / "binned_outputs" / "square_008um", fine.reshape(4, 4, 6, 4, 3).sum(axis=(1, 3)), 8)
    work, bins = situlab.open_section(outs, tmp_path / "w"), situlab.read_cells(outs)
    assert (work.source.name, work.transcripts.census.gene_counts) == ("colon", fine.sum(axis=(0, 1)).tolist())
    ours = work["vendor"].cells()
    assert list(ours.obs_names) == list(bins.obs_names)
    assert (ours.X != bins.X).nnz == 0
    assert ours.obsm["spatial"] == pytest.approx(bins.obsm["spatial"], abs=0.01)
    assert ours.obs["area_um2"].to_numpy() == pytest.approx(64, abs=0.1)
    assert [(overlay.name, overlay.placement.scale) for overlay in work.source.overlays] == [("tissue", 2.5)]


@pytest.mark.parametrize("name", ["experiment.spatial", "transcripts.zarr.zip"])
def test_atera_is_named(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(SitulabError, match=r"Atera.*does not read"):
        situlab.open_section(tmp_path / name, tmp_path / "w")


def test_real_cosmx_lands_on_its_labels(shared, tmp_path):
    work = situlab.open_section(shared / "formats" / "cosmx_lung", tmp_path, pixel_size_um=0.18)
    assert on_own_label(work) >= 0.98
    assert situlab.registration_of(work).verdict == "fits"


def test_real_cosmx_polygons_hold_their_transcripts(shared, tmp_path):
    work = situlab.open_section(shared / "formats" / "cosmx_brain", tmp_path, pixel_size_um=0.168)
    points, cells = points_of(work), work["vendor"]
    assert cells.n_cells == 27
    centres = cells.positions[cells.labels(points)[cells.labels(points) > 0] - 1]
    assert np.median(np.hypot(*(np.column_stack([points.x, points.y])[cells.labels(points) > 0] - centres).T)) < 6


def test_real_merscope_recounts_to_the_vendors_matrix(shared, tmp_path):
    folder = shared / "formats" / "merscope_liver"
    ours = situlab.open_section(folder, tmp_path / "w")["vendor"].cells().to_df()
    theirs = pd.read_csv(folder / "cell_by_gene.csv", dtype={"cell": str}, index_col=0)
    assert set(ours.index) == set(theirs.index)
    theirs = theirs.loc[ours.index, ours.columns]
    assert (ours - theirs).abs().to_numpy().sum() < 0.03 * theirs.to_numpy().sum()


def test_real_merscope_boundaries_agree_in_both_layouts(shared, tmp_path):
    folder = shared / "formats" / "merscope_boundaries"
    work = situlab.open_section(folder, tmp_path / "w")
    assert work.source.pixel_size_um == pytest.approx(0.432, abs=1e-3)
    (tmp_path / "old").mkdir()
    for name in ("detected_transcripts.csv", "images", "cell_boundaries"):
        (tmp_path / "old" / name).symlink_to(folder / name)
    new, old = (
        w["vendor"].table.to_pandas().set_index("cell_id") for w in (work, situlab.open_section(tmp_path / "old"))
    )
    assert len(old) == 80
    assert np.hypot(*(old[["x_um", "y_um"]] - new.loc[old.index, ["x_um", "y_um"]]).to_numpy().T).max() < 2
