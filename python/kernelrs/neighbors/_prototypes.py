"""The minimum-distance classifier, its piecewise-linear form, and template matching.

Nilsson, "Learning Machines" (1965); Duda and Hart, "Pattern Classification and Scene Analysis" (1973).
"""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, check_random_state

from kernelrs import _core
from kernelrs._estimator import Estimator
from kernelrs._kmeans import cluster_centers
from kernelrs._labels import encode_labels
from kernelrs._parameters import N_JOBS, NONE, RANDOM_STATE, Rule, instance_of, integer, one_of
from kernelrs._threads import thread_count
from kernelrs._validation import (
    Doubles,
    Matrix,
    MatrixLike,
    finite_doubles,
    to_core,
    validate_samples,
    validate_target,
    validate_weights,
)
from kernelrs.neighbors._searchers import Searcher, make_searcher

# Values in a chunk of queries, or of their distances.
_CHUNK = 1 << 22


def _common_features(X: Matrix, weights: Doubles) -> Doubles:
    """The set whose mean intersection with rows of 0 and 1 is greatest for its mean union with them."""
    shares = X.T @ (weights / weights.sum())
    order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    shared, chosen = shares[order].cumsum(), np.zeros(len(shares))
    if len(order):
        unions = np.arange(1, len(order) + 1) + shared[-1] - shared
        chosen[order[: (shared / unions).argmax() + 1]] = 1
    return chosen


def _commonest_values(X: Matrix, weights: Doubles) -> Doubles:
    """Each column's value of greatest weight, and the least such value in a tie."""
    entries = sp.coo_array(X)
    entries.eliminate_zeros()
    order = np.lexsort((entries.data, entries.col))
    columns, values = entries.col[order], entries.data[order]
    starts = np.flatnonzero((np.diff(columns, prepend=-1) != 0) | (np.diff(values, prepend=0) != 0))
    totals = np.add.reduceat(weights[entries.row[order]], starts)
    # Zero has the weight that the stored values leave.
    zeros = weights.sum() - np.bincount(columns[starts], totals, X.shape[1])
    columns = np.append(columns[starts], np.arange(len(zeros)))
    values = np.append(values[starts], np.zeros(len(zeros)))
    order = np.lexsort((values, -np.append(totals, zeros), columns))
    modes: Doubles = values[order[np.unique(columns[order], return_index=True)[1]]]
    return modes


