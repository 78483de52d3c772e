import pickle

import numpy as np
import pytest
import tifffile
from helpers import write_image

import situlab
from situlab.model.geometry import Box
from situlab.readers.images import describe_tiff, join_channels
from situlab.store.images import open_image

PIXELS = np.random.default_rng(0).integers(0, 4000, (3, 150, 203), np.uint16)


def opened(path):
    facts = describe_tiff(path)
    return open_image(join_channels([facts], facts.pixel_um or 1))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">"},
        {"compression": "zlib", "rowsperstrip": 7},
        {"tile": (64, 48)},
        {"tile": (64, 64), "compression": "jpeg2000"},
    ],
)
def test_a_window_is_the_file_s_pixels_with_zeros_beyond(tmp_path, options):
    image = pickle.loads(pickle.dumps(opened(write_image(tmp_path / "a.tif", PIXELS[0], 0.5, **options))))
    assert np.array_equal(
        image.channels["DAPI"].read(0, range(-5, 100), range(130, 210)), np.pad(PIXELS[0], 10)[5:110, 140:220]
    )


def test_stored_levels_are_used_and_missing_ones_are_means(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        tiff.write(PIXELS[0], subifds=1, tile=(64, 64))
        tiff.write(PIXELS[1, :75, :101], subfiletype=1, tile=(64, 64))
    plane = opened(tmp_path / "a.ome.tif").channels["DAPI"]
    assert np.array_equal(plane.read(1, range(75), range(101)), PIXELS[1, :75, :101])
    assert plane.read(2, range(3, 4), range(5, 6)).item() == int(PIXELS[1, 6:8, 10:12].mean())


def test_channels_are_named_with_dapi_first_and_a_stack_is_projected(tmp_path):
    image = opened(write_image(tmp_path / "c.tif", PIXELS, 0.5, ["18S", "DAPI", "CD45"], "CYX"))
    assert list(image.channels) == ["DAPI", "18S", "CD45"]
    means, grid = image.read("DAPI", Box(10, 20, 11, 21), factor=2)
    assert (means.item(), grid.box) == (PIXELS[1, 40:42, 20:22].mean(), Box(10, 20, 11, 21))
    stack = opened(write_image(tmp_path / "z.tif", PIXELS, 0.5, axes="ZYX"))
    assert np.array_equal(stack.channels["DAPI"].read(0, range(150), range(203)), PIXELS.max(axis=0))


def test_the_pixel_size_comes_from_ome_or_imagej_but_not_from_print_resolution(tmp_path):
    size = {"PhysicalSizeX": 325, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 325, "PhysicalSizeYUnit": "nm"}
    tifffile.imwrite(tmp_path / "a.ome.tif", PIXELS[0], metadata=size)
    tifffile.imwrite(tmp_path / "b.tif", PIXELS[0], imagej=True, resolution=(4, 4), metadata={"unit": "um"})
    tifffile.imwrite(tmp_path / "c.tif", PIXELS[0], resolution=(300, 300), resolutionunit="INCH")
    assert [describe_tiff(path).pixel_um for path in sorted(tmp_path.iterdir())] == [pytest.approx(0.325), 0.25, None]


def test_planes_of_unknown_meaning_are_refused(tmp_path):
    with pytest.raises(situlab.SitulabError, match="channels or z planes"):
        describe_tiff(write_image(tmp_path / "a.tif", PIXELS))
