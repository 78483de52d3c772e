import gzip

import numpy as np
import pytest
from helpers import open_table, points_of, scatter, write_image

import situlab
from situlab import MissingAnswer, SitulabError

TABLE = scatter(50).assign(cell_id=np.arange(50) % 4 * 10**18, overlaps_nucleus=np.arange(50) % 2)
CLEAN = TABLE.to_csv(index=False)
VARIANTS = {
    "clean.csv": CLEAN,
    "semicolons and decimal commas.csv": TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas.csv": TABLE.to_csv(index=False, decimal=","),
    "tabs.TSV": TABLE.to_csv(index=False, sep="\t"),
    "spaces.txt": TABLE.to_csv(index=False, sep=" "),
    "byte-order mark.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "index column.csv": TABLE.to_csv(quoting=2),
    "title.csv": "Slide 4, region x\n\n" + CLEAN,
    "empty rows.csv": CLEAN.replace("\n", "\n\n,,,,,\n  \n"),
    "other names.csv": CLEAN.replace("feature_name,x_location,y_location", "Gene,X (µm),Y (µm)"),
    "padded.csv": CLEAN.replace(",", " , "),
    "words.csv": TABLE.assign(overlaps_nucleus=TABLE.overlaps_nucleus > 0).to_csv(index=False),
    "ids with a point.csv": CLEAN.replace(",EPCAM", ".0,EPCAM"),
    "packed.csv.gz": CLEAN,
}


def essence(work):
    points = points_of(work)
    columns = (points.id, points.x, points.y, points.gene, points.vendor_cell, points.nuclear)
    return (
        work.transcripts.census.model_dump(exclude={"features"}),
        [column.tolist() for column in columns],
        work["vendor"].table["cell_id"].to_pylist(),
    )


@pytest.mark.parametrize("name", VARIANTS)
def test_a_table_as_people_save_it_reads_as_the_clean_one(tmp_path, name):
    data = VARIANTS[name].encode()
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    work = situlab.open_section(tmp_path / name, tmp_path / "w")
    assert essence(work) == essence(open_table(tmp_path, TABLE))
    assert work.transcripts.genes == ["7-Sep", "EPCAM", "NA", "NANOG", "NEGR1"]
    assert work["vendor"].table["cell_id"].to_pylist() == [str(n * 10**18) for n in (1, 2, 3)]


def test_zero_is_a_cell_only_where_minus_one_is_none(tmp_path):
    work = open_table(tmp_path, scatter(6).assign(cell_id=[-1, 0, 0, 10, 9, -1]))
    assert work["vendor"].table["cell_id"].to_pylist() == ["0", "9", "10"]
    assert "vendor-nuclei" not in work.segmentations


def test_units_and_pixel_size_are_asked_for_and_remembered(tmp_path):
    table = scatter().rename(columns={"x_location": "x", "y_location": "y"})
    image = write_image(tmp_path / "plain.tif", np.ones((60, 90), np.uint8))
    for told, option in (({}, "pixel_size_um"), ({"pixel_size_um": 0.5}, "units")):
        with pytest.raises(MissingAnswer) as asked:
            open_table(tmp_path, table, image=image, **told)
        assert asked.value.option == option
        assert not (tmp_path / "work").exists()
    work = open_table(tmp_path, table, image=image, pixel_size_um=0.5, units="px")
    assert points_of(work).x.max() == pytest.approx(table.x.max() / 2)
    assert situlab.open_section(tmp_path / "table.parquet", work.path).id == work.id
    with pytest.raises(SitulabError, match="another pixel size, unit"):
        situlab.open_section(tmp_path / "table.parquet", work.path, pixel_size_um=0.6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b,gene\n1,2,G\n", "no coordinate columns.*Its columns are: a, b, gene"),
        ("x_um,y_um\n1,2\n", "no gene column"),
        ("x_um,X_um,y_um,gene\n1,1,2,G\n", "2 columns for x"),
        ("x_um,y_px,gene\n1,2,G\n", "differ in unit"),
        ("x_um,y_um,gene\n", "no usable transcripts|Empty CSV"),
        ("x_um,y_um,gene,qv\n1,2,G,3\n", "1 low quality"),
        ("x_um,y_um,gene\n1,2,G\n3,4", "Expected 3 columns"),
        ("x_um,y_um,gene\n1,two,G\n", "invalid value 'two'"),
        ("transcript_id,x_um,y_um,gene\n2.8E+14,1,2,G\n", "whole number in every row"),
        ("x_um,y_um,gene,cell_id\n1,2,G,1.12825E+17\n", "rounded ids"),
    ],
)
def test_a_bad_table_gets_a_message_and_leaves_no_workspace(tmp_path, content, message):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(SitulabError, match=message):
        situlab.open_section(tmp_path / "t.csv", tmp_path / "work")
    assert not (tmp_path / "work").exists()


def test_points_that_miss_the_image_are_refused(tmp_path):
    image = write_image(tmp_path / "a.tif", np.ones((60, 90), np.uint8), 0.2125)
    with pytest.raises(SitulabError, match=r"do not overlap.*Check the pixel size"):
        open_table(tmp_path, scatter(), image=image)
    assert not (tmp_path / "work").exists()


def test_a_folder_with_two_images_asks_which(tmp_path):
    scatter().to_parquet(tmp_path / "t.parquet")
    for name in ("a.tif", "b.tif"):
        write_image(tmp_path / name, np.ones((60, 90), np.uint8), 1)
    with pytest.raises(SitulabError, match=r"several images: a\.tif, b\.tif"):
        situlab.open_section(tmp_path)
    assert situlab.open_section(tmp_path, image=tmp_path / "b.tif").source.image.channels[0].path.name == "b.tif"
