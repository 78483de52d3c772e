import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from situlab.model.geometry import Box, Grid
from situlab.model.outlines import Outlines

grids = st.builds(
    Grid,
    st.sampled_from([0.2125, 0.5, 4.0]),
    st.integers(-9000, 9000),
    st.integers(-9000, 9000),
    st.tuples(st.integers(1, 120_000), st.integers(1, 60_000)),
)


def test_the_origin_is_the_corner_of_the_first_pixel():
    rows, columns = Grid(0.5, 0, 0, (4, 4)).locate(np.array([0, 0.49, 0.5, -0.01]), np.array([0.99, 1, 0, 0]))
    assert (rows.tolist(), columns.tolist()) == ([1, 2, 0, 0], [0, 0, 1, -1])


@given(grids)
def test_a_grid_survives_the_trip_through_its_box(grid):
    assert Grid.covering(grid.box, grid.pixel_um) == grid


@given(grids)
def test_a_halvable_grid_covers_the_old_and_halves_exactly(grid):
    grown = grid.halvable(pad=True)
    assert grown.box.union(grid.box) == grown.box
    assert all(n % 2 ** (grown.n_levels - 1) == 0 for n in (grown.row, grown.column, *grown.shape))


def test_boxes_that_miss_share_no_area():
    assert Box(0, 0, 1, 1).clip(Box(5, 5, 9, 9)).area == 0


def test_areas_and_centres_agree_with_shapely_far_from_the_origin():
    rings = [
        np.array([[0, 0], [8, 0], [8, 2], [2, 2], [2, 6], [0, 6]]) + 20_000,
        np.array([[0, 0], [0, 3], [4, 0]]) - 50,
    ]
    area, x, y = Outlines.from_sizes(np.array([1, 3]), np.array([6, 3]), np.vstack(rings)).measure(3)
    for cell, ring in zip((0, 2), rings, strict=True):
        polygon = shapely.Polygon(ring)
        assert (area[cell], x[cell], y[cell]) == pytest.approx((polygon.area, polygon.centroid.x, polygon.centroid.y))
    assert area[1] == 0
    assert np.isnan(x[1])
