"""Cells that were segmented elsewhere: an h5ad file, a vendor's matrix and positions, or a SpatialData table."""

from pathlib import Path
from typing import TYPE_CHECKING

from situlab.model.errors import SitulabError, reading
from situlab.readers.bundle_files import member
from situlab.store.guard import protect

if TYPE_CHECKING:
    import anndata
    import pandas as pd

MATRIX = "cell_feature_matrix.h5"
_TABLES = ("cells.parquet", "cells.csv.gz", "cells.csv")


def cell_files(path: Path) -> dict[str, Path]:
    """The files, by role, if a path holds cells with their counts; or else none."""
    from situlab.readers import spatialdata, visium

    if path.suffix.lower() == ".h5ad" and not path.is_dir():
        return {"counts": path}
    if bins := visium.find_bins(path, as_cells=True):
        return {"counts": bins / visium.MATRIX}
    if spatialdata.is_store(path) and (stored := spatialdata.table_folder(path)):
        return {"counts": stored}
    folder = path.parent if path.name.endswith(MATRIX) else path
    if not (matrix := member(folder, MATRIX)).is_file():
        return {}
    if not (table := next((file for name in _TABLES if (file := member(folder, name)).is_file()), None)):
        raise SitulabError(f"{folder} has {MATRIX}, but no {' or '.join(_TABLES[:2])} with the positions. Copy it too.")
    return {"counts": matrix, "positions": table}


def _read_cell_table(path: Path) -> "pd.DataFrame":
    import pandas as pd

    from situlab.readers.table import plain_name
    from situlab.readers.text import as_numbers, read_whole

    with reading(path, "a cell table"):
        if path.suffix == ".parquet":
            table = pd.read_parquet(path)
        else:
            text = read_whole(path)
            table = text.iloc[1:].set_axis(text.iloc[0].tolist(), axis=1)
    names = {plain_name(name): name for name in ("cell_id", "x_centroid", "y_centroid", "cell_area")}
    table = table.rename(columns=lambda name: names.get(plain_name(name), name)).drop(columns="", errors="ignore")
    for name in ("cell_id", "x_centroid", "y_centroid"):
        if list(table).count(name) != 1:
            raise SitulabError(f"{path} needs one column {name}. Its columns are: {', '.join(table)}.")
    table.index = pd.Index([v.decode() if isinstance(v, bytes) else str(v) for v in table.pop("cell_id")], dtype=object)
    if table.index.has_duplicates:
        raise SitulabError(f"{path} has the cell {table.index[table.index.duplicated()][0]} twice. Use the original.")
    if path.suffix != ".parquet":
        numbers = as_numbers(table)
        for name in table.columns[(numbers.notna() | table.isin(["", "NA", "NaN", "nan"])).all()]:
            table[name] = numbers[name]
        if not all(table[name].dtype.kind in "iuf" for name in ("x_centroid", "y_centroid")):
            raise SitulabError(f"The positions in {path} are not all numbers. Use the original file.")
    return table


def _read_matrix(matrix: Path, table: "pd.DataFrame", axes: list[str]) -> "anndata.AnnData":
    """A matrix in Cell Ranger's layout, with the rows of a table whose `axes` are µm."""
    import anndata
    import h5py
    import numpy as np
    import pandas as pd
    from scipy import sparse

    with reading(matrix, "a matrix of counts"), h5py.File(matrix) as file:
        group = file["matrix"]
        parts = (group["data"][:].astype(np.float32), group["indices"][:], group["indptr"][:])
        counts = sparse.csr_matrix(parts, shape=tuple(group["shape"][:][::-1]))
        ids, names = group["barcodes"].asstr()[:], pd.Index(group["features/name"].asstr()[:], dtype=object)
        var = pd.DataFrame({key: group["features"][key].asstr()[:] for key in ("id", "feature_type")}, names)
    if len(lacking := pd.Index(ids).difference(table.index)):
        raise SitulabError(
            f"The table of positions lacks {len(lacking):,} cells of {matrix}, such as {lacking[0]}. Use the files of "
            "one run."
        )
    obs = table.loc[ids]
    spatial = obs[axes].to_numpy(float)
    return anndata.AnnData(counts, obs, var, uns={"situlab": {"spatial_unit": "µm"}}, obsm={"spatial": spatial})


def read_cells(path: str | Path) -> "anndata.AnnData":
    """Read an h5ad file, Xenium's matrix with its table of cells, Visium HD's bins, or a SpatialData store's table."""
    import warnings

    import anndata

    from situlab.readers import spatialdata, visium

    if not (files := cell_files(path := Path(path))):
        fault = "holds no cells" if path.exists() else "does not exist"
        raise SitulabError(f"{path} {fault}. Give an h5ad file, a folder with {MATRIX}, or a workspace.")
    protect(files.values())
    if "positions" in files:
        return _read_matrix(files["counts"], _read_cell_table(files["positions"]), ["x_centroid", "y_centroid"])
    if files["counts"].is_dir():
        return spatialdata.read_table(files["counts"])
    if files["counts"].name == visium.MATRIX:
        return _read_matrix(files["counts"], visium.read_positions(files["counts"].parent), ["x_um", "y_um"])
    # Repeated names, as when samples were joined, do no harm here.
    with reading(path, "an h5ad file"), warnings.catch_warnings(action="ignore", category=UserWarning):
        return anndata.read_h5ad(path)
