"""A segmentation and its section as a SpatialData store, whose points are made a partition at a time."""

import re
import uuid
import warnings
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

import anndata
import dask
import numpy as np
import pandas as pd
import shapely
import zarr

from situlab.export.folders import describe
from situlab.export.labels import LabelImage
from situlab.export.polygons import cell_polygons
from situlab.export.selection import Places, Selection
from situlab.export.spatial_rasters import add_image, add_labels
from situlab.model.errors import SitulabError
from situlab.model.monitor import Monitor
from situlab.model.section import Image
from situlab.store.files import gather
from situlab.store.results import Regions
from situlab.store.segmentation import Segmentation

_LABELS, _SHAPES = "cell_labels", "cell_boundaries"


def require_spatialdata() -> None:
    """Import the library, or say how to get it."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "pkg_resources is deprecated")
            import spatialdata  # noqa: F401
    except ImportError as error:
        raise SitulabError(
            f"Writing SpatialData needs its library ({error}). Install it: pip install 'situlab[spatialdata]'"
        ) from error


def _allowed(names: Iterable[str], taken: Collection[str] = ()) -> list[str]:
    """Names with only the characters that SpatialData allows, which differ in more than their case."""
    used, allowed = {name.lower() for name in taken}, []
    for given in names:
        name = re.sub(r"[^\w.-]", "_", given)
        name = f"x{name}" if name in (".", "..", "_index") or name.startswith("__") else name
        while name.lower() in used:
            name += "_"
        used.add(name.lower())
        allowed.append(name)
    return allowed


class _Partitions:
    """Makes the points for dask, a run of blocks at a time."""

    def __init__(self, cells: Segmentation, places: Places, only: Selection | None, monitor: Monitor) -> None:
        self._cells, self._monitor, self._token, self._done = cells, monitor, uuid.uuid4().hex, 0
        self._places, self._only = places, only
        self.runs = [run for run in cells.transcripts.runs() if not only or self._has_any(run, only)]
        self.starts = [int(cells.transcripts.block_starts[run[0]]) for run in self.runs]

    def __dask_tokenize__(self) -> str:
        return self._token

    def _has_any(self, run: np.ndarray, only: Selection) -> bool:
        index = self._cells.transcripts
        self._monitor.update("Finding the region's transcripts", int(index.block_starts[run[0]]), len(index))
        x, y = (gather(index.batches(run), axis, np.float32) for axis in "xy")
        return bool(only.holds(x, y, gather(self._cells.label_batches(run), "label", np.uint32)).any())

    def frame(self, run: np.ndarray, start: int) -> pd.DataFrame:
        index = self._cells.transcripts
        batches = index.batches(run)
        ids = gather(batches, "id", np.uint64)
        columns = {axis: gather(batches, axis, np.float32) for axis in ("xyz" if index.has_z else "xy")} | {
            "transcript_id": ids,
            "feature_name": pd.Categorical.from_codes(gather(batches, "gene", np.uint16), index.genes),
            "cell_id": gather(self._cells.label_batches(run), "label", np.uint32),
        }
        frame = pd.DataFrame(columns, pd.RangeIndex(start, start + len(ids)))
        if self._only:
            frame = frame.iloc[np.flatnonzero(self._only.holds(columns["x"], columns["y"], columns["cell_id"]))]
        regions = self._places(frame["x"].to_numpy(), frame["y"].to_numpy(), [*columns, "z"])
        return frame.assign(**dict(zip(_allowed(regions, columns), regions.values(), strict=True)))

    def __call__(self, number: int) -> pd.DataFrame:
        self._monitor.update("Writing transcripts", self._done, len(self.runs))
        self._done += 1
        return self.frame(self.runs[number], self.starts[number])


def _points(cells: Segmentation, places: Places, only: Selection | None, monitor: Monitor) -> Any | None:
    import dask.dataframe as dd
    from spatialdata.models import PointsModel

    if not (parts := _Partitions(cells, places, only, monitor)).runs:
        return None
    divisions, empty = (*parts.starts, len(cells.transcripts) - 1), parts.frame(np.zeros(0, int), 0)
    points = dd.from_map(parts, range(len(parts.runs)), meta=empty, divisions=divisions)
    return PointsModel.parse(points, feature_key="feature_name", instance_key="cell_id", sort=True)


def _shapes(cells: Segmentation, only: Selection | None, monitor: Monitor) -> Any | None:
    """Outlines by label, or circles for cells that have only a position. None if there are neither."""
    from geopandas import GeoDataFrame
    from spatialdata.models import ShapesModel

    if cells.given:
        placed = cells.table.select(["label", "x_um", "y_um", "area_um2"]).to_pandas().dropna()
        placed = placed[only.labels[placed["label"]]] if only else placed
        labels, geometry = placed["label"].to_numpy(), shapely.points(placed[["x_um", "y_um"]].to_numpy())
        columns = {"radius": np.sqrt(placed["area_um2"].to_numpy() / np.pi)}
    else:
        batches = [(np.zeros(0, int), np.zeros(0, object)), *cell_polygons(cells, monitor, only=only)]
        (labels, geometry), columns = map(np.concatenate, zip(*batches, strict=True)), {}
    if not len(labels):
        return None
    return ShapesModel.parse(GeoDataFrame({"geometry": geometry} | columns, labels.astype(np.uint32)).sort_index())


def _region_shapes(regions: Regions, only: Selection | None) -> Any | None:
    """A set's regions by label. Beside one region alone, only those that reach into it."""
    from geopandas import GeoDataFrame
    from spatialdata.models import ShapesModel

    shapes = np.array(list(regions.parts.values()))
    frame = GeoDataFrame({"geometry": shapes, "name": regions.classes}, np.arange(len(shapes)) + 1)
    if only:
        own = only.regions.id == regions.id
        frame = frame[frame["name"] == only.name if own else shapely.area(only.clip(shapes)) > 0]
    return ShapesModel.parse(frame) if len(frame) else None


