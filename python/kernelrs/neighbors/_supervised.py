"""What the classifiers and the regressors share."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_array, check_consistent_length

from kernelrs._parameters import CALLABLE, NONE, one_of
from kernelrs._validation import Doubles, MatrixLike, validate_target
from kernelrs.neighbors._base import Model, NeighborsBase
from kernelrs.neighbors._queries import KNeighborsBase
from kernelrs.neighbors._votes import Neighbors, Weights

WEIGHTS = one_of("distance", "uniform") | CALLABLE | NONE
WEIGHTS_PARAMETER = """weights : {"uniform", "distance"} or callable, default="uniform"
        "distance" weighs a vote by the inverse of its distance, and lets rows at distance 0 vote alone.
        A callable maps an array of distances to an array of weights."""


class Supervised(NeighborsBase):
    """Predicts in two steps, so that other code can bring its own neighbours to `_predict_from`."""

    weights: Weights

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Keep the training rows. A dense float array is read in place, so do not change it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The distances between the rows, if the metric is "precomputed".
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's vote. A row of zero weight takes no voter's place.
        """
        self._add(X, y, sample_weight, partial=False)
        return self

    def predict(self, X: MatrixLike | None) -> NDArray[Any]:
        """Predict from each query's neighbours.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), or None
            None predicts each training row from the others.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        return self._predict_from(self._voters(X))

    def _voters(self, X: MatrixLike | None) -> Neighbors:
        raise NotImplementedError

    def _predict_from(self, neighbors: Neighbors, running: bool = False) -> NDArray[Any]:
        """A prediction per query, or if `running`, one after each neighbour of each query."""
        raise NotImplementedError

    def _training_targets(self) -> NDArray[Any]:
        raise NotImplementedError

    def _target_columns(self, y: Any, n_samples: int, reset: bool, *, keeps_a_column: bool) -> NDArray[Any]:
        """`y` as a matrix. Records in `outputs_2d_` whether predictions are one too."""
        shape: tuple[int, ...] = (
            () if y is None else np.shape(y) if hasattr(y, "shape") else np.asarray(y).shape
        )
        is_matrix = len(shape) == 2 and (keeps_a_column or shape[1] > 1)
        if is_matrix:
            columns: NDArray[Any] = check_array(y, dtype=None, input_name="y")
            check_consistent_length(range(n_samples), columns)
        else:
            columns = validate_target(self, y, n_samples)[:, None]
        if reset:
            self.outputs_2d_ = is_matrix
        elif columns.shape[1] != (before := self._batches[0][1].shape[1]):
            raise ValueError(f"y has {columns.shape[1]} outputs, but earlier batches had {before}.")
        return columns


class KNeighborsSupervised(Supervised, KNeighborsBase):
    def _build_handle(self) -> Model:
        model, weights = super()._build_handle(), self._batches[0][2]
        if weights is None or weights.all():
            return model
        rows = np.flatnonzero(weights)
        is_given = self.effective_metric_ == "precomputed"
        searcher = model.searcher if is_given else self._searcher_among(model.samples[rows])
        return model._replace(electorate=(rows, searcher))

    def _voters(self, X: MatrixLike | None, n_neighbors: int | None = None) -> Neighbors:
        """The nearest rows that have weight. Bagging leaves rows out by giving them none."""
        if (electorate := self._handle().electorate) is None:
            return self._nearest(X, n_neighbors)
        (rows, searcher), queries = electorate, self._queries(X)
        if self.effective_metric_ == "precomputed":
            # A graph knows no further neighbours to take the places.
            if sp.issparse(queries):
                return self._nearest(X, n_neighbors)
            queries = queries.take(rows, axis=1)
        # Where too few rows have weight, all of them vote.
        k = min(self._count(n_neighbors, X is None, queries), len(rows) - (X is None))
        if not k:
            raise ValueError("Only one row has weight, so no other can vote for it.")
        distances, found, _ = self._search(searcher.nearest, queries, k + (X is None), None)
        found = rows[found]
        if X is None:
            others = (found == np.arange(len(found))[:, None]).argsort(axis=1, kind="stable")[:, :k]
            distances, found = np.take_along_axis(distances, others, 1), np.take_along_axis(found, others, 1)
        return Neighbors(distances, found)

    def _refuse_silent_weights(self, neighbors: Neighbors) -> None:
        """For queries without a vote: rows of no weight are an excuse, and the `weights` function is not."""
        ballots = neighbors.ballots(self.weights, None)
        if (
            callable(self.weights)
            and not np.reshape(ballots[2] != 0, neighbors.indices.shape).any(axis=1).all()
        ):
            # Code written for scikit-learn matches this message.
            raise ValueError(
                "All neighbors of some sample is getting zero weights. Please modify 'weights' to avoid this "
                "case if you are using a user-defined function."
            )

    def leave_one_out_scores(
        self, max_neighbors: int | None = None, score_func: Callable[[Any, Any], float] | None = None
    ) -> Doubles:
        """Score every number of neighbours up to a limit on the training rows, from a single search.

        Each row is predicted from the others, and all of the predictions are scored together.

        Parameters
        ----------
        max_neighbors : int, default=None
            None means `n_neighbors`.
        score_func : callable, default=None
            Takes the true and the predicted targets. None means that of `score`: accuracy, or R^2.

        Returns
        -------
        ndarray of shape (max_neighbors,)
            The score with `k` neighbours is at `k - 1`.
        """
        found, y = self._voters(None, max_neighbors), self._training_targets()
        score = score_func or self._default_score
        n_samples, limit = found.indices.shape
        if callable(self.weights):
            # The function may weigh a neighbour by the others, so every count is a new vote.
            predictions: Any = (self._predict_from(found.first(k + 1)) for k in range(limit))
        else:
            running = self._predict_from(found, running=True)
            predictions = running.reshape(n_samples, limit, *y.shape[1:]).swapaxes(0, 1)
        scores = np.array([score(y, predicted) for predicted in predictions], dtype=np.float64)
        # More neighbours than there are rows with weight change nothing.
        return np.pad(scores, (0, (max_neighbors or self.n_neighbors or 0) - limit), "edge")

    @staticmethod
    def _default_score(y: NDArray[Any], predicted: NDArray[Any]) -> float:
        raise NotImplementedError
