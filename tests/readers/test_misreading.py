"""Files as people and vendors really save them give the right values, or a message."""

import shutil

import anndata
import numpy as np
import pandas as pd
import pytest
import tifffile
from helpers import f1, open_table, points_of, scatter, typed_cells, write_image
from scipy import sparse

import situlab
from situlab import SitulabError
from situlab.model.reference import Reference
from situlab.numerics.cell_types import medians_above_one
from situlab.quality.purity import negative_pairs
from situlab.readers.annotated import as_cells
from situlab.readers.reference import read_reference
from situlab.readers.text import as_numbers
from situlab.readers.type_means import read_type_means


def test_genes_match_in_any_letter_case(tissue, tmp_path):
    reference = anndata.read_h5ad(tissue / "reference.h5ad")
    genes = list(reference.var_names)
    reference.var_names = pd.Index([gene.capitalize() for gene in genes], dtype=object)
    reference.write_h5ad(tmp_path / "other.h5ad")
    same, other = (read_reference(p, "cell_type", genes) for p in (tissue / "reference.h5ad", tmp_path / "other.h5ad"))
    assert same.digest == other.digest
    pd.DataFrame(same.means, same.types, reference.var_names).T.to_csv(tmp_path / "means.csv")
    assert read_type_means(tmp_path / "means.csv", genes).means == pytest.approx(same.means)


def test_a_few_cells_prove_no_gene_absent():
    detected = np.array([[0, 0.5], [0, 0.5], [0.002, 0.5], [0.9, 0.5]])
    reference = Reference(list("ABCD"), np.arange(2), detected, detected, sizes=np.array([58, 59, 500, 100]))
    assert negative_pairs(reference)[:, 0].tolist() == [False, True, True, False]  # 0.95 ** 59 is just under 0.05.


def test_medians_have_no_ceiling():
    counts = sparse.csr_matrix(np.array([[300, 2, 254], [1000, 4, 1000], [5000, 1, 0]], "f4"))
    assert medians_above_one(counts).tolist() == [1000, 3, 627]


def test_proteins_are_not_genes():
    cells = typed_cells()
    cells.var["feature_types"] = ["Protein Expression", "Antibody Capture", *["Gene Expression"] * 38]
    assert as_cells(cells).genes == list(cells.var_names[2:])


@pytest.mark.parametrize("base", [np.e, 2, 10])
@pytest.mark.parametrize("n_genes", [40, 25])
def test_logarithms_are_undone_though_nothing_says_so(base, n_genes):
    cells = typed_cells()
    amounts = cells.X.toarray() / cells.X.toarray().sum(axis=1, keepdims=True) * 1e4
    cells.X = sparse.csr_matrix(np.log1p(amounts) / np.log(base))
    assert as_cells(cells[:, :n_genes].copy()).counts.toarray() == pytest.approx(amounts[:, :n_genes], rel=1e-4)


def test_small_amounts_stay_and_small_values_of_unknown_kind_are_refused():
    cells = typed_cells()
    cells.X = cells.X / 7
    assert as_cells(cells).counts.max() == pytest.approx(cells.X.max())
    cells.X = np.random.default_rng(0).uniform(0, 6, cells.shape)
    with pytest.raises(SitulabError, match="may be logarithms"):
        as_cells(cells)


