"""The ways to search: in the core, or through scikit-learn for the metrics that the core lacks.

In each, `own` is the row number of the first query if the queries are training rows, and otherwise None.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.metrics import DistanceMetric, pairwise_distances
from sklearn.neighbors import NearestNeighbors

from kernelrs import _core
from kernelrs._progress import Report
from kernelrs._validation import Doubles, Matrix, as_matrix, to_core, to_dense
from kernelrs.neighbors._metrics import native_name
from kernelrs.neighbors._votes import Neighbors, count_per_query

# Metrics that obey the triangle inequality, so that a ball tree is exact, and whose ties are rare.
_TREE_METRICS = ("canberra", "mahalanobis", "minkowski", "seuclidean")
# Two ways to one distance can differ in their last bits.
_SLACK = 1 + 1e-9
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
    if metric == "haversine":
        return _Haversine(X, algorithm)
    if metric in _TREE_METRICS and params.get("p", 1) >= 1:
        return _Shortlisting(X, DistanceMetric.get_metric(metric, **params), algorithm, metric, params)
    if metric in ("pyfunc", "sokalmichener"):
        return _Pairwise(X, DistanceMetric.get_metric(metric, **params), {})
    return _Pairwise(X, metric, params)


class _Haversine(Searcher):
    """An angle on the sphere grows with its chord, so the core searches among points in space."""

    def __init__(self, samples: Matrix, algorithm: str) -> None:
        super().__init__(_core.NeighborIndex(self._in_space(samples), "euclidean", 2, algorithm))

    def nearest(self, X: Matrix, k: int, own: int | None, threads: int, report: Report | None) -> Neighbors:
        chords, rows, _ = super().nearest(self._in_space(X), k, own, threads, report)
        return Neighbors(self._angles(chords), rows)

    def within(
        self, X: Matrix, radii: Doubles, sort: bool, own: int | None, threads: int, report: Report | None
    ) -> Neighbors:
        reach = 2 * np.sin(np.minimum(radii, np.pi) / 2) * _SLACK
        found = super().within(self._in_space(X), reach, sort, own, threads, report)
        angles, starts = self._angles(found.distances), found.starts()
        is_inside = angles <= np.repeat(np.broadcast_to(radii, X.shape[0]), np.diff(starts))
        return Neighbors(angles[is_inside], found.indices[is_inside], count_per_query(is_inside, starts))

    @staticmethod
    def _in_space(X: Matrix) -> Doubles:
        if X.shape[1] != 2:
            raise ValueError("Haversine distance only valid in 2 dimensions: latitude and longitude.")
        latitude, longitude = np.array(to_dense(X).T, dtype=np.float64, order="C")
        width = np.cos(latitude)
        return np.stack([width * np.cos(longitude), width * np.sin(longitude), np.sin(latitude)], axis=1)

    @staticmethod
    def _angles(chords: Doubles) -> Doubles:
        return 2 * np.arcsin(np.minimum(chords / 2, 1))


class _Pairwise(Searcher):
    """Computes the distances of a chunk of queries, and has the core choose among them."""

    def __init__(self, samples: Matrix, metric: Any, params: dict[str, Any]) -> None:
        super().__init__(PRECOMPUTED.index)
        self.samples, self.metric, self.params = samples.astype(np.float64, copy=False), metric, params

    def nearest(self, X: Matrix, k: int, own: int | None, threads: int, report: Report | None) -> Neighbors:
        def search(chunk: Matrix, first: int) -> Neighbors:
            own_rows = None if own is None else own + first
            return PRECOMPUTED.nearest(self._distances(chunk, threads), k, own_rows, threads, None)

        return _in_chunks(search, X, self._chunk_len(), report)

    def within(
        self, X: Matrix, radii: Doubles, sort: bool, own: int | None, threads: int, report: Report | None
    ) -> Neighbors:
        def search(chunk: Matrix, first: int) -> Neighbors:
            limits = radii if len(radii) == 1 else radii[first : first + chunk.shape[0]]
            distances = self._distances_within(chunk, limits, threads)
            own_rows = None if own is None else own + first
            return PRECOMPUTED.within(distances, limits, sort, own_rows, threads, None)

        return _in_chunks(search, X, self._chunk_len(), report)

    def _chunk_len(self) -> int:
        room = min(_CHUNK_BYTES, get_config()["working_memory"] * 2**20)
        return max(1, int(room // (8 * self.samples.shape[0])))

    def _distances(self, X: Matrix, threads: int) -> Matrix:
        if isinstance(self.metric, DistanceMetric):
            return as_matrix(self.metric.pairwise(X, self.samples))
        # The user's function may not be thread-safe, and joblib takes milliseconds to start its threads.
        is_shared = isinstance(self.metric, str) and X.shape[0] * self.samples.size > 1 << 24
        n_jobs = threads if is_shared else 1
        return as_matrix(pairwise_distances(X, self.samples, self.metric, n_jobs=n_jobs, **self.params))

    def _distances_within(self, X: Matrix, radii: Doubles, threads: int) -> Matrix:
        return self._distances(X, threads)


class _Shortlisting(_Pairwise):
    """Has scikit-learn's own search, a ball tree in few dimensions, propose the rows to choose among."""

    def __init__(
        self, samples: Matrix, metric: Any, algorithm: str, name: str, params: dict[str, Any]
    ) -> None:
        super().__init__(samples, metric, {})
        self.settings = {"algorithm": algorithm, "metric": name, "metric_params": params, "p": None}

    @functools.cached_property
    def _proposer(self) -> Any:
        return NearestNeighbors(**self.settings).fit(self.samples)

    def nearest(self, X: Matrix, k: int, own: int | None, threads: int, report: Report | None) -> Neighbors:
        n_samples, wanted = self.samples.shape[0], k + (own is not None)
        if wanted == n_samples:
            return super().nearest(X, k, own, threads, report)

        def search(chunk: Matrix, first: int) -> Neighbors:
            distances, rows = self._sharing(chunk, threads).kneighbors(chunk, wanted + 1)
            # A tie for the last place may involve lower rows that were not proposed.
            tied = np.flatnonzero(distances[:, -2] * _SLACK >= distances[:, -1])
            tied, step = tied[distances[tied, -1].argsort()], self._chunk_len()
            for group in (tied[start : start + step] for start in range(0, len(tied), step)):
                inside = self.within(chunk[group], distances[group, -1] * _SLACK, True, None, threads, None)
                places = inside.starts()[:-1, None] + np.arange(wanted + 1)
                distances[group], rows[group] = inside.distances[places], inside.indices[places]
            graph = as_matrix(Neighbors(distances, rows).graph("distance", n_samples))
            return PRECOMPUTED.nearest(graph, k, None if own is None else own + first, threads, None)

        return _in_chunks(search, X, 1 << 14, report)

    def _sharing(self, X: Matrix, threads: int) -> Any:
        # scikit-learn's Mahalanobis distance writes to a buffer that threads would share.
        is_shared = X.shape[0] > 2000 and self.settings["metric"] != "mahalanobis"
        return self._proposer.set_params(n_jobs=threads if is_shared else 1)

    def _chunk_len(self) -> int:
        return max(256, super()._chunk_len())

    def _distances_within(self, X: Matrix, radii: Doubles, threads: int) -> Matrix:
        return as_matrix(
            self._sharing(X, threads).radius_neighbors_graph(X, radii.max() * _SLACK, "distance")
        )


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
