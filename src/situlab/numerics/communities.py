"""Communities of a symmetric weighted graph, by igraph."""

import math
import random
import threading
from collections.abc import Callable
from concurrent.futures import wait
from typing import Any, Literal

import numpy as np
from scipy import sparse

Algorithm = Literal["louvain", "leiden"]

_MOST_TRIES = 12
_LONG_NODES = 25_000
# igraph has one random generator for the whole process.
_lock = threading.Lock()


def by_size(labels: np.ndarray) -> np.ndarray:
    """Labels from 0, renumbered so that the largest group comes first."""
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]


def _cluster(graph: Any, weights: list[float], algorithm: Algorithm, resolution: float, seed: int) -> np.ndarray:
    import igraph

    with _lock:
        igraph.set_random_number_generator(random.Random(seed))
        try:
            if algorithm == "louvain":
                found = graph.community_multilevel(weights, resolution=resolution)
            else:
                found = graph.community_leiden("modularity", weights, resolution, n_iterations=2)
        finally:
            igraph.set_random_number_generator(random)
    return by_size(np.array(found.membership))


def _search(
    edges: sparse.coo_array, algorithm: Algorithm, resolution: float, n_wanted: int | None, seed: int
) -> tuple[np.ndarray, float]:
    import igraph

    graph = igraph.Graph(n=edges.shape[0], edges=zip(edges.row.tolist(), edges.col.tolist(), strict=True))
    weights = edges.data.tolist()
    if not n_wanted:
        return _cluster(graph, weights, algorithm, resolution, seed), resolution
    low, high, resolution, tried = 0.0, math.inf, min(n_wanted / 15, 4), []
    for turn in range(1, _MOST_TRIES + 1):
        labels = _cluster(graph, weights, algorithm, resolution, seed)
        tried.append((abs((n_found := labels.max() + 1) - n_wanted), turn, labels, resolution))
        low, high = (resolution, high) if n_found < n_wanted else (low, resolution)
        if n_found == n_wanted or high < 1.02 * low:
            break
        # The number grows about as the square root of the resolution. Once it is bracketed, that is bisected.
        factor = np.clip((n_wanted / n_found) ** 2, 0.1, 10) * (1.1 if n_found < n_wanted else 0.9) ** turn
        resolution = math.sqrt(low * high) if low and high < math.inf else float(resolution * factor)
    return min(tried)[2:]


def find_communities(
    weights: sparse.csr_array,
    algorithm: Algorithm,
    *,
    seed: int,
    resolution: float = 1,
    n_wanted: int | None = None,
    check: Callable[[], None] = lambda: None,
) -> tuple[np.ndarray, float]:
    """Each node's community by modularity, numbered from 0 by size; and the resolution.

    With `n_wanted`, the resolution is searched for that gives the nearest number.
    """
    job = (sparse.triu(weights, k=1, format="coo"), algorithm, resolution, n_wanted, seed)
    if weights.shape[0] < _LONG_NODES or threading.current_thread() is threading.main_thread():
        return _search(*job)

    import loky

    # igraph holds Python's lock until it has finished, which would freeze the window and its Cancel button.
    process = loky.ProcessPoolExecutor(1)
    try:
        future = process.submit(_search, *job)
        while not wait([future], 0.2).done:
            check()
        return future.result()
    finally:
        process.shutdown(kill_workers=True)
