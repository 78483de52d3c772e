"""Clustering beside plain scanpy, on the mouse brain mirrored 2 × 2 with resampled counts.

python benchmarks/cluster.py ../shared/data/cells/xenium_mouse_brain

Times leave out imports and reading. Scanpy's compiled code is warmed on a part of the cells first. Its Louvain is
igraph's, as ours is.
"""

import sys
import time
import warnings

import anndata
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

import situlab
from situlab.numerics.neighbours import nearest_neighbours
from situlab.readers.annotated import as_cells


def mirrored(folder, across=2, down=2):
    """Each copy's counts are Poisson draws around the real ones."""
    cells, rng, copies, places = as_cells(situlab.read_cells(folder)), np.random.default_rng(0), [], []
    xy = cells.xy - cells.xy.min(axis=0)
    for place in np.ndindex(across, down):
        copies.append(cells.counts.copy())
        copies[-1].data = rng.poisson(cells.counts.data).astype(np.float32)
        copies[-1].eliminate_zeros()
        places.append(np.where(np.mod(place, 2), xy.max(axis=0) - xy, xy) + xy.max(axis=0) * place)
    counts = sparse.vstack(copies, "csr")
    obs, var = pd.DataFrame(index=np.arange(counts.shape[0]).astype(str)), pd.DataFrame(index=cells.genes)
    return anndata.AnnData(counts, obs, var, obsm={"spatial": np.vstack(places)})


def timed(call, *arguments):
    start = time.perf_counter()
    return call(*arguments), time.perf_counter() - start


def by_scanpy(data):
    import scanpy as sc

    data = data.copy()
    sc.pp.filter_cells(data, min_counts=10)
    sc.pp.filter_cells(data, min_genes=3)
    sc.pp.normalize_total(data, target_sum=100)
    sc.pp.log1p(data)
    sc.pp.scale(data)
    sc.pp.neighbors(data, n_neighbors=16, n_pcs=0)
    sc.tl.louvain(data, flavor="igraph", use_weights=True)
    return data


def recall(points, rows, found):
    true = NearestNeighbors(n_neighbors=16).fit(points).kneighbors(points[rows], return_distance=False)
    return np.mean([np.isin(a[1:], b).mean() for a, b in zip(true, found, strict=True)])


def main(folder):
    warnings.simplefilter("ignore")
    data = mirrored(folder)
    by_scanpy(data[:9000])
    situlab.analyse_cells(data[:30_000], situlab.Cluster(sketch_fraction=0.8))
    theirs, their_seconds = timed(by_scanpy, data)
    rows, clusters = np.arange(0, theirs.n_obs, 100), {"scanpy": theirs.obs.louvain}
    found = theirs.obsp["distances"][rows].tolil().rows
    print(
        f"{data.n_obs:,} cells. scanpy: {their_seconds:.1f} s, {recall(theirs.X, rows, found):.1%} of true neighbours"
    )
    methods = {"full": {}, "full, seed 1": {"seed": 1}, "sketch": {"sketch_fraction": 0.1}}
    for name, settings in methods.items():
        result, seconds = timed(situlab.analyse_cells, data, situlab.Cluster(**settings))
        clusters[name] = result.table.cluster.loc[theirs.obs_names]
        agreement = adjusted_rand_score(clusters[name], clusters["scanpy" if name == "full" else "full"])
        print(f"{name}: {seconds:.1f} s, {their_seconds / seconds:.1f} times as fast. {result.report[0]}")
        print(f"  ARI with {'scanpy' if name == 'full' else 'full'}: {agreement:.3f}", flush=True)
    points = situlab.Cluster().features(as_cells(data), situlab.Monitor()).points(slice(None))
    found = nearest_neighbours(points, 16, seed=0, report=lambda *_: None)[1][rows]
    print(f"Ours finds {recall(points, rows, found):.1%} of true neighbours")


if __name__ == "__main__":
    main(sys.argv[1])
