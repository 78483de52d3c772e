import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage

from situlab.model.geometry import Box, Grid
from situlab.numerics.fastmath import exp2, log2
from situlab.numerics.raster import fill_outlines, nearest_labels, trace_outlines
from situlab.numerics.shapes import hull_outlines, majority_outlines

rasters = arrays(np.uint32, (9, 13), elements=st.sampled_from([0, 0, 1, 2, 70_000]))


def polygons(outlines):
    return [shapely.Polygon(ring) for ring in np.split(outlines.xy, outlines.offsets[1:-1]) if len(ring)]


@given(rasters)
def test_outlines_are_valid_and_give_the_raster_back_but_for_holes(raster):
    grid = Grid(0.2125, -40, 7000, raster.shape)
    outlines = trace_outlines(raster, grid)
    assert all(polygon.is_valid for polygon in polygons(outlines))
    again = fill_outlines(outlines, grid)
    assert np.array_equal(again[raster > 0], raster[raster > 0])
    assert not again[~ndimage.binary_fill_holes(raster > 0)].any()


@given(rasters, st.floats(0, 8))
def test_growth_reaches_as_far_as_the_distance_transform_says(raster, reach):
    raster = raster * (np.arange(raster.size).reshape(raster.shape) % 7 == 0)
    grown = nearest_labels(raster.astype(np.uint32), reach)
    nearest = ndimage.distance_transform_edt(raster == 0) if raster.any() else np.full(raster.shape, np.inf)
    assert np.array_equal(grown > 0, nearest <= reach)
    for label in np.unique(grown[grown > 0]):
        assert np.allclose(ndimage.distance_transform_edt(raster != label)[grown == label], nearest[grown == label])


def test_hulls_recover_the_area_that_the_points_came_from():
    xy = np.random.default_rng(0).uniform(0, 6, (200 * 25, 2))
    area = hull_outlines(*xy.T, np.repeat(np.arange(200) + 1, 25)).measure(200)[0]
    assert area.mean() == pytest.approx(36, rel=0.08)


def test_where_cells_overlap_the_outline_shows_the_majority():
    rng = np.random.default_rng(0)
    xy = np.vstack([rng.uniform(10, 22, (600, 2)), rng.uniform((16, 10), (30, 22), (150, 2)), [[14, 14]]])
    box = Box(0, 0, 40, 30)
    outlines = majority_outlines(*xy.T, np.repeat([1, 2, 3], [600, 150, 1]), box=box)
    grid = Grid.covering(box, 0.5)
    assert sorted(outlines.label) == [1, 2, 3]
    assert grid.sample(fill_outlines(outlines, grid), np.array([19, 26, 35]), np.full(3, 16)).tolist() == [1, 2, 0]


@given(st.floats(1e-20, 1e20))
def test_fast_logarithms_and_powers_have_four_digits(x):
    assert log2(x) == pytest.approx(np.log2(x), abs=2e-4)
    assert exp2(np.log2(x)) == pytest.approx(x, rel=2e-4)