class PrototypeClassifier(ClassifierMixin, Estimator):
    """Predicts the class of the nearest prototype.

    Parameters
    ----------
    n_prototypes : int, default=1
        Prototypes per class. One is the class's mean. More are k-means centres within the class, which gives
        piecewise-linear boundaries. A class with fewer distinct rows keeps those rows.
    prototypes : dict or array-like, default=None
        Templates to use instead: a dict from each label to one row or several, or an array of shape
        (n_classes, n_features) or (n_classes, n_templates, n_features) in the order of the sorted labels.
    metric : {"euclidean", "manhattan", "chebyshev", "cosine", "correlation", "hamming", "jaccard"}, \
default="euclidean"
        "correlation" is normalised correlation, which ignores a row's brightness and contrast. For "hamming",
        a prototype takes each feature's commonest value, and for "jaccard" it is a set of common features.
    random_state : int or RandomState, default=None
        Seeds the clustering.
    n_jobs : int, default=None
        The number of threads. None means all cores, within the limits of joblib and threadpoolctl.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    prototypes_ : ndarray of shape (n_all_prototypes, n_features)
        Class after class. A class whose rows all have zero weight has none, and is never predicted.
    prototype_labels_ : ndarray of shape (n_all_prototypes,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if `X` had column names.
    """

    _sources = ("prototypes_",)
    _rules: ClassVar[Mapping[str, Rule]] = {
        "n_prototypes": integer(1),
        "prototypes": NONE
        | instance_of(dict)
        | Rule("an array-like", lambda value: hasattr(value, "__len__")),
        "metric": one_of(
            "chebyshev", "correlation", "cosine", "euclidean", "hamming", "jaccard", "manhattan"
        ),
        "random_state": RANDOM_STATE,
        "n_jobs": N_JOBS,
    }

    def __init__(
        self,
        n_prototypes: int = 1,
        *,
        prototypes: Any = None,
        metric: str = "euclidean",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_prototypes = n_prototypes
        self.prototypes = prototypes
        self.metric = metric
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self, X: MatrixLike = None, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Find the prototypes, or check the given ones against the data.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Both may be left out when `prototypes` is a dict.
        sample_weight : array-like of shape (n_samples,), default=None
        """
        with self._fitting():
            if X is None and isinstance(self.prototypes, dict):
                X, y = np.atleast_2d(next(iter(self.prototypes.values()), []))[:1], list(self.prototypes)[:1]
            X = validate_samples(self, X, reset=True)
            _core.check_finite(to_core(X), "X", thread_count(self.n_jobs))
            self.classes_, labels = encode_labels(validate_target(self, y, X.shape[0]), self.n_jobs)
            weights = validate_weights(sample_weight, X.shape[0])
            groups = (
                self._learn(X, labels, weights) if self.prototypes is None else self._templates(X.shape[1])
            )
            self.prototypes_ = np.vstack(groups)
            self.prototype_labels_ = np.repeat(self.classes_, [len(group) for group in groups])
            self._fit_metric = self.metric
        return self

    def _learn(self, X: Matrix, labels: NDArray[np.int64], weights: Doubles) -> list[Doubles]:
        is_discrete = self.metric in ("hamming", "jaccard")
        if self.n_prototypes == 1 and not is_discrete:
            shares, threads = weights / weights.max(), thread_count(self.n_jobs)
            sums = _core.sum_by_group(labels, len(self.classes_), to_core(X), shares, threads)
            return [
                total[None, :-1] / total[-1] if total[-1] else np.empty((0, X.shape[1])) for total in sums
            ]
        rows_by_class = np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1])
        seeds = check_random_state(self.random_state)
        find = self._modes if is_discrete else cluster_centers
        return [find(X[rows], self.n_prototypes, weights[rows], seeds, self.n_jobs) for rows in rows_by_class]

    def _modes(self, X: Matrix, count: int, weights: Doubles, seeds: Any, n_jobs: int | None) -> Doubles:
        """A typical row for each cluster. These metrics compare for equality, which a mean never meets."""
        if not weights.any():
            return np.empty((0, X.shape[1]))
        X = (X != 0).astype(np.float32) if self.metric == "jaccard" else X
        clusters = np.zeros(len(weights), np.int64)
        if count > 1:
            centres = _core.UnitMap(np.ascontiguousarray(cluster_centers(X, count, weights, seeds, n_jobs)))
            clusters = centres.winners(to_core(X), thread_count(n_jobs))[0]
        members = (np.flatnonzero(clusters == cluster) for cluster in np.unique(clusters[weights > 0]))
        typical = _common_features if self.metric == "jaccard" else _commonest_values
        return np.array([typical(X[rows], weights[rows]) for rows in members])

    def _templates(self, n_features: int) -> list[Doubles]:
        given = self.prototypes
        if isinstance(given, dict):
            if missing := [label for label in self.classes_.tolist() if label not in given]:
                raise ValueError(f"prototypes has no template for the classes {missing}.")
            self.classes_ = np.array(sorted(given))
            given = [given[label] for label in sorted(given)]
        groups = [
            np.atleast_2d(finite_doubles(rows, "prototypes")) for rows in getattr(given, "values", given)
        ]
        if len(groups) != len(self.classes_):
            raise ValueError(f"prototypes has {len(groups)} entries, but y has {len(self.classes_)} classes.")
        if any(group.shape[1:] != (n_features,) or len(group) == 0 for group in groups):
            raise ValueError(f"Every class needs at least one template, with {n_features} features as X has.")
        return groups

    def _build_handle(self) -> Searcher:
        return make_searcher(self.prototypes_, self._fit_metric, {}, "auto")

    def _chunks(self, X: MatrixLike) -> Iterator[Matrix]:
        X = validate_samples(self, X, reset=False)
        if not self._handle().checks_queries:
            _core.check_finite(to_core(X), "X", thread_count(self.n_jobs))
        step = max(1, _CHUNK // max(self.prototypes_.shape))
        return (X[first : first + step] for first in range(0, X.shape[0], step))

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """The class of each row's nearest prototype, and the first such class in a tie."""
        searcher, threads = self._handle(), thread_count(self.n_jobs)
        nearest = [searcher.nearest(chunk, 1, None, threads, None).indices[:, 0] for chunk in self._chunks(X)]
        labels: NDArray[Any] = self.prototype_labels_[np.concatenate(nearest)]
        return labels

    def decision_function(self, X: MatrixLike) -> Doubles:
        """Minus the distance to each class's nearest prototype.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            With two classes, a vector: the distance to the first less the distance to the second.
        """
        searcher, threads, parts = self._handle(), thread_count(self.n_jobs), []
        present, starts = np.unique(np.searchsorted(self.classes_, self.prototype_labels_), return_index=True)
        for chunk in self._chunks(X):
            distances = searcher.within(chunk, np.array([np.inf]), False, None, threads, None).distances
            parts.append(np.full((chunk.shape[0], len(self.classes_)), -np.inf))
            parts[-1][:, present] = -np.minimum.reduceat(
                distances.reshape(chunk.shape[0], -1), starts, axis=1
            )
        scores = np.vstack(parts)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
