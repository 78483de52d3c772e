"""Applying a map method to every tile, and joining the tiles into one pyramid."""

from dataclasses import astuple
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from situlab.engine.plan import Plan
from situlab.engine.schedule import Compute, run_tiles
from situlab.model.geometry import Box, Grid
from situlab.model.method import Mapper
from situlab.model.monitor import Monitor
from situlab.store.pyramid import create_pyramid, shrink_values

_CHUNK = 512


def map_box(plan: Plan[Mapper], box: Box, monitor: Monitor) -> tuple[np.ndarray, Grid]:
    """The map's values over `box`, computed with the method's margin."""
    window = plan.window(box, monitor)
    outer, inner = (Grid.covering(b, plan.method.pixel_um) for b in (window.box, box))
    values = plan.method.apply(window, plan.model, outer)
    values = values[inner.row - outer.row :, inner.column - outer.column :]
    return values[: inner.shape[0], : inner.shape[1]], inner


def _map_tile(plan: Plan[Mapper], box: Box, monitor: Monitor) -> dict[str, Any]:
    return {"values": map_box(plan, box, monitor)[0]}


def write_map(plan: Plan[Mapper], folder: Path, scratch: Path, *, compute: Compute, monitor: Monitor) -> dict[str, Any]:
    """Run a plan on the whole section, write the files of a `Map`, and return its details."""
    _, tiles = run_tiles(_map_tile, plan, scratch, compute=compute, monitor=monitor)
    pixel_um = plan.method.pixel_um
    # Starting on a chunk of the lattice keeps every level's pixels on their own lattice.
    covered = reduce(Box.union, (tile.box for tile in tiles), plan.section.bounds)
    grid = Grid.covering(Grid.covering(covered, pixel_um * _CHUNK).box, pixel_um)
    levels = create_pyramid(
        folder / "map.ome.zarr", grid, name=plan.method.name, dtype=np.float32, chunk=_CHUNK, fill=np.nan
    )
    chunks: set[tuple[int, int]] = set()
    sample = []
    for done, tile in enumerate(tiles):
        monitor.update("Merging tiles", done, len(tiles))
        part = Grid.covering(tile.box, pixel_um)
        top, left = part.row - grid.row, part.column - grid.column
        bottom, right = top + part.shape[0], left + part.shape[1]
        with np.load(tile.file) as arrays:
            levels[0][top:bottom, left:right] = values = arrays["values"]
        sample.append(values[np.isfinite(values)][:: len(tiles) // 4 + 1])
        rows, columns = range(top // _CHUNK, -(-bottom // _CHUNK)), range(left // _CHUNK, -(-right // _CHUNK))
        chunks |= {(row, column) for row in rows for column in columns}
    shrink_values(levels, chunks)
    limits = (0, float(np.quantile(known, 0.99)) if len(known := np.concatenate(sample)) else 1)
    return {"grid": astuple(grid), "limits": plan.method.limits or limits, "good": plan.method.good}
