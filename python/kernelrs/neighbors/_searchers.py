"""The ways to search: in the core, or through scikit-learn for the metrics that the core lacks.

In each, `own` is the row number of the first query if the queries are training rows, and otherwise None.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn.neighbors
from sklearn import get_config
from sklearn.metrics import DistanceMetric, pairwise_distances

from kernelrs import _core
from kernelrs._progress import Report
from kernelrs._validation import Doubles, Matrix, as_matrix, to_core
from kernelrs.neighbors._metrics import native_name
from kernelrs.neighbors._votes import Neighbors

# Metrics that obey the triangle inequality, so that a ball tree is exact, and whose ties are rare.
_TREE_METRICS = ("canberra", "haversine", "mahalanobis", "minkowski", "seuclidean")
_CHUNK_BYTES = 32 << 20


class Searcher:
    def __init__(self, index: _core.NeighborIndex) -> None:
        self.index = index

    def nearest(self, X: Matrix, k: int, own: int | None, threads: int, report: Report | None) -> Neighbors:
        return Neighbors(*self.index.nearest(to_core(X), k, own, threads, report))

    def within(
        self, X: Matrix, radii: Doubles, sort: bool, own: int | None, threads: int, report: Report | None
    ) -> Neighbors:
        return Neighbors(*self.index.within(to_core(X), radii, sort, own, threads, report))


PRECOMPUTED = Searcher(_core.NeighborIndex.precomputed())


def make_searcher(X: Matrix, metric: Any, params: dict[str, Any], algorithm: str) -> Searcher:
    if name := native_name(metric, params):
        return Searcher(_core.NeighborIndex(to_core(X), name, params.get("p") or 2, algorithm))
    if metric == "precomputed":
        return PRECOMPUTED
    if metric in _TREE_METRICS and params.get("p", 1) >= 1:
        return _Shortlisting(X, DistanceMetric.get_metric(metric, **params), algorithm, metric, params)
    if metric in ("pyfunc", "sokalmichener"):
        return _Pairwise(X, DistanceMetric.get_metric(metric, **params), {})
    return _Pairwise(X, metric, params)


class _Pairwise(Searcher):
    """Computes the distances of a chunk of queries, and has the core choose among them."""

    def __init__(self, samples: Matrix, metric: Any, params: dict[str, Any]) -> None:
        super().__init__(PRECOMPUTED.index)
        self.samples, self.metric, self.params = samples.astype(np.float64, copy=False), metric, params

    def nearest(self, X: Matrix, k: int, own: int | None, threads: int, report: Report | None) -> Neighbors:
        def search(chunk: Matrix, first: int) -> Neighbors:
            own_rows = None if own is None else own + first
            return PRECOMPUTED.nearest(self._distances(chunk), k, own_rows, threads, None)

        return _in_chunks(search, X, self._chunk_len(), report)

    def within(
        self, X: Matrix, radii: Doubles, sort: bool, own: int | None, threads: int, report: Report | None
    ) -> Neighbors:
        def search(chunk: Matrix, first: int) -> Neighbors:
            limits = radii if len(radii) == 1 else radii[first : first + chunk.shape[0]]
            distances, own_rows = self._distances_within(chunk, limits), None if own is None else own + first
            return PRECOMPUTED.within(distances, limits, sort, own_rows, threads, None)

        return _in_chunks(search, X, self._chunk_len(), report)

    def _chunk_len(self) -> int:
        room = min(_CHUNK_BYTES, get_config()["working_memory"] * 2**20)
        return max(1, int(room // (8 * self.samples.shape[0])))

    def _distances(self, X: Matrix) -> Matrix:
        if isinstance(self.metric, DistanceMetric):
            return as_matrix(self.metric.pairwise(X, self.samples))
        return as_matrix(pairwise_distances(X, self.samples, metric=self.metric, **self.params))

    def _distances_within(self, X: Matrix, radii: Doubles) -> Matrix:
        return self._distances(X)


class _Shortlisting(_Pairwise):
    """Has scikit-learn's own search, a ball tree in few dimensions, propose the rows to choose among."""

    def __init__(
        self, samples: Matrix, metric: Any, algorithm: str, name: str, params: dict[str, Any]
    ) -> None:
        super().__init__(samples, metric, {})
        self.settings = {"algorithm": algorithm, "metric": name, "metric_params": params, "p": None}

    @functools.cached_property
    def _proposer(self) -> Any:
        return _SKLEARN_SEARCH(**self.settings).fit(self.samples)

    def nearest(self, X: Matrix, k: int, own: int | None, threads: int, report: Report | None) -> Neighbors:
        n_samples, count = self.samples.shape[0], k + (own is not None) + 1
        if count > n_samples:
            return super().nearest(X, k, own, threads, report)

        def search(chunk: Matrix, first: int) -> Neighbors:
            proposed = Neighbors(*self._proposer.kneighbors(chunk, count))
            is_tied = np.flatnonzero(proposed.distances[:, -2] == proposed.distances[:, -1])
            graph = proposed.graph("distance", n_samples)
            found = PRECOMPUTED.nearest(
                as_matrix(graph), k, None if own is None else own + first, threads, None
            )
            # A tie for the last place may involve lower rows that were not proposed.
            for query in is_tied.tolist():
                own_row, limit = None if own is None else own + first + query, found.distances[query, -1:]
                tied = self.within(chunk[[query]], limit, True, own_row, threads, None)
                found.distances[query], found.indices[query] = tied.distances[:k], tied.indices[:k]
            return found

        return _in_chunks(search, X, 4096, report)

    def _chunk_len(self) -> int:
        return max(256, super()._chunk_len())

    def _distances_within(self, X: Matrix, radii: Doubles) -> Matrix:
        return as_matrix(self._proposer.radius_neighbors_graph(X, radii.max() * (1 + 1e-9), mode="distance"))


_SKLEARN_SEARCH = sklearn.neighbors.NearestNeighbors


def _in_chunks(
    search: Callable[[Matrix, int], Neighbors], X: Matrix, step: int, report: Report | None
) -> Neighbors:
    parts = []
    for first in range(0, X.shape[0], step):
        parts.append(search(X[first : first + step].astype(np.float64, copy=False), first))
        if report:
            report("queries", (first + step) / X.shape[0], 0)
    return Neighbors(
        *(np.concatenate(column) for column in zip(*parts, strict=True) if column[0] is not None)
    )
