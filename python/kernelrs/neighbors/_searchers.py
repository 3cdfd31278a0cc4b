"""The ways to search: in the core, in the core among mapped rows, or among scikit-learn's distances.

In each, `own` is the row number of the first query if the queries are training rows, and otherwise None.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.metrics import DistanceMetric, pairwise_distances
from sklearn.neighbors import BallTree

from kernelrs import _core
from kernelrs._progress import Report
from kernelrs._validation import Doubles, Matrix, as_matrix, finite_doubles, to_core, to_dense
from kernelrs.neighbors._metrics import NativeMetric, native_metric
from kernelrs.neighbors._votes import Neighbors, count_per_query

# Two ways to one distance can differ in their last bits.
_SLACK = 1 + 1e-9
_CHUNK_BYTES = 32 << 20
# Terms of a distance within this power of two from 1 are far from both ends of float64's range.
_SAFE_EXPONENT = 500


class Searcher:
    def __init__(self, index: _core.NeighborIndex, checks_queries: bool = False) -> None:
        self.index, self.checks_queries = index, checks_queries

    def nearest(self, X: Matrix, k: int, own: int | None, threads: int, report: Report | None) -> Neighbors:
        return Neighbors(*self.index.nearest(to_core(X), k, own, threads, report))

    def within(
        self, X: Matrix, radii: Doubles, sort: bool, own: int | None, threads: int, report: Report | None
    ) -> Neighbors:
        return Neighbors(*self.index.within(to_core(X), radii, sort, own, threads, report))


PRECOMPUTED = Searcher(_core.NeighborIndex.precomputed())


def make_searcher(X: Matrix, metric: Any, params: dict[str, Any], algorithm: str) -> Searcher:
    if native := native_metric(metric, params):
        if (factor := _rescaling(X, native)) == 1:
            return Searcher(
                _core.NeighborIndex(to_core(X), *native, algorithm), native.name != "nan_euclidean"
            )
        return _Rescaled(X, native, algorithm, factor)
    if metric == "precomputed":
        return PRECOMPUTED
    if metric == "haversine":
        return _Haversine(X, NativeMetric("euclidean"), algorithm)
    if metric == "correlation" and not params:
        return _Centred(X, NativeMetric("cosine"), algorithm)
    if metric == "mahalanobis" and (axes := _whitening_axes(params, X.shape[1])) is not None:
        return _Whitened(X, algorithm, axes)
    if metric == "seuclidean" and "V" not in params:
        raise ValueError("The metric 'seuclidean' needs the features' variances, as V in metric_params.")
    if algorithm == "ball_tree":
        return _Balls(BallTree(X, metric=metric, **params))
    if metric in ("mahalanobis", "minkowski", "pyfunc", "seuclidean"):
        return _Pairwise(X, DistanceMetric.get_metric(metric, **params), {})
    return _Pairwise(X, metric, params)


class _Mapped(Searcher):
    """A metric that grows with a native one between mapped rows."""

    def __init__(self, samples: Matrix, native: NativeMetric, algorithm: str) -> None:
        super().__init__(_core.NeighborIndex(to_core(self._images(samples)), *native, algorithm))

    def nearest(self, X: Matrix, k: int, own: int | None, threads: int, report: Report | None) -> Neighbors:
        distances, rows, _ = super().nearest(self._images(X), k, own, threads, report)
        return Neighbors(self._from_native(distances), rows)

    def within(
        self, X: Matrix, radii: Doubles, sort: bool, own: int | None, threads: int, report: Report | None
    ) -> Neighbors:
        with np.errstate(over="ignore"):
            reach = self._to_native(radii) * _SLACK
        found = super().within(self._images(X), reach, sort, own, threads, report)
        distances, starts = self._from_native(found.distances), found.starts()
        is_inside = distances <= np.repeat(np.broadcast_to(radii, X.shape[0]), np.diff(starts))
        return Neighbors(distances[is_inside], found.indices[is_inside], count_per_query(is_inside, starts))

    def _images(self, X: Matrix) -> Matrix:
        with np.errstate(over="ignore", invalid="ignore"):
            images = self._map(X)
        if np.isinf(images if isinstance(images, np.ndarray) else images.data).any():
            raise ValueError("The distances overflow. Scale the features.")
        return images

    def _map(self, X: Matrix) -> Matrix:
        raise NotImplementedError

    def _to_native(self, distances: Doubles) -> Doubles:
        return distances

    def _from_native(self, distances: Doubles) -> Doubles:
        return distances


class _Haversine(_Mapped):
    """An angle on the sphere grows with its chord."""

    def _map(self, X: Matrix) -> Doubles:
        if X.shape[1] != 2:
            raise ValueError("Haversine distance only valid in 2 dimensions: latitude and longitude.")
        latitude, longitude = np.array(to_dense(X).T, dtype=np.float64, order="C")
        width = np.cos(latitude)
        return np.stack([width * np.cos(longitude), width * np.sin(longitude), np.sin(latitude)], axis=1)

    def _to_native(self, distances: Doubles) -> Doubles:
        return 2 * np.sin(np.minimum(distances, np.pi) / 2)

    def _from_native(self, distances: Doubles) -> Doubles:
        return 2 * np.arcsin(np.minimum(distances / 2, 1))


class _Centred(_Mapped):
    """Correlation is the cosine of rows less their means."""

    def _map(self, X: Matrix) -> Doubles:
        X = to_dense(X)
        # Subtracting a member first turns a constant row into exact zeros.
        centred: Doubles = np.subtract(X, X[:, :1], dtype=np.float64)
        centred -= centred.mean(axis=1, keepdims=True)
        return centred


class _Whitened(_Mapped):
    """Mahalanobis's distance is Euclid's along axes whose outer products add up to its matrix."""

    def __init__(self, samples: Doubles, algorithm: str, axes: Doubles) -> None:
        self.axes, self.origin = axes, np.median(_few_rows(samples), axis=0).astype(np.float64)
        super().__init__(samples, NativeMetric("euclidean"), algorithm)

    def _map(self, X: Matrix) -> Doubles:
        # BLAS would round a row by its place in the matrix, and equal rows must stay equal.
        images: Doubles = np.einsum("ij,kj->ik", to_dense(X) - self.origin, self.axes, order="C")
        return images


def _whitening_axes(params: dict[str, Any], n_features: int) -> Doubles | None:
    """None unless the parameters give a positive semidefinite matrix of the right shape."""
    if params.get("VI") is None and params.get("V") is None:
        return None
    matrix = finite_doubles(np.linalg.inv(params["V"]) if params.get("VI") is None else params["VI"], "VI")
    if matrix.shape != (n_features, n_features):
        return None
    # With a unit diagonal, features on any scale are equally accurate.
    scales = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2 / scales / scales[:, None])
    if values[0] < -1e-12 * values[-1]:
        return None
    return np.ascontiguousarray(np.sqrt(values.clip(0))[:, None] * vectors.T * scales)


class _Rescaled(_Mapped):
    """Rows times a power of two, which is exact, where their own terms would overflow or underflow."""

    def __init__(self, samples: Matrix, native: NativeMetric, algorithm: str, factor: float) -> None:
        self.factor, self.degree = np.float64(factor), 2 if native.name == "sqeuclidean" else 1
        super().__init__(samples, native, algorithm)

    def _map(self, X: Matrix) -> Matrix:
        return X.astype(np.float64, copy=False) * self.factor

    def _to_native(self, distances: Doubles) -> Doubles:
        return distances * self.factor * self.factor ** (self.degree - 1)

    def _from_native(self, distances: Doubles) -> Doubles:
        return distances / self.factor / self.factor ** (self.degree - 1)


def _rescaling(X: Matrix, native: NativeMetric) -> float:
    """A power of two that brings the usual gap between rows near 1, or 1 if there is no need."""
    if native.name not in ("euclidean", "sqeuclidean", "nan_euclidean", "minkowski"):
        return 1
    if isinstance(X, np.ndarray):
        halves = _few_rows(X) / 2
        gaps = np.fmax.reduce(np.abs(halves[1:] - halves[:-1]), axis=1)
    else:
        gaps = np.abs(_few_rows(X.data))
    usual = sorted(gap for gap in gaps.tolist() if gap > 0) or [1]
    # An outlier widens two gaps.
    exponent = math.frexp(usual[len(usual) // 4])[1]
    if native.weights is not None:
        exponent += int(math.frexp(native.weights.max(initial=0))[1] / native.p)
    return 1 if abs(exponent) * native.p < _SAFE_EXPONENT else 2.0 ** -max(-1000, min(exponent, 1000))


def _few_rows(X: Doubles) -> Doubles:
    return X[:: len(X) // 16 + 1]


class _Balls(Searcher):
    """scikit-learn's tree, for a function that the user vouches for: it must obey the triangle inequality."""

    def __init__(self, tree: Any) -> None:
        super().__init__(PRECOMPUTED.index)
        self.tree = tree

    def nearest(self, X: Matrix, k: int, own: int | None, threads: int, report: Report | None) -> Neighbors:
        found = Neighbors(*self.tree.query(X, k + (own is not None)))
        return super().nearest(self._graph(found), k, own, threads, report)

    def within(
        self, X: Matrix, radii: Doubles, sort: bool, own: int | None, threads: int, report: Report | None
    ) -> Neighbors:
        rows, distances = self.tree.query_radius(X, radii * _SLACK, return_distance=True)
        found = Neighbors(np.concatenate(distances), np.concatenate(rows), np.array(list(map(len, rows))))
        return super().within(self._graph(found), radii, sort, own, threads, report)

    def _graph(self, found: Neighbors) -> Matrix:
        return as_matrix(found.graph("distance", len(self.tree.data)))


