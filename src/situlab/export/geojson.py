"""Outlines as GeoJSON, in the form that QuPath and Xenium Ranger read."""

import json
from itertools import groupby
from pathlib import Path

import numpy as np

from situlab.model.monitor import Monitor
from situlab.store.files import read_batches
from situlab.store.segmentation import Segmentation, outlines_of


def write_geojson(cells: Segmentation, path: Path, *, pixel_um: float | None, monitor: Monitor) -> None:
    """Write a feature for each cell with an outline: in the image's pixels, or in µm if there is no image."""
    n_batches = len(cells.outline_boxes)
    head = {
        "type": "FeatureCollection",
        "units": "pixels" if pixel_um else "microns",
        "pixel_size_um": pixel_um,
    }
    with path.open("w", encoding="utf-8") as file:
        file.write(json.dumps(head)[:-1] + ', "features": [')
        separator = "\n"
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
                feature = {"type": "Feature", "geometry": geometry, "properties": properties}
                file.write(separator + json.dumps(feature, separators=(",", ":")))
                separator = ",\n"
        file.write("\n]}\n")