def test_fields_are_never_stacked(tmp_path):
    cells = typed_cells()
    whole = cells.obsm["spatial"]
    cells.obs["fov"] = ((whole[:, 0] - 100) // 200).astype(int)
    cells.obsm["spatial"] = (whole - (100, 0)) % (200, 1e6) * (1, 0) + whole * (0, 1)
    assert np.array_equal(as_cells(cells).sample, cells.obs.fov)
    cells.obsm["spatial_fov"] = whole
    assert np.array_equal(as_cells(cells).xy, whole)
    table = scatter(3000)
    assert len(open_table(tmp_path / "a", table.assign(fov=table.x_location // 30)).transcripts) == 3000
    with pytest.raises(SitulabError, match="start again in each fov"):
        open_table(tmp_path / "b", table.assign(fov=table.x_location // 30, x_location=table.x_location % 30))


@pytest.mark.parametrize("repeated", [1, 500])
def test_repeated_rows_are_refused(tmp_path, repeated):
    table = scatter(500)
    with pytest.raises(SitulabError, match="repeat another's transcript_id"):
        open_table(tmp_path, pd.concat([table, table.head(repeated)]))
    with pytest.raises(SitulabError, match="50% of the rows repeat"):
        open_table(tmp_path, pd.concat([table, table]).drop(columns="transcript_id"))


def test_commas_between_thousands_are_no_decimal_commas(tmp_path):
    for separator in ",;":
        (tmp_path / "t.csv").write_text(
            'x_um,y_um,gene\n"1,200",5,A\n950,7,B\n'.replace(",", separator).replace("1;2", "1,2")
        )
        with pytest.raises(SitulabError, match="1,200"):
            situlab.open_section(tmp_path / "t.csv", tmp_path / "work")
    (tmp_path / "t.csv").write_text("x_um;y_um;gene\n1,200;5,000;A\n950,250;7,125;B\n")
    assert points_of(situlab.open_section(tmp_path / "t.csv", tmp_path / "work")).x.tolist() == pytest.approx(
        [1.2, 950.25]
    )
    assert as_numbers(pd.DataFrame([["1,200", "950", "1,200.5"]])).to_numpy().tolist() == [[1200, 950, 1200.5]]


@pytest.mark.parametrize(("unit", "um"), [("mm", 1000), ("nm", 0.001)])
def test_millimetres_and_nanometres(tmp_path, unit, um):
    table = scatter(2000)
    scaled = pd.DataFrame({"x": table.x_location / um, "y": table.y_location / um, "gene": table.feature_name})
    named = scaled.rename(columns={"x": f"X ({unit})", "y": f"Y ({unit})"})
    for work in (open_table(tmp_path / "a", named), open_table(tmp_path / "b", scaled, units=unit)):
        assert np.sort(points_of(work).x) == pytest.approx(np.sort(table.x_location), abs=1e-4)
    if unit == "mm":
        with pytest.raises(SitulabError, match="--units mm"):
            open_table(tmp_path / "c", scaled, units="um")


def test_a_few_missing_z_keep_depth(tissue, finished, tmp_path):
    table = pd.read_parquet(tissue / "transcripts.parquet")
    table.loc[::5000, "z_location"] = np.nan
    work = open_table(tmp_path, table, image=tissue / "dapi.ome.tif")
    assert work.transcripts.has_z
    assert f1(situlab.run_method(work, situlab.Assign()).labels(), finished["assign"].labels()) > 0.98


def test_a_registration_that_could_not_be_checked_is_logged(tmp_path, caplog):
    open_table(tmp_path, scatter(), image=write_image(tmp_path / "a.tif", np.ones((60, 90), "u1"), 1))
    assert "could not be confirmed" in caplog.text


@pytest.mark.parametrize("kind", ["blue", "signed", "red"])
def test_dapi_in_colour_or_in_signed_integers(tissue, tmp_path, kind):
    dapi = (tifffile.imread(tissue / "dapi.ome.tif")[:400, :400] // 32).clip(0, 255).astype("u1")

    def nuclei(name, pixels):
        tifffile.imwrite(tmp_path / name, pixels, photometric="rgb" if pixels.ndim == 3 else None)
        work = situlab.open_section(tmp_path / name, tmp_path / f"{name}.work", pixel_size_um=0.325)
        return situlab.run_method(work, situlab.Nuclei()).n_cells

    if kind == "red":
        with pytest.raises(SitulabError, match=r"is blank\. Name the nuclear stain"):
            nuclei("b.tif", np.dstack([dapi, 0 * dapi, 0 * dapi]))
    else:
        pixels = np.dstack([0 * dapi, 0 * dapi, dapi]) if kind == "blue" else dapi.astype("i2") - 30_000
        assert nuclei("b.tif", pixels) == pytest.approx(nuclei("a.tif", dapi), rel=0.02)


def test_global_columns_beside_a_plain_image(tissue, tmp_path):
    table = pd.read_parquet(tissue / "transcripts.parquet").rename(
        columns={"x_location": "global_x", "y_location": "global_y"}
    )
    assert situlab.registration_of(open_table(tmp_path, table, image=tissue / "dapi.ome.tif")).verdict == "fits"


def copied(source, target):
    return shutil.copytree(source, target, copy_function=shutil.copyfile)


def test_a_bundle_from_an_archive_with_an_uneven_overlay_exports_its_whole_panel(shared, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for file in (shared / "formats/xenium_3.0").glob("*.*"):
        shutil.copyfile(file, folder / f"GSM1_gut_{file.name}")
    sides = {"axes": "YXS", "PhysicalSizeX": 0.456413, "PhysicalSizeY": 0.455063}
    tifffile.imwrite(folder / "s_he_image.ome.tif", np.full((64, 64, 3), 200, "u1"), photometric="rgb", metadata=sides)
    (folder / "s_he_imagealignment.csv").write_text("2.148,0,0\n0,2.141,0\n0,0,1\n")
    work = situlab.open_section(folder, tmp_path / "work")
    assert (work.source.format, len(work.source.overlays), bool(work.source.image)) == ("Xenium", 1, True)
    ours = situlab.read_cells(situlab.export_result(work, "vendor", tmp_path / "a.h5ad", to="h5ad"))
    theirs = situlab.read_cells(folder / "GSM1_gut_cell_feature_matrix.h5")[ours.obs_names, ours.var_names]
    assert ours.shape == (23, 5006)
    assert (ours.X != theirs.X).nnz == 0
    shutil.copyfile(folder / "GSM1_gut_experiment.xenium", folder / "GSM2_gut_experiment.xenium")
    with pytest.raises(SitulabError, match="2 samples"):
        situlab.open_section(folder, tmp_path / "other")


def test_merscope_s_cells_in_a_subfolder(shared, tmp_path):
    source = shared / "formats/merscope_boundaries"
    copied(source / "images", tmp_path / "in/images")
    (tmp_path / "in/Cellpose").mkdir()
    shutil.copyfile(source / "detected_transcripts.csv", tmp_path / "in/detected_transcripts.csv")
    shutil.copyfile(source / "cell_boundaries.parquet", tmp_path / "in/Cellpose/cellpose_micron_space.parquet")
    ours, usual = (situlab.open_section(folder, tmp_path / f"w-{folder.name}") for folder in (tmp_path / "in", source))
    assert ours["vendor"].table.equals(usual["vendor"].table)


def test_an_export_from_atomx(shared, tmp_path):
    source, raw = shared / "formats/cosmx_lung", tmp_path / "in/RawFiles/Lung12/20240101_S1"
    copied(source / "CellComposite", raw / "CellStatsDir/CellComposite")
    files = {tmp_path / "in/flatFiles/Lung12" / file.name: file for file in source.glob("*.csv")}
    files |= {raw / f"CellStatsDir/FOV{file.stem[-3:]}" / file.name: file for file in source.glob("CellLabels/*")}
    for target, file in files.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
    (raw / "Run_ExptConfig.txt").write_text("ImPixel_nm: 180\n")
    ours = situlab.open_section(tmp_path / "in", tmp_path / "a")
    usual = situlab.open_section(source, tmp_path / "b", pixel_size_um=0.18)
    assert ours.source.image.shape == usual.source.image.shape
    assert ours["vendor"].table.equals(usual["vendor"].table)


def test_a_cosmx_table_beside_the_labels_of_other_fields(shared, tmp_path):
    source = shared / "formats/cosmx_lung"
    folder = copied(source, tmp_path / "in")
    for file in (folder / "CellLabels").iterdir():
        file.rename(file.with_name(file.name.replace("F00", "F01")))
    shutil.rmtree(folder / "CellComposite")
    ours, usual = (situlab.open_section(f, tmp_path / f"w-{f.name}", pixel_size_um=0.18) for f in (folder, source))
    assert not ours.source.labels
    assert "CellLabels does not agree" in ours.source.notes[0]
    assert ours["vendor"].table["n_transcripts"].equals(usual["vendor"].table["n_transcripts"])


@pytest.mark.filterwarnings("ignore:pkg_resources is deprecated")
def test_sopa_s_cells_are_not_merged_into_the_vendor_s(tmp_path):
    import geopandas
    import shapely
    import spatialdata

    table = scatter(2000).assign(cell_id=lambda t: (t.x_location // 15 * 4 + t.y_location // 15 + 1).astype(int))
    points = spatialdata.models.PointsModel.parse(
        table.astype({"feature_name": "category"}),
        coordinates={"x": "x_location", "y": "y_location"},
        feature_key="feature_name",
    )
    boxes = geopandas.GeoDataFrame(geometry=[shapely.box(n, 0, n + 1, 9) for n in range(60)])
    shapes = {"cellpose_boundaries": spatialdata.models.ShapesModel.parse(boxes)}
    spatialdata.SpatialData(points={"transcripts": points}, shapes=shapes).write(tmp_path / "a.zarr")
    assert situlab.open_section(tmp_path / "a.zarr", tmp_path / "work", units="um")["vendor"].n_cells == 24
