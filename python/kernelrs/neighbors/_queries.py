"""The two kinds of query: a number of neighbours, or all within a radius."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from kernelrs._parameters import NONE, Rule, integer, number
from kernelrs._validation import Matrix, MatrixLike
from kernelrs.neighbors._base import NeighborsBase
from kernelrs.neighbors._votes import Neighbors


class KNeighborsBase(NeighborsBase):
    _rules: ClassVar[Mapping[str, Rule]] = {**NeighborsBase._rules, "n_neighbors": integer(1) | NONE}
    n_neighbors: int | None

    def _nearest(self, X: MatrixLike | None, n_neighbors: int | None = None) -> Neighbors:
        queries, own = self._queries(X), 0 if X is None else None
        k = self._count(n_neighbors, X is None, queries)
        return self._search(self._handle().searcher.nearest, queries, k, own)

    def _count(self, n_neighbors: int | None, skips_own: bool, queries: Matrix) -> int:
        k: Any = self.n_neighbors if n_neighbors is None else n_neighbors
        if not isinstance(k, int | Integral):
            raise TypeError(f"n_neighbors does not take {type(k)} value, enter integer value")
        if k <= 0:
            raise ValueError(f"Expected n_neighbors > 0. Got {k}")
        if int(k) + skips_own > self.n_samples_fit_:
            raise ValueError(
                f"Expected n_neighbors {'<' if skips_own else '<='} n_samples_fit, but n_neighbors = {k}, "
                f"n_samples_fit = {self.n_samples_fit_}, n_samples = {queries.shape[0]}"
            )
        return int(k)

    def kneighbors(
        self, X: MatrixLike | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the nearest training rows, in order of distance and then of row number.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), default=None
            None asks for the neighbours of each training row among the others.
        n_neighbors : int, default=None
            None means the estimator's own.
        return_distance : bool, default=True

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Only if `return_distance`.
        indices : ndarray of shape (n_queries, n_neighbors)
        """
        found = self._nearest(X, n_neighbors)
        return (found.distances, found.indices) if return_distance else found.indices

    def kneighbors_graph(
        self, X: MatrixLike | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Matrix:
        """The result of `kneighbors` as a sparse matrix.

        Parameters
        ----------
        X, n_neighbors
            As in `kneighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the entries are ones or distances.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit_)
        """
        _check_mode(mode)
        return self._nearest(X, n_neighbors).graph(mode, self.n_samples_fit_)


class RadiusNeighborsBase(NeighborsBase):
    _rules: ClassVar[Mapping[str, Rule]] = {**NeighborsBase._rules, "radius": number(0, brackets="[]") | NONE}
    radius: float | None

    def _within(self, X: MatrixLike | None, radius: ArrayLike | None = None, sort: bool = False) -> Neighbors:
        queries, own = self._queries(X), 0 if X is None else None
        radii = np.array(self.radius if radius is None else radius, dtype=np.float64).ravel()
        if len(radii) not in (1, queries.shape[0]) or not (radii >= 0).all():
            raise ValueError("radius must be a non-negative number, or one such number per query.")
        return self._search(self._handle().searcher.within, queries, radii, bool(sort), own)

    def radius_neighbors(
        self,
        X: MatrixLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the training rows within a radius, those on the boundary included.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), default=None
            None asks for the neighbours of each training row among the others.
        radius : float or array-like of shape (n_queries,), default=None
            None means the estimator's own.
        return_distance : bool, default=True
        sort_results : bool, default=False
            Whether to order by distance and then row number, instead of by row number alone.

        Returns
        -------
        distances : ndarray of shape (n_queries,), of arrays
            Only if `return_distance`.
        indices : ndarray of shape (n_queries,), of arrays
        """
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True.")
        found = self._within(X, radius, sort_results)
        indices = found.per_query(found.indices)
        return (found.per_query(found.distances), indices) if return_distance else indices

    def radius_neighbors_graph(
        self,
        X: MatrixLike | None = None,
        radius: ArrayLike | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Matrix:
        """The result of `radius_neighbors` as a sparse matrix.

        Parameters
        ----------
        X, radius, sort_results
            As in `radius_neighbors`. Only distances are sorted.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the entries are ones or distances.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit_)
        """
        _check_mode(mode)
        return self._within(X, radius, sort_results and mode == "distance").graph(mode, self.n_samples_fit_)


def _check_mode(mode: str) -> None:
    if mode not in ("connectivity", "distance"):
        raise ValueError(
            f'Unsupported mode, must be one of "connectivity", or "distance" but got "{mode}" instead'
        )
