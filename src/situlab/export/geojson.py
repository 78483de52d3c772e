"""Outlines as GeoJSON for QuPath, with classes and measurements."""

import json
import math
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from situlab.export.cell_columns import Classes
from situlab.export.polygons import cell_polygons, write_collection
from situlab.export.selection import Selection
from situlab.model.monitor import Monitor
from situlab.numerics.palette import class_colours
from situlab.numerics.polygons import class_polygons
from situlab.store.maps import Map
from situlab.store.results import Regions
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
    regions: Collection[str],
    only: Selection | None,
    pixel_um: float | None,
    monitor: Monitor,
) -> None:
    """Write a cell object for each outline, in the image's pixels, or in µm if there is none.

    The numbers in `table`, which has a row for each cell, become its measurements, and the columns `regions` its
    metadata.
    """
    numbers = table.select_dtypes(["number", "bool"])
    names = table["cell_id" if "cell_id" in table else "label"].to_numpy()
    classified = _classifications(classes) if classes else []
    places = {name: table[name].to_numpy(object) for name in regions}

    def features() -> Iterator[tuple[str, dict[str, Any]]]:
        for labels, shapes in cell_polygons(cells, monitor, unit_um=pixel_um or 1, decimals=2, only=only):
            rows = numbers.iloc[labels - 1].to_numpy(float, na_value=np.nan).tolist()
            for label, geometry, row in zip(labels.tolist(), shapely.to_geojson(shapes), rows, strict=True):
                # JSON has no NaN, and float32 values would print with digits that mean nothing.
                measured = {
                    name: value if value.is_integer() else float(f"{value:.7g}")
                    for name, value in zip(numbers.columns, row, strict=True)
                    if math.isfinite(value)
                }
                own = {"objectType": "cell", "name": str(names[label - 1]), "label": label, "measurements": measured}
                if within := {name: at[label - 1] for name, at in places.items() if isinstance(at[label - 1], str)}:
                    own["metadata"] = within
                yield geometry, own | (classified[classes.numbers[label]] if classes else {})

    _write(features(), path, pixel_um)


def _clipped(
    labels: np.ndarray, polygons: np.ndarray, only: Selection, side_um: float
) -> tuple[np.ndarray, np.ndarray]:
    """The selected pieces of polygons that are given in a map's pixels."""
    pieces, owner = shapely.get_parts(
        only.clip(shapely.transform(polygons, lambda xy: xy * side_um)), return_index=True
    )
    whole = shapely.area(pieces) > 0
    return labels[owner[whole]], shapely.transform(pieces[whole], lambda xy: xy / side_um)


def write_map(found: Map, path: Path, *, pixel_um: float | None, only: Selection | None, monitor: Monitor) -> None:
    """Write an annotation for each piece of a map's classes, in the image's pixels, or in µm if there is none."""
    side_um = found.grid.pixel_um
    scale = side_um / (pixel_um or 1)
    classified = _classifications(Classes(np.arange(len(found.classes) + 1), found.classes, class_colours(found)))

    def features() -> Iterator[tuple[str, dict[str, Any]]]:
        for traced in class_polygons(found, monitor):
            labels, polygons = _clipped(*traced, only, side_um) if only else traced
            texts = shapely.to_geojson(shapely.transform(polygons, lambda xy: (xy * scale).round(2)))
            areas = (shapely.area(polygons) * side_um**2).round(3).tolist()
            for label, geometry, area in zip(labels.tolist(), texts, areas, strict=True):
                own = {"objectType": "annotation", "label": label, "measurements": {"area_um2": area}}
                yield geometry, own | classified[label]

    _write(features(), path, pixel_um)


def write_regions(
    regions: Regions, path: Path, *, pixel_um: float | None, excluded: Collection[str], only: Selection | None
) -> None:
    """Write a named annotation for each region, in the image's pixels, or in µm if there is none."""
    classified = _classifications(Classes(np.zeros(0), regions.classes, class_colours(regions)))

    def features() -> Iterator[tuple[str, dict[str, Any]]]:
        for label, (name, shape) in enumerate(regions.parts.items(), 1):
            if not only or name == only.name:
                measured = {"area_um2": round(shape.area, 3), "excluded": int(name in excluded)}
                own = {"objectType": "annotation", "name": name, "label": label, "measurements": measured}
                yield (
                    shapely.to_geojson(shapely.transform(shape, lambda xy: xy / (pixel_um or 1))),
                    own | classified[label],
                )

    _write(features(), path, pixel_um)
