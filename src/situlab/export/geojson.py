"""Outlines as GeoJSON, in the form that QuPath and Xenium Ranger read."""

import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from situlab.model.monitor import Monitor
from situlab.store.files import read_batches
from situlab.store.maps import Map
from situlab.store.segmentation import Segmentation, outlines_of


def _write(features: Iterable[str], path: Path, pixel_um: float | None) -> None:
    head = {"type": "FeatureCollection", "units": "pixels" if pixel_um else "microns", "pixel_size_um": pixel_um}
    with path.open("w", encoding="utf-8") as file:
        file.write(json.dumps(head)[:-1] + ', "features": [')
        file.writelines(f"{',' if number else ''}\n{feature}" for number, feature in enumerate(features))
        file.write("\n]}\n")


def _cell_features(cells: Segmentation, pixel_um: float | None, monitor: Monitor) -> Iterator[str]:
    n_batches = len(cells.outline_boxes)
    for number in range(n_batches):
        monitor.update("Writing outlines", number, n_batches)
        # All the rings of a cell are in one batch.
        outlines = outlines_of(read_batches(cells.folder / "outlines.arrow", [number])[0])
        outlines = outlines.take(np.argsort(outlines.label, kind="stable"))
        rings = np.split((outlines.xy.astype(float) / (pixel_um or 1)).round(2), outlines.offsets[1:-1])
        for label, group in groupby(zip(outlines.label.tolist(), rings, strict=True), key=lambda pair: pair[0]):
            parts = [[[*ring.tolist(), ring[0].tolist()]] for _, ring in group]
            geometry = {"type": "MultiPolygon", "coordinates": parts}
            if len(parts) == 1:
                geometry = {"type": "Polygon", "coordinates": parts[0]}
            properties = {"objectType": "cell", "name": str(label), "label": label}
            yield json.dumps({"type": "Feature", "geometry": geometry, "properties": properties}, separators=(",", ":"))


def _region_features(classes: Map, pixel_um: float | None, monitor: Monitor) -> Iterator[str]:
    import shapely

    from situlab.numerics.polygons import class_polygons

    scale = classes.grid.pixel_um / (pixel_um or 1)
    properties = [
        json.dumps({"objectType": "annotation", "label": label, "classification": {"name": name}})
        for label, name in enumerate(["", *classes.classes])
    ]
    for labels, polygons in class_polygons(classes, monitor):
        texts = shapely.to_geojson(shapely.transform(polygons, lambda xy: (xy * scale).round(2)))
        for label, text in zip(labels, texts, strict=True):
            yield f'{{"type":"Feature","geometry":{text},"properties":{properties[label]}}}'


def write_geojson(result: Segmentation | Map, path: Path, *, pixel_um: float | None, monitor: Monitor) -> None:
    """Write a feature for each cell, or each piece of a class: in the image's pixels, or in µm if there is none."""
    if isinstance(result, Map):
        _write(_region_features(result, pixel_um, monitor), path, pixel_um)
    else:
        _write(_cell_features(result, pixel_um, monitor), path, pixel_um)
