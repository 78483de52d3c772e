"""Outlines as GeoJSON for QuPath, with classes and measurements."""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from situlab.export.cell_columns import Classes
from situlab.export.polygons import cell_polygons, write_collection
from situlab.model.monitor import Monitor
from situlab.numerics.palette import class_colours
from situlab.numerics.polygons import class_polygons
from situlab.store.maps import Map
from situlab.store.segmentation import Segmentation

if TYPE_CHECKING:
    import pandas as pd


def _write(features: Iterable[tuple[str, dict[str, Any]]], path: Path, pixel_um: float | None) -> None:
    texts = (
        f'{{"type":"Feature","geometry":{geometry},"properties":{json.dumps(properties, separators=(",", ":"))}}}'
        for geometry, properties in features
    )
    write_collection(path, texts, units="pixels" if pixel_um else "microns", pixel_size_um=pixel_um)


def _classifications(classes: Classes) -> list[dict[str, Any]]:
    """The properties that give no class, and then each one."""
    pairs = zip(classes.names, classes.rgb.tolist(), strict=True)
    return [{}, *({"classification": {"name": name, "color": rgb}} for name, rgb in pairs)]


def write_cells(
    cells: Segmentation,
    path: Path,
    *,
    table: "pd.DataFrame",
    classes: Classes | None,
    pixel_um: float | None,
    monitor: Monitor,
) -> None:
    """Write a cell object for each outline, in the image's pixels, or in µm if there is none.

    The numbers in `table`, which has a row for each cell, become its measurements.
    """
    numbers = table.select_dtypes(["number", "bool"])
    names = table["cell_id" if "cell_id" in table else "label"].to_numpy()
    classified = _classifications(classes) if classes else []

    def features() -> Iterator[tuple[str, dict[str, Any]]]:
        for labels, shapes in cell_polygons(cells, monitor, unit_um=pixel_um or 1, decimals=2):
            rows = numbers.iloc[labels - 1].to_numpy(float, na_value=np.nan).tolist()
            for label, geometry, row in zip(labels.tolist(), shapely.to_geojson(shapes), rows, strict=True):
                # JSON has no NaN, and float32 values would print with digits that mean nothing.
                measured = {
                    name: value if value.is_integer() else float(f"{value:.7g}")
                    for name, value in zip(numbers.columns, row, strict=True)
                    if math.isfinite(value)
                }
                own = {"objectType": "cell", "name": str(names[label - 1]), "label": label, "measurements": measured}
                yield geometry, own | (classified[classes.numbers[label]] if classes else {})

    _write(features(), path, pixel_um)


def write_regions(found: Map, path: Path, *, pixel_um: float | None, monitor: Monitor) -> None:
    """Write an annotation for each piece of a map's classes, in the image's pixels, or in µm if there is none."""
    side_um = found.grid.pixel_um
    scale = side_um / (pixel_um or 1)
    classified = _classifications(Classes(np.arange(len(found.classes) + 1), found.classes, class_colours(found)))

    def features() -> Iterator[tuple[str, dict[str, Any]]]:
        for labels, polygons in class_polygons(found, monitor):
            texts = shapely.to_geojson(shapely.transform(polygons, lambda xy: (xy * scale).round(2)))
            areas = (shapely.area(polygons) * side_um**2).round(3).tolist()
            for label, geometry, area in zip(labels.tolist(), texts, areas, strict=True):
                own = {"objectType": "annotation", "label": label, "measurements": {"area_um2": area}}
                yield geometry, own | classified[label]

    _write(features(), path, pixel_um)
