"""Communities of a graph, by igraph."""

import random
import threading
from typing import Literal

import numpy as np
from scipy import sparse

Algorithm = Literal["louvain", "leiden"]

# igraph has one random generator for the whole process.
_lock = threading.Lock()


def by_size(labels: np.ndarray) -> np.ndarray:
    """Labels from 0, renumbered so that the largest group comes first."""
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]


class Communities:
    """A symmetric weighted graph, ready to be clustered at any resolution."""

    def __init__(self, weights: sparse.spmatrix | sparse.sparray) -> None:
        import igraph

        edges = sparse.triu(weights, k=1, format="coo")
        self._graph = igraph.Graph(n=weights.shape[0], edges=np.column_stack([edges.row, edges.col]))
        self._weights = edges.data.astype(float).tolist()

    def find(self, algorithm: Algorithm, resolution: float, *, seed: int) -> np.ndarray:
        """Each node's community by modularity, numbered from 0 by size."""
        import igraph

        with _lock:
            igraph.set_random_number_generator(random.Random(seed))
            try:
                if algorithm == "louvain":
                    found = self._graph.community_multilevel(self._weights, resolution=resolution)
                else:
                    found = self._graph.community_leiden("modularity", self._weights, resolution, n_iterations=2)
            finally:
                igraph.set_random_number_generator(random)
        return by_size(np.array(found.membership))
