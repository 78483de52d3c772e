"""A segmentation and its section as a SpatialData store, whose points are made a partition at a time."""

import uuid
import warnings
from collections.abc import Callable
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
from situlab.export.spatial_rasters import add_image, add_labels
from situlab.model.errors import SitulabError
from situlab.model.monitor import Monitor
from situlab.model.section import Image
from situlab.store.files import gather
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


class _Partitions:
    """Makes the points for dask, a run of blocks at a time."""

    def __init__(self, cells: Segmentation, monitor: Monitor) -> None:
        self._cells, self._monitor, self._token, self._done = cells, monitor, uuid.uuid4().hex, 0
        self.runs = list(cells.transcripts.runs())
        self.starts = [int(cells.transcripts.block_starts[run[0]]) for run in self.runs]

    def __dask_tokenize__(self) -> str:
        return self._token

    def frame(self, run: np.ndarray, start: int) -> pd.DataFrame:
        index = self._cells.transcripts
        batches = index.batches(run)
        ids = gather(batches, "id", np.uint64)
        columns = {axis: gather(batches, axis, np.float32) for axis in ("xyz" if index.has_z else "xy")} | {
            "transcript_id": ids,
            "feature_name": pd.Categorical.from_codes(gather(batches, "gene", np.uint16), index.genes),
            "cell_id": gather(self._cells.label_batches(run), "label", np.uint32),
        }
        return pd.DataFrame(columns, pd.RangeIndex(start, start + len(ids)))

    def __call__(self, number: int) -> pd.DataFrame:
        self._monitor.update("Writing transcripts", self._done, len(self.runs))
        self._done += 1
        return self.frame(self.runs[number], self.starts[number])


def _points(cells: Segmentation, monitor: Monitor) -> Any:
    import dask.dataframe as dd
    from spatialdata.models import PointsModel

    parts = _Partitions(cells, monitor)
    divisions, empty = (*parts.starts, len(cells.transcripts) - 1), parts.frame(np.zeros(0, int), 0)
    points = dd.from_map(parts, range(len(parts.runs)), meta=empty, divisions=divisions)
    return PointsModel.parse(points, feature_key="feature_name", instance_key="cell_id", sort=True)


def _shapes(cells: Segmentation, monitor: Monitor) -> Any | None:
    """Outlines by label, or circles for cells that have only a position. None if there are neither."""
    from geopandas import GeoDataFrame
    from spatialdata.models import ShapesModel

    if cells.given:
        placed = cells.table.select(["label", "x_um", "y_um", "area_um2"]).to_pandas().dropna()
        labels, geometry = placed["label"].to_numpy(), shapely.points(placed[["x_um", "y_um"]].to_numpy())
        columns = {"radius": np.sqrt(placed["area_um2"].to_numpy() / np.pi)}
    else:
        batches = [(np.zeros(0, int), np.zeros(0, object)), *cell_polygons(cells, monitor)]
        (labels, geometry), columns = map(np.concatenate, zip(*batches, strict=True)), {}
    if not len(labels):
        return None
    return ShapesModel.parse(GeoDataFrame({"geometry": geometry} | columns, labels.astype(np.uint32)).sort_index())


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
    monitor: Monitor,
) -> None:
    """Write whichever elements there are, in µm. The table describes the labels, or the shapes if there are none."""
    from spatialdata import SpatialData

    store = SpatialData(attrs={"situlab": {"unit": "µm" if cells.calibrated else "unknown"} | describe(cells)})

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
        add(_SHAPES, _shapes(cells, monitor))
        add("transcripts", _points(cells, monitor) if len(cells.transcripts) else None)
        add("table", _table(make_table(), _LABELS if labels else _SHAPES) if cells.n_cells else None)
    group = zarr.open_group(path, mode="r+", use_consolidated=False)
    if image:
        add_image(group, "image", image, monitor)
    if labels:
        add_labels(group, _LABELS, labels, monitor)
    store.write_consolidated_metadata()
