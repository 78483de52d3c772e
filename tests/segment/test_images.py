"""The methods that read the stain."""

import numpy as np
import pytest
import tifffile
from helpers import f1, missing, write_image
from scipy import ndimage

import situlab
from situlab import Cellpose, Nuclei, Watershed
from situlab.engine.tiles import Tiling
from situlab.model.geometry import Grid
from situlab.numerics.label_raster import draw_labels
from situlab.segment.cellpose import _find_weights, import_cellpose, load_model

# x, y, radius and brightness: bright ones that touch beside large dim ones, some of them on tile borders.
NUCLEI = [
    (x + dx, y + dy, radius, brightness)
    for x in (30, 80, 125, 170)
    for y in (30, 75, 128)
    for dx, dy, radius, brightness in ((0, 0, 3, 1), (6, 0.5, 3, 0.9), (1, 12, 5.5, 0.3))
]


def stain(pixel_um, nuclei=NUCLEI):
    """An image from 0 to about 1, whose right half is empty, and its true labels."""
    grid = Grid.covering(situlab.Box(0, 0, 400, 160), pixel_um)
    x, y = grid.centres(*np.ogrid[: grid.shape[0], : grid.shape[1]])
    labels = np.zeros(grid.shape, np.uint16)
    for number, (cx, cy, radius, _) in enumerate(nuclei, 1):
        labels[(x - cx) ** 2 + (y - cy) ** 2 < radius**2] = number
    image = ndimage.gaussian_filter(np.array([0, *(n[3] for n in nuclei)], np.float32)[labels], 0.35 / pixel_um)
    return (image + 0.04 + np.random.default_rng(0).normal(0, 0.012, grid.shape)).clip(0), labels


def segment(tmp_path, pixels, pixel_um, method, axes=None, **options):
    work = situlab.open_section(write_image(tmp_path / "a.tif", pixels, pixel_um, axes=axes), tmp_path / "work")
    cells = situlab.run_method(work, method, **options)
    return cells, draw_labels(cells, work.section.image.grid)


@pytest.mark.parametrize(
    ("pixel_um", "top", "dtype"), [(0.1, 3000, "u2"), (0.2125, 20, "u1"), (0.65, 1, "f4"), (1, 50_000, "u2")]
)
def test_touching_and_dim_nuclei_are_found_at_any_pixel_size_and_depth(tmp_path, pixel_um, top, dtype):
    image, truth = stain(pixel_um)
    cells, labels = segment(tmp_path, (image * top).astype(dtype), pixel_um, Nuclei())
    assert cells.n_cells == len(NUCLEI)
    assert f1(labels.ravel(), truth.ravel()) > 0.85


@pytest.mark.parametrize("zoom", [1, 2])
def test_a_lymphocyte_and_a_nucleus_three_times_as_wide_are_found_together(tmp_path, zoom):
    pairs = [
        (x + dx, y, radius, brightness)
        for x in range(25, 380, 45)
        for y in (30, 80, 130)
        for dx, radius, brightness in ((0, 7.5, 0.5), (10.5, 2.5, 1))
    ]
    image, truth = stain(0.25, pairs)
    cells, labels = segment(tmp_path, (image * 1000).astype("u2"), 0.25 * zoom, Nuclei())
    assert cells.n_cells == len(pairs)
    assert f1(labels.ravel(), truth.ravel()) > 0.9


def test_nuclei_in_different_planes_of_a_stack_are_all_found(tmp_path):
    planes = np.stack([stain(0.5, NUCLEI[start::2])[0] for start in (0, 1)])
    assert segment(tmp_path, (planes * 1000).astype("u2"), 0.5, Nuclei(), "ZYX")[0].n_cells == len(NUCLEI)


@pytest.mark.parametrize("method", [Nuclei(), Watershed()], ids=lambda method: method.name)
@pytest.mark.parametrize("noise", [0, 1000])
def test_an_empty_image_has_no_nuclei(tmp_path, method, noise):
    assert segment(tmp_path, (stain(1, [])[0] * noise + 100).astype("u2"), 1, method)[0].n_cells == 0


