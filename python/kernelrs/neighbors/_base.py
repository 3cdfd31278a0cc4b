"""What the neighbour estimators share: the training rows, which may come in batches, and their search."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray
from sklearn.base import MultiOutputMixin
from sklearn.callback import with_callbacks
from sklearn.neighbors import BallTree, KDTree
from sklearn.utils import Tags

from kernelrs import _core
from kernelrs._estimator import Estimator
from kernelrs._parameters import N_JOBS, NONE, VERBOSE, Rule, instance_of, integer, number, one_of
from kernelrs._progress import ProgressMixin, progress_bar
from kernelrs._threads import thread_count
from kernelrs._validation import (
    Doubles,
    Matrix,
    MatrixLike,
    as_matrix,
    to_core,
    to_dense,
    validate_samples,
    validate_weights,
)
from kernelrs.neighbors._metrics import METRIC, effective_metric, usable_algorithm
from kernelrs.neighbors._searchers import Searcher, make_searcher
from kernelrs.neighbors._votes import Neighbors

SEARCH_PARAMETERS = """algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        Changes the time of a search, and never its result. "auto" chooses from the data and the queries.
        A callable metric is evaluated on every pair, unless "ball_tree" vouches for its triangle inequality.
    leaf_size : int, default=30
        Has no effect: a leaf is as large as suits the processor's vectors.
    metric : str, callable or DistanceMetric, default="minkowski"
        Any metric that scikit-learn's neighbours take, or "precomputed".
    p : float, default=2
        The power of the Minkowski metric.
    metric_params : dict, default=None
        Further arguments of the metric.
    n_jobs : int, default=None
        The number of threads. None means all cores, within the limits of joblib and threadpoolctl.
    verbose : bool, default=False
        Whether a search shows a progress bar."""

SEARCH_ATTRIBUTES = """effective_metric_, effective_metric_params_
        The metric in use and its arguments. Minkowski's special cases go by their own names.
    n_samples_fit_, n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if `X` had column names."""

# Samples, a row of targets for each, and their weights unless all are 1.
Batch = tuple[Matrix, NDArray[Any], Doubles | None]


class Model(NamedTuple):
    searcher: Searcher
    samples: Matrix
    # For each output or all of them: what the votes are for, and what each row's vote weighs.
    polls: list[tuple[NDArray[Any], Doubles | None]]
    # The rows that have weight and a search among them, if some have none.
    electorate: tuple[NDArray[np.intp], Searcher] | None = None


def can_grow(estimator: Any) -> bool:
    return bool(estimator.metric != "precomputed")


class NeighborsBase(ProgressMixin, MultiOutputMixin, Estimator):
    _rules: ClassVar[Mapping[str, Rule]] = {
        "algorithm": one_of("auto", "ball_tree", "brute", "kd_tree"),
        "leaf_size": integer(1),
        "metric": METRIC,
        "p": number(0, brackets="(]") | NONE,
        "metric_params": instance_of(dict) | NONE,
        "n_jobs": N_JOBS,
        "verbose": VERBOSE,
    }

    def __init__(
        self,
        algorithm: str,
        leaf_size: int,
        metric: Any,
        p: float | None,
        metric_params: dict[str, Any] | None,
        n_jobs: int | None,
        verbose: bool | int,
    ) -> None:
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.verbose = verbose

    @with_callbacks
    def _add(
        self, X: MatrixLike, y: Any, sample_weight: ArrayLike | None, *, partial: bool, **more: Any
    ) -> Self:
        """Fits, or adds to the rows if `partial`. `more` goes to `_take_targets`."""
        reset = not (partial and hasattr(self, "_batches"))
        with self._fitting(), self._reporting("", X, y, sample_weight) as report:
            X = self._take_samples(X, reset)
            weights = None
            if sample_weight is not None:
                # A later batch may have no weight at all, since the first has some.
                is_void = not reset and np.shape(sample_weight) == X.shape[:1] and not np.any(sample_weight)
                weights = np.zeros(X.shape[0]) if is_void else validate_weights(sample_weight, X.shape[0])
            if reset:
                self._batches: list[Batch] = []
            targets = self._take_targets(y, X.shape[0], weights, reset, **more)
            # Callers of `partial_fit` often reuse their buffer.
            batches = [*self._batches, (X.copy() if partial or sp.issparse(X) else X, targets, weights)]
            # Joining batches of like size keeps them few, and copies each row a logarithmic number of times.
            while len(batches) > 1 and 2 * len(batches[-1][1]) > len(batches[-2][1]):
                batches[-2:] = [_join(batches[-2:])]
            self._batches, self.n_samples_fit_ = batches, sum(len(batch[1]) for batch in batches)
            self._drop_handle()
            if report:
                report("batch", 1, 0)
        return self

    def _take_samples(self, X: MatrixLike, reset: bool) -> Matrix:
        tree = X if isinstance(X, BallTree | KDTree) else None
        if isinstance(X, NeighborsBase | BallTree | KDTree):
            X = X._handle().samples if isinstance(X, NeighborsBase) else np.asarray(X.data)
        X = validate_samples(self, X, reset=reset)
        if reset:
            metric, params = effective_metric(self.metric, self.p, self.metric_params)
            self.effective_metric_, self.effective_metric_params_ = metric, params
        if reset or sp.issparse(X):
            metric, params = self.effective_metric_, self.effective_metric_params_
            self._fit_method = usable_algorithm(self.algorithm, metric, params, sp.issparse(X))
        if tree is not None:
            self._check_metric_of(tree, X)
        self._check_values(X)
        if self.metric == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(
                f"Precomputed matrix must be square. Input is a {X.shape[0]}x{X.shape[1]} matrix."
            )
        return X

    def _check_metric_of(self, tree: Any, X: Matrix) -> None:
        """A tree does not say what its metric is, so compare some of its distances with ours."""
        from sklearn.metrics import pairwise_distances

        distances, rows = tree.query(X[:1], k=min(len(X), 32))
        ours = pairwise_distances(
            X[:1], X[rows[0]], metric=self.effective_metric_, **self.effective_metric_params_
        )
        if not np.allclose(distances, ours, rtol=1e-5, atol=1e-6 * abs(X[0]).max()):
            raise ValueError(
                f"The tree's metric is not {self.effective_metric_!r}. Give the estimator the same metric."
            )

    def _check_values(self, X: Matrix) -> None:
        if self.effective_metric_ == "nan_euclidean":
            if np.isinf(to_dense(X)).any():
                raise ValueError("Input X contains infinity.")
            return
        _core.check_finite(to_core(X), "X", thread_count(self.n_jobs))
        if (
            self.effective_metric_ == "precomputed"
            and (X if isinstance(X, np.ndarray) else X.data).min(initial=0) < 0
        ):
            raise ValueError("Negative values in data passed to precomputed distance matrix.")

    def _take_targets(self, y: Any, n_samples: int, weights: Doubles | None, reset: bool) -> NDArray[Any]:
        """A row of targets per sample, as the votes need them. Sets the attributes that describe them."""
        return np.empty((n_samples, 0))

    def _polls(
        self, targets: NDArray[Any], weights: Doubles | None
    ) -> list[tuple[NDArray[Any], Doubles | None]]:
        return [(targets, weights)]

    def _build_handle(self) -> Model:
        self._batches[:] = [_join(self._batches)]
        X, targets, weights = self._batches[0]
        return Model(self._searcher_among(X), X, self._polls(targets, weights))

    def _searcher_among(self, X: Matrix) -> Searcher:
        return make_searcher(X, self.effective_metric_, self.effective_metric_params_, self._fit_method)

    def _queries(self, X: MatrixLike | None) -> Matrix:
        model: Model = self._handle()
        if X is None:
            return model.samples
        if self.effective_metric_ == "precomputed":
            if (layout := getattr(X, "format", None) if sp.issparse(X) else None) in ("bsr", "dia", "dok"):
                raise TypeError(
                    f"The {layout!r} format is not supported due to its handling of explicit zeros."
                )
            # The columns are the training rows, whose names were not recorded.
            X = as_matrix(X)
            if X.shape[1] != self.n_samples_fit_:
                raise ValueError(
                    f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{self.n_samples_fit_} features as input: the distances to the training samples."
                )
        else:
            X = validate_samples(self, X, reset=False)
        if self._fit_method.endswith("tree") and sp.issparse(X):
            raise ValueError(f"{self._fit_method} does not take sparse queries. Use algorithm='auto'.")
        if not model.searcher.checks_queries:
            self._check_values(X)
        return X

    def _search(self, search: Callable[..., Neighbors], *arguments: Any) -> Neighbors:
        """Calls a searcher's method, adding the threads and the report."""
        threads = thread_count(self.n_jobs)
        if not self.verbose:
            return search(*arguments, threads, None)
        with progress_bar(f"{type(self).__name__} search", None, self.verbose) as report:
            return search(*arguments, threads, report)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags


def _join(batches: list[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    samples, targets, weights = zip(*batches, strict=True)
    X = (
        sp.vstack([sp.csr_array(X) for X in samples])
        if any(map(sp.issparse, samples))
        else np.vstack(samples)
    )
    if all(given is None for given in weights):
        return X, np.vstack(targets), None
    filled = [np.ones(len(rows)) if given is None else given for _, rows, given in batches]
    return X, np.vstack(targets), np.concatenate(filled)
