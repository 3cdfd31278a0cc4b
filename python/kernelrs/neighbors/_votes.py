"""The result of a search, and the weights of its votes. Nothing here depends on how it was found."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn import get_config

from kernelrs._validation import Doubles, Matrix

if TYPE_CHECKING:
    from kernelrs._core import _Ballots

type Indices = NDArray[np.int64]
type Weights = str | Callable[[NDArray[Any]], Any] | None


class Neighbors(NamedTuple):
    """Matrices with a row per query, or else vectors in which each query has `counts` entries."""

    distances: Doubles
    indices: Indices
    counts: Indices | None = None

    def first(self, k: int) -> Neighbors:
        """The result that a search for fewer neighbours would have had."""
        return Neighbors(self.distances[:, :k], self.indices[:, :k])

    def starts(self) -> Indices:
        if self.counts is None:
            return np.arange(0, self.indices.size + 1, self.indices.shape[1])
        return np.concatenate(([0], np.cumsum(self.counts)))

    def per_query(self, values: NDArray[Any]) -> NDArray[Any]:
        """One value per neighbour as scikit-learn lays it out: a matrix, or an array of arrays."""
        if self.counts is None:
            return values
        starts = self.starts().tolist()
        spans = map(slice, starts[:-1], starts[1:], strict=True)
        return np.fromiter(map(values.__getitem__, spans), object, len(self.counts))

    def graph(self, mode: str, n_samples: int) -> Matrix:
        values = self.distances.ravel() if mode == "distance" else np.ones(self.indices.size)
        starts = self.starts()
        kind = sp.csr_array if get_config()["sparse_interface"] == "sparray" else sp.csr_matrix
        return kind((values, self.indices.ravel(), starts), shape=(len(starts) - 1, n_samples))

    def ballots(self, weights: Weights, row_weights: Doubles | None) -> _Ballots:
        """What `_core`'s votes take. A vote weighs its distance's weight times its row's."""
        starts, rows = self.starts(), self.indices.ravel()
        factors = None if row_weights is None else row_weights[rows]
        if callable(weights):
            given = self._weigh_with(weights)
            return starts, rows, given if factors is None else given * factors
        if weights == "distance":
            with np.errstate(all="ignore"):
                inverses = (1.0 if factors is None else factors) / self.distances.ravel()
            # A row of no weight at distance 0 gives NaN, and must not silence the others.
            inverses[np.isnan(inverses)] = 0
            factors = _only_infinite(inverses, starts, 1.0 if factors is None else factors)
        return starts, rows, factors

    def _weigh_with(self, function: Callable[[NDArray[Any]], Any]) -> Doubles:
        given = function(self.per_query(self.distances.copy()))
        weights = np.array(given if self.counts is None else np.concatenate(list(given)), dtype=np.float64)
        if weights.shape != self.distances.shape or np.isnan(weights).any():
            raise ValueError("The `weights` function must return one number per distance, and no NaN.")
        return _only_infinite(weights.ravel(), self.starts(), 1.0)


def count_per_query(flags: NDArray[np.bool_], starts: Indices) -> Indices:
    totals: Indices = np.concatenate(([0], np.cumsum(flags)))
    return np.diff(totals[starts])


def _only_infinite(weights: Doubles, starts: Indices, instead: Doubles | float) -> Doubles:
    """Where a query has infinite weights, those neighbours alone vote, with the weights given `instead`."""
    is_infinite = np.isinf(weights)
    if not is_infinite.any():
        return weights
    has_infinite = count_per_query(is_infinite, starts) > 0
    return np.where(np.repeat(has_infinite, np.diff(starts)), is_infinite * instead, weights)