def test_the_watershed_splits_touching_nuclei(tmp_path):
    image, truth = stain(0.425, [nucleus for nucleus in NUCLEI if nucleus[2] == 3])
    cells, labels = segment(tmp_path, (image * 1000).astype("u2"), 0.425, Watershed())
    assert cells.n_cells == 24
    assert f1(labels.ravel(), truth.ravel()) > 0.85


def test_nuclei_that_people_labelled_are_found(shared, tmp_path):
    image, truth = (tifffile.imread(shared / "nuclei_dsb2018" / name) for name in ("image.tif", "labels.tif"))
    # The data have no pixel size. At this one, their nuclei are 8 µm across.
    cells, labels = segment(tmp_path, image, 0.35, Nuclei())
    assert cells.n_cells == pytest.approx(125, rel=0.1)
    assert f1(labels.ravel(), truth.ravel()) > 0.82


def test_an_unknown_channel_is_named(work):
    with pytest.raises(situlab.SitulabError, match=r"no channel 'CD45'\. It has: DAPI"):
        situlab.run_method(work, Nuclei(channel="CD45"))


@pytest.fixture
def cellpose(monkeypatch, tmp_path):
    """The real library, but for the network, which gives the flows of the bright patches that it is shown."""
    try:
        models = import_cellpose()
    except situlab.SitulabError:
        missing("the cellpose extra")
    import torch
    from cellpose import dynamics

    calls = {"loads": [], "brightest": []}

    class Network(torch.nn.Module):
        def __init__(self, dtype):
            super().__init__()
            self.dtype, self.device = dtype, torch.device("cpu")

        def load_model(self, path, device):
            calls["loads"].append(path)

        def forward(self, batch):
            outputs = []
            for image in batch[:, 0].numpy():
                calls["brightest"].append(image.max())
                masks = ndimage.label(ndimage.binary_opening(image > 0.5, iterations=2))[0]
                flows = dynamics.labels_to_flows([masks])[0] if masks.any() else np.zeros((4, *masks.shape))
                outputs.append([5 * flows[-2], 5 * flows[-1], np.where(masks, 5, -5)])
            return torch.tensor(np.array(outputs), dtype=torch.float32), torch.zeros(len(batch), 256)

    monkeypatch.setattr(models, "CPSAM", Network)
    monkeypatch.setattr(models, "get_backbone", lambda _: "sam_vitl")
    (tmp_path / "own").write_bytes(b"weights")
    load_model.cache_clear()
    return calls


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_cellpose_is_loaded_once_skips_blank_tiles_and_leaves_no_seams(cellpose, tmp_path):
    image, truth = stain(0.5, NUCLEI[::3])
    method, compute = Cellpose(model=str(tmp_path / "own"), diameter_um=12), situlab.Compute(tiling=Tiling(1))
    cells, labels = segment(tmp_path, (image * 1000).astype("u2"), 0.5, method, compute=compute)
    assert cells.n_cells == 12
    assert f1(labels.ravel(), truth.ravel()) > 0.85
    assert cellpose["loads"] == [str(tmp_path / "own")]
    # Four of the eight tiles have nuclei, and Cellpose cuts each into at most nine pieces.
    assert len(cellpose["brightest"]) <= 4 * 9
    assert min(cellpose["brightest"]) < 0.3, "an empty piece must stay dark, and not be scaled on its own"


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_cellpose_gets_published_weights_by_path_and_refuses_an_unknown_name(cellpose, work, tmp_path, monkeypatch):
    with pytest.raises(situlab.SitulabError, match="no Cellpose model 'cyto3'"):
        situlab.run_method(work, Cellpose(model="cyto3"))
    asked = []
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *where: asked.append(where) or tmp_path / "own")
    assert situlab.estimate_cost(work, Cellpose()).seconds > 0
    assert (asked, cellpose["loads"]) == ([("mouseland/cellpose-sam", "cpsam")], [str(tmp_path / "own")])
    assert len(cellpose["brightest"]) == 1


@pytest.mark.parametrize("name", ["cpsam", "my liver model"])
def test_cellpose_s_own_folder_of_models_is_used(tmp_path, monkeypatch, name):
    (tmp_path / name).write_bytes(b"weights")
    monkeypatch.setenv("CELLPOSE_LOCAL_MODELS_PATH", str(tmp_path))
    assert _find_weights(name) == tmp_path / name
