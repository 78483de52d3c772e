"""One peer of `maps.py`, in an environment of its own. It saves its seconds, and its value at each transcript.

python benchmarks/map_peers.py PEER TABLE SIGNATURES OUT.npz [SEED]
"""

import os
import sys
import time

import numpy as np
import pandas as pd

CORES = len(os.sched_getaffinity(0))


def coherence(table, _signatures, seed):
    import ovrlpy

    # ovrlpy's pixels start at the lowest coordinates. One more transcript there makes them the same as ours.
    corner = table[:1].assign(transcript_id=np.uint64(0), x=np.floor(table.x.min()), y=np.floor(table.y.min()))
    anchored = pd.concat([table, corner])

    def run():
        found = ovrlpy.Ovrlp(anchored, n_workers=CORES, random_state=seed)
        found.analyse(fit_umap=False)
        return found

    def read(found):
        rows = found.transcripts.to_pandas().set_index("transcript_id").loc[table.transcript_id]
        at = rows.y.to_numpy().astype(int), rows.x.to_numpy().astype(int)
        return found.integrity_map[at]

    return run, read


def regions(table, _signatures, seed):
    from points2regions import Points2Regions
    from scipy import sparse

    # The package uses an attribute that scipy has since removed.
    sparse.spmatrix.A = property(lambda matrix: matrix.toarray())
    xy, genes = table[["x", "y"]].to_numpy(), table.gene.cat.codes.to_numpy()
    return lambda: Points2Regions(xy, genes, 1, 5).fit_predict(100, "marker", seed=seed), np.asarray


def ssam(table, signatures, _seed):
    import sainsc

    binned = pd.DataFrame({"gene": table.gene, **{axis: np.floor(table[axis]).astype(np.int32) for axis in "xy"}})

    def run():
        found = sainsc.LazyKDE.from_dataframe(binned, n_threads=CORES)
        found.gaussian_kernel(2.5)
        found.calculate_total_mRNA_KDE()
        found.assign_celltype(signatures)
        return found

    def read(found):
        """Its whole map, as y × x from the lowest pixel, with the background as -1."""
        return np.where(found.total_mRNA_KDE > 0.1, found.celltype_map, -1).T

    return run, read


if __name__ == "__main__":
    peer, table, signatures, out, *seed = sys.argv[1:]
    run, read = globals()[peer](pd.read_parquet(table), pd.read_csv(signatures, index_col=0), int(*seed))
    start = time.perf_counter()
    found = run()
    np.savez(out, seconds=time.perf_counter() - start, values=read(found))
