"""Kohonen's self-organising map, and competitive learning as its special case."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.callback import with_callbacks
from sklearn.utils import check_random_state

from kernelrs import _core
from kernelrs import _parameters as rules
from kernelrs._estimator import Estimator
from kernelrs._progress import ProgressMixin
from kernelrs._threads import thread_count
from kernelrs._validation import (
    Doubles,
    Matrix,
    MatrixLike,
    finite_doubles,
    to_core,
    to_dense,
    validate_samples,
)
from kernelrs.kernels._bound import bands
from kernelrs.neural_network._shared import ARRAY_LIKE, shuffle

COUNT = rules.integer(1)
PAIR = rules.Rule(
    "a pair of them",
    lambda value: isinstance(value, tuple | list) and len(value) == 2 and all(map(COUNT.accepts, value)),
)
RATE = rules.number(0, 1, "(]")


class SelfOrganizingMap(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, ProgressMixin, Estimator
):
    """Units on a grid that learn to cover the samples, neighbours on the grid staying near one another.

    Each sample x pulls every unit w by ``rate * exp(-d**2 / (2 * sigma**2)) * (x - w)``, d being the
    unit's distance on the grid from the winner, the unit nearest to x. The rate and sigma fall
    geometrically to their final values.

    Parameters
    ----------
    grid : int or (int, int), default=(10, 10)
        The rows and columns of units, or the length of a chain. Units are numbered row by row.
    algorithm : {"online", "batch"}, default="online"
        "batch" moves each unit, once per epoch, to the mean of the samples weighted by the neighbourhood.
    sigma : float, default=None
        The neighbourhood's first width: by default half the grid's longer side. With 0 only the winner
        learns, which is competitive learning when online and Lloyd's k-means in batch.
    final_sigma : float, default=0.5
        Its last width, unless `sigma` is smaller.
    learning_rate : float or "mean", default=0.5
        The first rate of "online". With "mean" each unit is the weighted mean of all that has pulled it.
    final_learning_rate : float, default=0.01
        The last rate, unless `learning_rate` is smaller.
    max_iter : int, default=10
        The number of epochs.
    init : "sample" or array-like of shape (n_units, n_features), default="sample"
        The first weights: samples drawn at random, or these.
    shuffle : bool, default=True
        Whether each epoch takes the samples in a new order.
    random_state : int, RandomState or None, default=None
    verbose : bool, default=False
        Whether to show a progress bar.
    n_jobs : int, default=None
        Threads: all cores by default. Their number does not change the result.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_units, n_features)
        The units' weights.
    positions_ : ndarray of shape (n_units, 2)
        Each unit's row and column: ``positions_[predict(X)]`` places samples on the map.
    labels_ : ndarray of shape (n_samples,)
        The training samples' winners.
    inertia_, quantization_error_ : float
        The sum of their squared distances from those winners, and their mean distance.
    n_iter_, n_features_in_ : int
    feature_names_in_ : ndarray of str, if the samples had named columns
    """

    _sources = ("cluster_centers_",)
    _rules: ClassVar[dict[str, rules.Rule]] = {
        "grid": COUNT | PAIR,
        "algorithm": rules.one_of("online", "batch"),
        "sigma": rules.NONE | rules.NON_NEGATIVE,
        "final_sigma": rules.POSITIVE,
        "learning_rate": RATE | rules.one_of("mean"),
        "final_learning_rate": RATE,
        "max_iter": COUNT,
        "init": rules.one_of("sample") | ARRAY_LIKE,
        "shuffle": rules.BOOLEAN,
        "random_state": rules.RANDOM_STATE,
        "verbose": rules.VERBOSE,
        "n_jobs": rules.N_JOBS,
    }

    def __init__(
        self,
        grid: int | tuple[int, int] = (10, 10),
        *,
        algorithm: str = "online",
        sigma: float | None = None,
        final_sigma: float = 0.5,
        learning_rate: float | str = 0.5,
        final_learning_rate: float = 0.01,
        max_iter: int = 10,
        init: str | ArrayLike = "sample",
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        self.grid = grid
        self.algorithm = algorithm
        self.sigma = sigma
        self.final_sigma = final_sigma
        self.learning_rate = learning_rate
        self.final_learning_rate = final_learning_rate
        self.max_iter = max_iter
        self.init = init
        self.shuffle = shuffle
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs

    @with_callbacks
    def fit(self, X: MatrixLike, y: None = None) -> Self:
        """Train the map on dense or sparse samples `X`."""
        with self._fitting(), self._reporting("mean squared distance", X, None, None) as report:
            samples, threads = validate_samples(self, X, reset=True), thread_count(self.n_jobs)
            in_core, random = to_core(samples), check_random_state(self.random_state)
            shape = tuple(self.grid) if isinstance(self.grid, tuple | list) else (1, self.grid)
            units = self._first_units(samples, math.prod(shape), random)
            network, order = _core.UnitMap(units), np.arange(samples.shape[0], dtype=np.int64)
            sigma = max(shape) / 2 if self.sigma is None else self.sigma
            rate, masses = (
                (1.0, np.zeros(len(units)))
                if isinstance(self.learning_rate, str)
                else (self.learning_rate, None)
            )
            for epoch in range(self.max_iter):
                span = (epoch / self.max_iter, (epoch + 1) / self.max_iter)
                sigmas, rates = (
                    _decay(sigma, self.final_sigma, span),
                    _decay(rate, self.final_learning_rate, span),
                )
                if self.algorithm == "batch":
                    winners, squares = network.winners(in_core, threads)
                    sums = _core.sum_by_group(winners, len(units), in_core, None, threads)
                    _move_to_means(units, sums, shape, sigmas[1])
                    network, error = _core.UnitMap(units), float(squares.sum())
                else:
                    if self.shuffle:
                        shuffle(order, random, self.n_jobs)
                    error = network.learn(in_core, order, shape[1], sigmas, rates, masses, threads)
                self.n_iter_ = epoch + 1
                if report and report("epoch", span[1], error / len(order)):
                    break
            network.save(units)
            self.cluster_centers_, self.positions_ = units, np.indices(shape).reshape(2, -1).T
            winners, squares = self._build_handle().winners(in_core, threads)
            self.labels_, self.inertia_ = winners, float(squares.sum())
            self.quantization_error_ = float(np.sqrt(squares).mean())
        return self

    def predict(self, X: MatrixLike) -> NDArray[np.int64]:
        """The number of each sample's nearest unit."""
        return self._winners(X)[0]

    def transform(self, X: MatrixLike) -> Doubles:
        """Each sample's distance from each unit: shape (n_samples, n_units)."""
        network: _core.UnitMap = self._handle()
        return network.distances(to_core(validate_samples(self, X, reset=False)), thread_count(self.n_jobs))

    def score(self, X: MatrixLike, y: None = None) -> float:
        """Minus the sum of the samples' squared distances from their nearest units."""
        return -float(self._winners(X)[1].sum())

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _winners(self, X: MatrixLike) -> tuple[NDArray[np.int64], Doubles]:
        network: _core.UnitMap = self._handle()
        return network.winners(to_core(validate_samples(self, X, reset=False)), thread_count(self.n_jobs))

    def _build_handle(self) -> _core.UnitMap:
        return _core.UnitMap(np.ascontiguousarray(self.cluster_centers_, np.float64))

    def _first_units(self, samples: Matrix, n_units: int, random: np.random.RandomState) -> Doubles:
        if isinstance(self.init, str):
            rows = np.arange(samples.shape[0], dtype=np.int64)
            shuffle(rows, random, self.n_jobs)
            drawn = samples[np.resize(rows, n_units)]
            return finite_doubles(to_dense(drawn), "X")
        units = finite_doubles(self.init, "init").copy()
        if units.shape != (n_units, samples.shape[1]):
            raise ValueError(f"init has shape {units.shape}, but needs {(n_units, samples.shape[1])}.")
        return units

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _decay(first: float, last: float, fractions: tuple[float, float]) -> list[float]:
    return [first * (last / first) ** fraction if last < first else first for fraction in fractions]


def _move_to_means(units: Doubles, sums: Doubles, shape: tuple[int, ...], sigma: float) -> None:
    """The batch rule, given the sum and the number of each unit's samples. A unit that none reaches stays."""
    # A narrower neighbourhood is zero at the next unit.
    if sigma > 0.01:
        # The neighbourhood is a product of one along the columns and one along the rows.
        grid = sums.reshape(*shape, -1)
        for _ in shape:
            grid = _blurred(grid, sigma).swapaxes(0, 1)
        sums = grid.reshape(sums.shape)
    np.divide(sums[:, :-1], sums[:, -1:], out=units, where=sums[:, -1:] > 1e-30)


def _blurred(grid: Doubles, sigma: float) -> Doubles:
    """Along the first axis, in bands, since a long chain's whole matrix of weights would not fit."""
    places, lines = np.arange(len(grid)), grid.reshape(len(grid), -1)
    weights = np.exp(-0.5 * (places / sigma) ** 2)
    parts = [weights[abs(places[band, None] - places)] @ lines for band in bands(len(grid), len(grid))]
    return np.concatenate(parts).reshape(grid.shape)
