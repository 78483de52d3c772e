"""The marker genes of clusters."""

from typing import TYPE_CHECKING

import numpy as np

from situlab.model.cells import Cells
from situlab.numerics.expression import moments, normalise

if TYPE_CHECKING:
    import pandas as pd


def find_markers(cells: Cells, classes: "pd.Categorical", n_genes: int) -> "pd.DataFrame":
    """Each class's top genes against all other classed cells, by Welch's t on counts scaled to 100 and logged."""
    import pandas as pd

    logged, groups = normalise(cells.counts, 100), []
    for code in range(len(classes.categories)):
        own = logged[classes.codes == code]
        mean, variance = moments(own)
        n = own.shape[0]
        groups.append([np.full(len(mean), n), n * mean, (n - 1) * variance + n * mean**2, own.getnnz(axis=0)])
    everything, tables = np.sum(groups, axis=0), {}

    def describe(n: np.ndarray, sums: np.ndarray, squares: np.ndarray, detected: np.ndarray) -> tuple[np.ndarray, ...]:
        n = np.maximum(n, 1)
        return sums / n, np.maximum(squares - sums**2 / n, 0) / np.maximum(n - 1, 1) / n, detected / n

    for name, group in zip(classes.categories, np.array(groups), strict=True):
        (mean, error, detected), (rest, rest_error, rest_detected) = describe(*group), describe(*(everything - group))
        columns = {
            "gene": cells.genes,
            "score": (mean - rest) / np.sqrt(np.where(error + rest_error > 0, error + rest_error, np.inf)),
            "log2_fold_change": np.log2((np.expm1(mean) + 1e-9) / (np.expm1(np.maximum(rest, 0)) + 1e-9)),
            "detected": detected,
            "detected_elsewhere": rest_detected,
        }
        tables[name] = pd.DataFrame(columns).nlargest(n_genes, "score")
    return pd.concat(tables, names=["class"]).droplevel(1)
