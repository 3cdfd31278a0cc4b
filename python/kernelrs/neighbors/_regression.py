"""Regression by the mean of the neighbours' targets."""

import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if

from kernelrs import _core
from kernelrs._parameters import Rule
from kernelrs._threads import thread_count
from kernelrs._validation import Doubles, MatrixLike, finite_doubles
from kernelrs.neighbors._base import SEARCH_ATTRIBUTES, SEARCH_PARAMETERS, can_grow
from kernelrs.neighbors._queries import KNeighborsBase, RadiusNeighborsBase
from kernelrs.neighbors._supervised import WEIGHTS, WEIGHTS_PARAMETER, KNeighborsSupervised, Supervised
from kernelrs.neighbors._votes import Indices, Neighbors, Weights


class _Regressor(RegressorMixin, Supervised):
    @available_if(can_grow)
    def partial_fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Add a copy of some rows, numbered after the earlier ones. The parameters are those of `fit`."""
        self._add(X, y, sample_weight, partial=True)
        return self

    def _take_targets(self, y: Any, n_samples: int, weights: Doubles | None, reset: bool) -> Doubles:
        return finite_doubles(self._target_columns(y, n_samples, reset, keeps_a_column=True), "y").copy()

    def _shaped(self, targets: Doubles) -> Doubles:
        return targets if self.outputs_2d_ else targets[:, 0]

    def _training_targets(self) -> Doubles:
        return self._shaped(self._handle().polls[0][0])

    def _predict_from(self, neighbors: Neighbors, running: bool = False) -> Doubles:
        [(targets, weights)] = self._handle().polls
        ballots = neighbors.ballots(self.weights, weights)
        if running:
            means = _running_means(neighbors.indices, ballots[2], targets)
        else:
            means = _core.vote_means(ballots, targets, thread_count(self.n_jobs))
        if (is_silent := np.isnan(means[:, 0])).any():
            means[is_silent] = self._without_votes(neighbors)
        return self._shaped(means)

    def _without_votes(self, neighbors: Neighbors) -> Doubles | float:
        raise NotImplementedError


def _running_means(rows: Indices, weights: Doubles | None, targets: Doubles) -> Doubles:
    votes = (np.ones(rows.size) if weights is None else weights).reshape(*rows.shape, 1)
    with np.errstate(invalid="ignore"):
        means: Doubles = (votes * targets[rows]).cumsum(axis=1) / votes.cumsum(axis=1)
    return means.reshape(rows.size, -1)


class KNeighborsRegressor(_Regressor, KNeighborsSupervised):
    __doc__ = f"""Predicts the mean target of the nearest training rows.

    Parameters
    ----------
    n_neighbors : int, default=5
    {WEIGHTS_PARAMETER}
    {SEARCH_PARAMETERS}

    Attributes
    ----------
    {SEARCH_ATTRIBUTES}
    """
    _rules: ClassVar[Mapping[str, Rule]] = {**KNeighborsBase._rules, "weights": WEIGHTS}

    def __init__(
        self,
        n_neighbors: int | None = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, verbose)
        self.n_neighbors = n_neighbors
        self.weights = weights

    def _without_votes(self, neighbors: Neighbors) -> Doubles:
        self._refuse_silent_weights(neighbors)
        [(targets, weights)] = self._handle().polls
        return np.asarray(np.average(targets, axis=0, weights=weights))

    @staticmethod
    def _default_score(y: NDArray[Any], predicted: NDArray[Any]) -> float:
        return float(r2_score(y, predicted))


class RadiusNeighborsRegressor(_Regressor, RadiusNeighborsBase):
    __doc__ = f"""Predicts the mean target of the training rows within a radius, or NaN if there are none.

    Parameters
    ----------
    radius : float, default=1.0
    {WEIGHTS_PARAMETER}
    {SEARCH_PARAMETERS}

    Attributes
    ----------
    {SEARCH_ATTRIBUTES}
    """
    _rules: ClassVar[Mapping[str, Rule]] = {**RadiusNeighborsBase._rules, "weights": WEIGHTS}

    def __init__(
        self,
        radius: float | None = 1.0,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, verbose)
        self.radius = radius
        self.weights = weights

    def _voters(self, X: MatrixLike | None) -> Neighbors:
        return self._within(X)

    def _without_votes(self, neighbors: Neighbors) -> float:
        message = "One or more samples have no neighbors within specified radius; predicting NaN."
        warnings.warn(message, stacklevel=4)
        return np.nan
