"""Neighbour search over training rows that stay on the workers."""

from itertools import batched
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from kernelrs import _parameters as rules
from kernelrs._estimator import Estimator
from kernelrs._validation import Doubles, MatrixLike, validate_samples
from kernelrs.distributed._arrays import dask, gathered, in_row_blocks, note_features, numbered_blocks
from kernelrs.neighbors import NearestNeighbors

type Found = tuple[Doubles, NDArray[np.int64]]
# Results that one task merges, which bounds its memory however many blocks there are.
FAN_IN = 8
# An array of up to this size is searched here in less time than a round trip to its blocks takes.
GATHERED_BYTES = 1 << 22


def _search(model: NearestNeighbors, start: int, queries: Any, k: int) -> Found:
    distances, rows = model.kneighbors(queries, min(k, model.n_samples_fit_))
    return distances, rows + start


def _merge(parts: list[Found], k: int) -> Found:
    distances, rows = (np.hstack(side) for side in zip(*parts, strict=True))
    # The parts are in row order, so a stable sort gives ties to the lower row.
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1)


def _fit(X: MatrixLike, options: dict[str, Any]) -> NearestNeighbors:
    return NearestNeighbors(n_jobs=1, **options).fit(X)


class DistributedNeighbors(Estimator):
    """`NearestNeighbors` on the rows of a Dask array, with exactly its answers.

    Parameters
    ----------
    n_neighbors : int, default=5
    algorithm, metric, p, metric_params
        As for `NearestNeighbors`, except for `metric="precomputed"`.

    Attributes
    ----------
    n_samples_fit_ : int
    """

    _rules: ClassVar = {
        "n_neighbors": rules.integer(1),
        "metric": rules.Rule('a metric other than "precomputed"', lambda metric: metric != "precomputed"),
    }

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        algorithm: str = "auto",
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.metric = metric
        self.p = p
        self.metric_params = metric_params

    def fit(self, X: Any, y: Any = None) -> Self:
        """Indexes each block on the worker that holds it. Up to 4 MB are gathered. `y` is ignored."""
        with self._fitting():
            given, X, options = X, in_row_blocks(X), self.get_params()
            self._local, self._blocks = None, []
            if X.nbytes <= GATHERED_BYTES:
                self._local = NearestNeighbors(**options).fit(*gathered(X))
                self.n_samples_fit_ = self._local.n_samples_fit_
            else:
                starts, blocks = zip(*numbered_blocks(X), strict=True)
                indexes = dask.persist(*(dask.delayed(_fit)(block, options) for block in blocks))
                # Waiting for every block brings out its errors.
                self.n_samples_fit_ = sum(dask.compute(*(index.n_samples_fit_ for index in indexes)))
                self._blocks = list(zip(indexes, starts, strict=True))
            note_features(self, given, X.shape[1])
        return self

    def kneighbors(self, X: MatrixLike, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """The distances and global row numbers of the nearest rows, for queries that fit in this process."""
        check_is_fitted(self)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        rules.check_parameter("kneighbors", "n_neighbors", k, rules.integer(1, self.n_samples_fit_))
        samples = validate_samples(self, X, reset=False)
        if self._local is not None:
            return self._local.kneighbors(samples, k, return_distance)
        queries = dask.delayed(samples, traverse=False)
        parts = [dask.delayed(_search)(*block, queries, k) for block in self._blocks]
        while len(parts) > 1:
            parts = [dask.delayed(_merge)(list(group), k) for group in batched(parts, FAN_IN, strict=False)]
        distances, rows = parts[0].compute()
        return (distances, rows) if return_distance else rows