class _Pairwise(Searcher):
    """Computes the distances of a chunk of queries, and has the core choose among them."""

    def __init__(self, samples: Matrix, metric: Any, params: dict[str, Any]) -> None:
        super().__init__(PRECOMPUTED.index)
        self.samples, self.metric, self.params = samples, metric, params

    def nearest(self, X: Matrix, k: int, own: int | None, threads: int, report: Report | None) -> Neighbors:
        def search(chunk: Matrix, first: int) -> Neighbors:
            own_rows = None if own is None else own + first
            return PRECOMPUTED.nearest(self._distances(chunk), k, own_rows, threads, None)

        return self._in_chunks(search, X, report)

    def within(
        self, X: Matrix, radii: Doubles, sort: bool, own: int | None, threads: int, report: Report | None
    ) -> Neighbors:
        def search(chunk: Matrix, first: int) -> Neighbors:
            limits = radii if len(radii) == 1 else radii[first : first + chunk.shape[0]]
            own_rows = None if own is None else own + first
            return PRECOMPUTED.within(self._distances(chunk), limits, sort, own_rows, threads, None)

        return self._in_chunks(search, X, report)

    def _distances(self, X: Matrix) -> Matrix:
        if isinstance(self.metric, DistanceMetric):
            return as_matrix(self.metric.pairwise(X, self.samples))
        # On one thread, since the user's function may not be thread-safe.
        return as_matrix(pairwise_distances(X, self.samples, self.metric, **self.params))

    def _in_chunks(
        self, search: Callable[[Matrix, int], Neighbors], X: Matrix, report: Report | None
    ) -> Neighbors:
        room = min(_CHUNK_BYTES, get_config()["working_memory"] * 2**20)
        parts, step = [], max(1, int(room // (8 * self.samples.shape[0])))
        for first in range(0, X.shape[0], step):
            parts.append(search(X[first : first + step], first))
            if report:
                report("queries", (first + step) / X.shape[0], 0)
        return Neighbors(
            *(np.concatenate(column) for column in zip(*parts, strict=True) if column[0] is not None)
        )
