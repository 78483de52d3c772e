"""The six simulations of Gingerich et al., whose parameters are unpublished. Those here are our own."""

from typing import TYPE_CHECKING, Literal

import numpy as np

if TYPE_CHECKING:
    import anndata

_FOLDS = np.array([1, 1.5, 2, 3, 4, 6])
_N_HIGH, _N_LOW, _N_NOISE = 100, 100, 300
_MEAN, _DISPERSION, _DROPOUT = 2.0, 0.5, 0.05
_SPACING_UM = 10.0
# The classes from B, each as rectangles (x0, x1, y0, y1) that are painted in turn over a disc of A.
_COMPLEX = (
    ((0.28, 0.48, 0.10, 0.32), (0.62, 0.89, 0.34, 0.57), (0.36, 0.61, 0.83, 1)),
    ((0.20, 0.84, 0.17, 0.23), (0, 0.11, 0, 1), (0.46, 0.62, 0.38, 0.76)),
    ((0.18, 0.38, 0.45, 0.76), (0.81, 1, 0.45, 1)),
    ((0.57, 0.76, 0.08, 0.20), (0.23, 0.34, 0.51, 0.69), (0.88, 1, 0.51, 1)),
    ((0.62, 0.73, 0.09, 0.16), (0.25, 0.31, 0.56, 0.64), (0.67, 0.72, 0.29, 0.80), (0.39, 0.57, 0.86, 0.95)),
)


def _classes(xy: np.ndarray, layout: str) -> np.ndarray:
    if layout != "complex":
        return np.minimum(6 * (xy[:, 0] if layout == "stripes" else 2 * np.hypot(*(xy - 0.5).T)), 5).astype(int)
    classes, (x, y) = np.zeros(len(xy), int), xy.T
    for number, rectangles in enumerate(_COMPLEX, 1):
        for x0, x1, y0, y1 in rectangles:
            classes[(x >= x0) & (x <= x1) & (y >= y0) & (y <= y1)] = number
    return classes


def simulate_layout(
    positions: Literal["grid", "random"],
    layout: Literal["stripes", "radial", "complex"],
    *,
    n_cells: int = 100_000,
    seed: int = 0,
) -> "anndata.AnnData":
    """Cells of six classes, in `obs["class"]`, with 500 genes. Stripes fill a square, and the others a disc.

    Counts are negative binomial with a mean of 2, a dispersion of 0.5 and 5% dropout. In the classes A to F, 100
    genes are 1, 1.5, 2, 3, 4 and 6 times as high, and another 100 as many times lower.
    """
    import anndata
    import pandas as pd
    from scipy import sparse

    if positions not in ("grid", "random") or layout not in ("stripes", "radial", "complex"):
        raise ValueError(f"There is no simulation {positions!r}, {layout!r}.")
    rng = np.random.default_rng(seed)
    side = int(np.ceil(np.sqrt(n_cells * (1 if layout == "stripes" else 4 / np.pi)))) + (layout != "stripes")
    xy = (np.indices((side, side)).reshape(2, -1).T + 0.5) / side if positions == "grid" else rng.random((side**2, 2))
    xy = (
        xy[:n_cells]
        if layout == "stripes"
        else xy[np.sort(np.argsort(np.hypot(*(xy - 0.5).T), kind="stable")[:n_cells])]
    )
    classes = _classes(xy, layout)
    means = _MEAN * _FOLDS[:, None] ** np.repeat([1.0, -1, 0], [_N_HIGH, _N_LOW, _N_NOISE])
    blocks = []
    for some in np.array_split(classes, n_cells // 5000 + 1):
        counts = rng.negative_binomial(1 / _DISPERSION, 1 / (1 + _DISPERSION * means[some]))
        blocks.append(sparse.csr_matrix(counts * (rng.random(counts.shape) >= _DROPOUT), dtype=np.float32))
    obs = pd.DataFrame(
        {"class": pd.Categorical.from_codes(classes, list("ABCDEF"))}, [f"cell{n}" for n in range(n_cells)]
    )
    var = pd.DataFrame(index=[f"gene{n}" for n in range(means.shape[1])])
    return anndata.AnnData(sparse.vstack(blocks, "csr"), obs, var, obsm={"spatial": xy * side * _SPACING_UM})
