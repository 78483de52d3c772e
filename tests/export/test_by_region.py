import json

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from helpers import add_columns, open_bundle, open_table, scatter, typed_cells, write_image

import situlab
from situlab import SitulabError, export_result
from situlab.cli.main import main
from situlab.store.transcripts import StoredTranscripts

pytestmark = pytest.mark.filterwarnings("ignore:pkg_resources is deprecated")

SET = "tumour/stroma"
# The fold lies within the first, and so takes its place.
SHAPES = {"=left, big": shapely.box(33, 21, 157, 95), "fold": shapely.box(61, 42, 99, 77)}
SHAPES["right"] = shapely.Polygon([(283, 12), (431, 31), (351, 113)])
NAMES = [*SHAPES, "everything else"]


def expected(x, y):
    names = np.full(len(x), "", object)
    for name, shape in SHAPES.items():
        names[shapely.intersects_xy(shape, x, y)] = name
    return names.tolist()


def named(column):
    return column.astype(object).fillna("").tolist()


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slide")
    pixels = np.random.default_rng(0).integers(1, 4000, (301, 1101), np.uint16)
    work = open_table(folder, scatter(4000, size=(440, 120)), image=write_image(folder / "i.ome.tif", pixels, 0.4))
    table = pd.DataFrame(work.transcripts.read(work.section.bounds).__dict__)
    cell = (table.x // 20 * 10 + table.y // 20 + 1).astype(int) * (table.row % 4 > 0)
    pd.DataFrame({"transcript_id": table.id, "cell": cell}).to_parquet(folder / "cells.parquet")
    cells = situlab.run_method(work, situlab.Import(file=folder / "cells.parquet"), "cells")
    situlab.run_map(work, situlab.Points2Regions(), "zones")
    add_columns(work, "cells", kind=pd.Categorical(np.resize(["B", "T"], cells.n_cells)))
    situlab.add_regions(work, SET, SHAPES)
    situlab.add_regions(work, "sample", {"right": shapely.box(220, 0, 440, 120)})
    work.exclude(SET, ["fold"])
    return work


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    runs = StoredTranscripts.runs
    monkeypatch.setattr(StoredTranscripts, "runs", lambda self, *_: runs(self, 1000))


def each_region(work, name, path, to):
    return [export_result(work, name, path.with_stem(f"r{n}"), to=to, region=f"{SET}/{r}") for n, r in enumerate(NAMES)]


def test_region_names_reach_the_cells_and_the_transcripts(slide, tmp_path):
    obs = anndata.read_h5ad(export_result(slide, "cells", tmp_path / "c.h5ad", to="h5ad")).obs
    assert named(obs["tumour_stroma"]) == expected(obs.x_um, obs.y_um)
    assert (obs.in_excluded_region == (obs["tumour_stroma"] == "fold")).all() and obs.in_excluded_region.any()
    assert set(obs["sample"]) == {slide.section.name} and set(named(obs["sample (regions)"])) == {"", "right"}
    table = pd.read_csv(export_result(slide, "cells", tmp_path / "c.csv", to="csv"))
    assert named(table[SET]) == [name.replace("=", "'=") for name in named(obs["tumour_stroma"])]
    for name in ("cells", "zones"):
        points = pd.read_parquet(export_result(slide, name, tmp_path / f"{name}.parquet", to="transcripts"))
        assert named(points[SET]) == expected(points.x_um, points.y_um)
        assert (points.in_excluded_region == (points[SET] == "fold")).all()
    assert "'=left, big" in set(pd.read_csv(export_result(slide, "cells", tmp_path / "t.csv", to="transcripts"))[SET])

    features = json.loads(export_result(slide, "cells", tmp_path / "c.geojson", to="geojson").read_text())["features"]
    found = {f["properties"]["label"]: f["properties"] for f in features}
    assert [found[n].get("metadata", {}).get(SET, "") for n in obs.label] == named(obs["tumour_stroma"])
    assert {facts["classification"]["name"] for facts in found.values()} == {"B", "T"}

    folder = export_result(slide, "cells", tmp_path / "baysor", to="baysor")
    molecules, stats = (pd.read_csv(folder / f"segmentation{part}.csv") for part in ("", "_cell_stats"))
    assert (named(molecules[SET]), named(stats[SET])) == (named(points[SET]), named(obs["tumour_stroma"]))
    with h5py.File(folder / "segmentation_counts.loom") as loom:
        assert loom["col_attrs/tumour_stroma"].asstr()[:].tolist() == named(stats[SET])


def test_the_regions_exports_add_up_to_the_whole_and_keep_cells_whole(slide, tmp_path):
    whole = anndata.read_h5ad(export_result(slide, "cells", tmp_path / "c.h5ad", to="h5ad"))
    files = {"h5ad": "c.h5ad", "transcripts": "t.parquet", "csv": "c.csv", "geojson": "c.json", "baysor": "b"}
    paths = zip(*(each_region(slide, "cells", tmp_path / file, to) for to, file in files.items()), strict=True)
    labels, ids = [], []
    for name, (h5ad, transcripts, csv, geojson, baysor) in zip(NAMES, paths, strict=True):
        data, points = anndata.read_h5ad(h5ad), pd.read_parquet(transcripts)
        assert set(named(data.obs["tumour_stroma"])) == {name if name in SHAPES else ""}
        assert (data.X != whole[data.obs_names].X).nnz == 0 and data.X.sum() == (points.label > 0).sum()
        assert set(named(points[SET][points.label == 0])) == set(named(data.obs["tumour_stroma"]))
        assert pd.read_csv(csv).label.tolist() == data.obs.label.tolist()
        assert {f["properties"]["label"] for f in json.loads(geojson.read_text())["features"]} == set(data.obs.label)
        assert pd.read_csv(baysor / "segmentation.csv").transcript_id.tolist() == points.transcript_id.tolist()
        stats = pd.read_csv(baysor / "segmentation_cell_stats.csv")
        assert stats.n_transcripts.tolist() == data.obs.n_transcripts.tolist()
        labels += data.obs.label.tolist()
        ids += points.transcript_id.tolist()
    assert sorted(labels) == whole.obs.label.tolist() and len(ids) == len(set(ids)) == 4000


@pytest.mark.parametrize("name", ["cells", "zones"])
def test_the_regions_images_are_cropped_and_add_up_to_the_whole(slide, tmp_path, name):
    whole = tifffile.imread(export_result(slide, name, tmp_path / "whole.tif", to="tiff"))
    total, shapes = np.zeros_like(whole), set()
    for path in each_region(slide, name, tmp_path / "l.tif", "tiff"):
        with tifffile.TiffFile(path) as tiff:
            part, facts = tiff.asarray(), tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
        top, left = (round(facts["Plane"][f"Position{axis}"] / facts["PhysicalSizeX"]) for axis in "YX")
        total[top : top + part.shape[0], left : left + part.shape[1]] += part
        shapes.add(part.shape)
    assert np.array_equal(total, whole) and whole.any() and len(shapes) == 4


def test_a_map_s_outlines_are_cut_at_the_region_s_edge(slide, tmp_path):
    def area(path):
        return sum(f["properties"]["measurements"]["area_um2"] for f in json.loads(path.read_text())["features"])

    areas = [area(path) for path in each_region(slide, "zones", tmp_path / "z.json", "geojson")]
    assert sum(areas) == pytest.approx(area(export_result(slide, "zones", tmp_path / "z.json", to="geojson")))
    assert 0 < areas[1] <= SHAPES["fold"].area + 0.1


def test_spatialdata_has_the_regions_and_can_hold_one_alone(slide, tmp_path):
    import spatialdata
    from spatialdata.transformations import get_transformation

    store = spatialdata.read_zarr(export_result(slide, "cells", tmp_path / "s.zarr", to="spatialdata"))
    points, shapes = store["transcripts"].compute(), store["regions_tumour_stroma"]
    assert named(points["tumour_stroma"]) == expected(points.x, points.y)
    assert dict(zip(shapes["name"], shapes.geometry, strict=True)) == SHAPES
    obs, pixels = store["table"].obs, store["image"]["scale0"]["image"].values

    path = export_result(slide, "cells", tmp_path / "s.zarr", to="spatialdata", region=f"{SET}/right", overwrite=True)
    alone, own = spatialdata.read_zarr(path), obs.label[obs["tumour_stroma"] == "right"].tolist()
    assert alone["table"].obs.label.tolist() == alone["cell_boundaries"].index.tolist() == own
    held = points.cell_id.isin(own) | ((points.cell_id == 0) & (points["tumour_stroma"] == "right"))
    assert alone["transcripts"].compute().transcript_id.tolist() == points.transcript_id[held].tolist()
    assert np.unique(alone["cell_labels"]).tolist() == [0, *own]
    assert alone["regions_tumour_stroma"]["name"].tolist() == ["right"]
    matrix = get_transformation(alone["image"], "global").to_affine_matrix(("y", "x"), ("y", "x"))
    (top, left), crop = (matrix[:2, 2] / 0.4).round().astype(int), alone["image"].values
    assert left > 500 and np.array_equal(crop, pixels[:, top : top + crop.shape[1], left : left + crop.shape[2]])


def test_a_set_of_regions_is_read_back_summed_up_and_drawn(slide, tmp_path):
    other = open_table(tmp_path, scatter(size=(440, 120)), image=slide.source.image.channels[0].path)
    read = situlab.import_regions(other, export_result(slide, SET, tmp_path / "r.geojson", to="geojson")).parts
    assert list(read) == list(SHAPES) and all((read[n] ^ SHAPES[n]).area < 1e-6 for n in SHAPES)
    table, points = pd.read_csv(export_result(slide, SET, tmp_path / "r.csv", to="csv")), scatter(4000, (440, 120))
    names = expected(points.x_location.astype("f4"), points.y_location.astype("f4"))
    assert table.n_transcripts.tolist() == pytest.approx([names.count(name) for name in SHAPES], abs=1)
    assert table.excluded.tolist() == [False, True, False]
    assert table.n_cells_cells.sum() == situlab.cell_table(slide, slide["cells"])[SET].count()
    image = tifffile.imread(export_result(slide, SET, tmp_path / "r.tif", to="tiff"))
    assert [image[int(y / 0.4), int(x / 0.4)] for x, y in ((40, 30), (80, 60), (350, 50), (200, 60))] == [1, 2, 3, 0]


def test_the_command_takes_a_region_and_says_when_its_name_is_not_enough(slide, tmp_path, capsys):
    command = ["export", str(slide.path), "--from", "cells", "--to", "csv", "-o", str(tmp_path / "c.csv"), "--region"]
    for region, message in (("right", f"SET/NAME: {SET}/right, sample/right"), ("liver", f"one of: {SET}/=left")):
        with pytest.raises(SystemExit):
            main([*command, region])
        assert message in capsys.readouterr().err and not (tmp_path / "c.csv").exists()
    main([*command, "fold"])
    assert set(pd.read_csv(tmp_path / "c.csv")[SET]) == {"fold"}


def test_regions_are_groups_for_explorer_and_ranger_takes_none_alone(tmp_path):
    table = scatter()
    work = open_bundle(tmp_path, table.assign(cell_id=table.x_location.astype(int) // 30 + 1))
    situlab.add_regions(work, "halves", {"a": shapely.box(0, 0, 30, 60), "b": shapely.box(30, 0, 60, 60)})
    groups = pd.read_csv(export_result(work, "vendor", tmp_path / "g.csv", to="explorer-groups"))
    assert groups[["cell_id", "group"]].to_numpy().tolist() == [[1, "a"], [2, "b"]]
    groups = pd.read_csv(export_result(work, "vendor", tmp_path / "b.csv", to="explorer-groups", region="b"))
    assert groups.cell_id.tolist() == [2]
    with pytest.raises(SitulabError, match="remakes the whole bundle"):
        export_result(work, "vendor", tmp_path / "r", to="ranger", region="a")


def test_a_table_of_genes_and_a_method_s_checks_are_written_as_csv(tmp_path):
    typed_cells(300, 12).write_h5ad(tmp_path / "cells.h5ad")
    work = situlab.open_section(tmp_path / "cells.h5ad", tmp_path / "work")
    kept = situlab.run_cells(work, situlab.VariableGenes(compare=True))
    for to, table in (("csv", kept.table), ("summary", kept.summary)):
        read = pd.read_csv(export_result(work, kept.name, tmp_path / f"{to}.csv", to=to), index_col=0)
        assert (read.index.tolist(), list(read)) == (table.index.tolist(), list(table))
    with pytest.raises(SitulabError, match="of the whole section"):
        export_result(work, kept.name, tmp_path / "r.csv", to="csv", region="a")