def _table(data: anndata.AnnData, element: str) -> anndata.AnnData:
    from spatialdata import sanitize_table
    from spatialdata.models import TableModel

    data.uns.pop("spatial", None)  # The store has the image itself.
    sanitize_table(data)
    # `region`, the usual name, is often a column of anatomy.
    key = "region"
    while key in data.obs.columns.str.lower():
        key += "_element"
    data.obs[key] = pd.Categorical.from_codes(np.zeros(data.n_obs, int), pd.Index([element], dtype=object))
    return TableModel.parse(data, region=element, region_key=key, instance_key="label")


def write_spatialdata(
    cells: Segmentation,
    path: Path,
    *,
    image: Image | None,
    labels: LabelImage | None,
    make_table: Callable[[], anndata.AnnData],
    regions: Collection[Regions],
    places: Places,
    only: Selection | None,
    monitor: Monitor,
) -> None:
    """Write whichever elements there are, in µm. The table describes the labels, or the shapes if there are none."""
    from spatialdata import SpatialData

    facts = {"unit": "µm" if cells.calibrated else "unknown"} | describe(cells, str(only) if only else None)
    store = SpatialData(attrs={"situlab": facts})

    def add(name: str, element: Any | None) -> None:
        """Write an element and let it go, so that only one is in memory at a time."""
        if element is not None:
            store[name] = element
            store.write_element(name)
            del store[name]

    # One partition at a time, so that memory does not grow with the computer's cores.
    with (
        dask.config.set(scheduler="synchronous"),
        anndata.settings.override(allow_write_nullable_strings=True),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "The table is annotating")  # What it describes is not in memory.
        warnings.filterwarnings("ignore", "zarr v3 autosharding")
        store.write(path, consolidate_metadata=False)
        add(_SHAPES, _shapes(cells, only, monitor))
        for name, kept in zip(_allowed(f"regions_{kept.name}" for kept in regions), regions, strict=True):
            add(name, _region_shapes(kept, only))
        add("transcripts", _points(cells, places, only, monitor))
        has_cells = only.labels.any() if only else cells.n_cells
        add("table", _table(make_table(), _LABELS if labels else _SHAPES) if has_cells else None)
    group = zarr.open_group(path, mode="r+", use_consolidated=False)
    if image:
        add_image(group, "image", image, only.crop(image.grid) if only else image.grid, monitor)
    if labels:
        add_labels(group, _LABELS, labels, monitor)
    store.write_consolidated_metadata()
