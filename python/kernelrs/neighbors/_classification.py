"""Classification by the neighbours' vote."""

import warnings
from collections.abc import Mapping
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import unique_labels

from kernelrs import _core
from kernelrs._labels import class_totals, encode_labels
from kernelrs._parameters import CLASS_WEIGHT, NONE, Rule, instance_of, one_of
from kernelrs._threads import thread_count
from kernelrs._validation import Doubles, MatrixLike, class_weights
from kernelrs.neighbors._base import SEARCH_ATTRIBUTES, SEARCH_PARAMETERS, can_grow
from kernelrs.neighbors._queries import KNeighborsBase, RadiusNeighborsBase
from kernelrs.neighbors._supervised import WEIGHTS, WEIGHTS_PARAMETER, KNeighborsSupervised, Supervised
from kernelrs.neighbors._votes import Indices, Neighbors, Weights

_VOTE_RULES = {
    "weights": WEIGHTS,
    "class_weight": CLASS_WEIGHT | instance_of(list),
    "ties": one_of("first", "nearest"),
}
_VOTE_PARAMETERS = f"""{WEIGHTS_PARAMETER}
    class_weight : dict, "balanced" or a list of them with one per output, default=None
        Multiplies the votes of each class.
    ties : {{"first", "nearest"}}, default="first"
        Which of the classes with the most votes wins: the first in `classes_`, as in scikit-learn, or the
        one with the nearest row."""
_VOTE_ATTRIBUTES = f"""classes_ : ndarray, or a list of them with one per output
    outputs_2d_ : bool
        Whether there are several outputs.
    {SEARCH_ATTRIBUTES}"""


class _Classifier(ClassifierMixin, Supervised):
    class_weight: Any
    ties: str

    @available_if(can_grow)
    def partial_fit(
        self, X: MatrixLike, y: ArrayLike, classes: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add a copy of some rows, numbered after the earlier ones.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`. Any batch may bring new classes.
        classes : array-like, or a list of them with one per output, default=None
            Classes to list in `classes_` although no row has them yet.
        """
        self._add(X, y, sample_weight, partial=True, announced=classes)
        return self

    def predict_proba(self, X: MatrixLike | None) -> Any:
        """Each class's share of the votes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), or None
            None predicts each training row from the others.

        Returns
        -------
        ndarray of shape (n_queries, n_classes), or a list of them with one per output
        """
        return self._proba_from(self._voters(X))

    def _take_targets(
        self, y: Any, n_samples: int, weights: Doubles | None, reset: bool, announced: Any = None
    ) -> Indices:
        columns = self._target_columns(y, n_samples, reset, keeps_a_column=False).T
        all_labels, all_classes, all_totals = [], [], []
        for output, column in enumerate(columns):
            classes, labels = encode_labels(column, self.n_jobs)
            known = [] if reset else [self._classes[output]]
            if announced is not None:
                known.append(np.asarray(announced[output] if self.outputs_2d_ else announced))
            if known:
                seen, classes = classes, _union(classes, known)
                labels = np.searchsorted(classes, seen)[labels].astype(np.int64, copy=False)
            totals = class_totals(labels, weights, len(classes), self.n_jobs)
            if not reset:
                positions = np.searchsorted(classes, self._classes[output])
                totals[positions] += self._class_totals[output]
                if len(positions) < len(classes):
                    self._batches = [
                        (X, _renumbered(old, output, positions), w) for X, old, w in self._batches
                    ]
            all_labels.append(labels)
            all_classes.append(classes)
            all_totals.append(totals)
        self._classes: list[NDArray[Any]] = all_classes
        self._class_totals: list[Doubles] = all_totals
        self.classes_ = all_classes if self.outputs_2d_ else all_classes[0]
        self._class_factors = self._weigh_classes()
        return np.stack(all_labels, axis=1) if self.outputs_2d_ else all_labels[0][:, None]

    def _weigh_classes(self) -> list[Doubles]:
        rules = (
            self.class_weight
            if isinstance(self.class_weight, list)
            else [self.class_weight] * len(self._classes)
        )
        if len(rules) != len(self._classes):
            raise ValueError(
                f"class_weight has {len(rules)} entries, but y has {len(self._classes)} outputs."
            )
        factors = []
        for rule, classes, totals in zip(rules, self._classes, self._class_totals, strict=True):
            factors.append(class_weights(rule, classes, np.arange(len(classes)), totals))
            if not factors[-1] @ totals > 0:
                raise ValueError("class_weight leaves no sample with a positive weight.")
        return factors

    def _polls(
        self, targets: NDArray[Any], weights: Doubles | None
    ) -> list[tuple[NDArray[Any], Doubles | None]]:
        polls = []
        for labels, factors in zip(np.ascontiguousarray(targets.T), self._class_factors, strict=True):
            is_plain = (factors == 1).all()
            polls.append(
                (labels, weights if is_plain else factors[labels] * (1 if weights is None else weights))
            )
        return polls

    def _shaped(self, columns: list[NDArray[Any]]) -> NDArray[Any]:
        return np.stack(columns, axis=1) if self.outputs_2d_ else columns[0]

    def _training_targets(self) -> NDArray[Any]:
        polls = self._handle().polls
        return self._shaped([classes[poll[0]] for classes, poll in zip(self._classes, polls, strict=True)])

    def _predict_from(self, neighbors: Neighbors, running: bool = False) -> NDArray[Any]:
        columns = []
        for output, (labels, weights) in enumerate(self._handle().polls):
            classes, ballots = self._classes[output], neighbors.ballots(self.weights, weights)
            earliest_wins, threads = self.ties == "nearest", thread_count(self.n_jobs)
            winners = _core.vote_winners(ballots, labels, len(classes), earliest_wins, running, threads)
            columns.append(classes[winners])
            if winners.min() < 0:
                columns[-1][winners < 0] = self._without_votes(neighbors, output, winners < 0)[0]
        return self._shaped(columns)

    def _proba_from(self, neighbors: Neighbors) -> Any:
        tables = []
        for output, (labels, weights) in enumerate(self._handle().polls):
            ballots = neighbors.ballots(self.weights, weights)
            tables.append(
                _core.vote_shares(ballots, labels, len(self._classes[output]), thread_count(self.n_jobs))
            )
            if (is_silent := np.isnan(tables[-1][:, 0])).any():
                tables[-1][is_silent] = self._without_votes(neighbors, output, is_silent)[1]
        return tables if self.outputs_2d_ else tables[0]

    def _without_votes(
        self, neighbors: Neighbors, output: int, is_silent: NDArray[np.bool_]
    ) -> tuple[Any, Doubles]:
        """The label and the probabilities of a query that got no vote."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _union(classes: NDArray[Any], others: list[NDArray[Any]]) -> NDArray[Any]:
    if any(other.dtype.kind != classes.dtype.kind for other in others):
        unique_labels(classes, *others)  # Refuses a mix of strings and numbers.
    return np.unique(np.concatenate([classes, *others]))


def _renumbered(labels: Indices, output: int, positions: NDArray[np.intp]) -> Indices:
    labels = labels.copy()
    labels[:, output] = positions[labels[:, output]]
    return labels


class KNeighborsClassifier(_Classifier, KNeighborsSupervised):
    __doc__ = f"""Predicts the class with the most votes among the nearest training rows.

    If all of them have zero class weight, every row votes.

    Parameters
    ----------
    n_neighbors : int, default=5
    {_VOTE_PARAMETERS}
    {SEARCH_PARAMETERS}

    Attributes
    ----------
    {_VOTE_ATTRIBUTES}
    """
    _rules: ClassVar[Mapping[str, Rule]] = {**KNeighborsBase._rules, **_VOTE_RULES}

    def __init__(
        self,
        n_neighbors: int | None = 5,
        *,
        weights: Weights = "uniform",
        class_weight: Any = None,
        ties: str = "first",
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
        self.class_weight = class_weight
        self.ties = ties

    def _without_votes(
        self, neighbors: Neighbors, output: int, is_silent: NDArray[np.bool_]
    ) -> tuple[Any, Doubles]:
        self._refuse_silent_weights(neighbors)
        totals = self._class_totals[output] * self._class_factors[output]
        return self._classes[output][totals.argmax()], totals / totals.sum()

    @staticmethod
    def _default_score(y: NDArray[Any], predicted: NDArray[Any]) -> float:
        return float((y == predicted).reshape(len(y), -1).all(axis=1).mean())


class RadiusNeighborsClassifier(_Classifier, RadiusNeighborsBase):
    __doc__ = f"""Predicts the class with the most votes among the training rows within a radius.

    Parameters
    ----------
    radius : float, default=1.0
    outlier_label : label, "most_frequent" or a list with one label per output, default=None
        The prediction for a query that gets no vote. With None, such a query is an error.
    {_VOTE_PARAMETERS}
    {SEARCH_PARAMETERS}

    Attributes
    ----------
    outlier_label_ : list with one label per output, or None
    {_VOTE_ATTRIBUTES}
    """
    _rules: ClassVar[Mapping[str, Rule]] = {
        **RadiusNeighborsBase._rules,
        **_VOTE_RULES,
        "outlier_label": NONE
        | Rule(
            "an int, a str or an array-like",
            lambda value: isinstance(value, Integral | str) or np.ndim(value) > 0,
        ),
    }

    def __init__(
        self,
        radius: float | None = 1.0,
        *,
        weights: Weights = "uniform",
        outlier_label: Any = None,
        class_weight: Any = None,
        ties: str = "first",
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
        self.outlier_label = outlier_label
        self.class_weight = class_weight
        self.ties = ties

    def _take_targets(
        self, y: Any, n_samples: int, weights: Doubles | None, reset: bool, announced: Any = None
    ) -> Indices:
        labels = super()._take_targets(y, n_samples, weights, reset, announced)
        self.outlier_label_ = None if self.outlier_label is None else self._outlier_labels(self.outlier_label)
        return labels

    def _outlier_labels(self, given: Any) -> Any:
        if isinstance(given, str) and given == "most_frequent":
            tallies = zip(self._classes, self._class_totals, self._class_factors, strict=True)
            # Balanced weights would make every class equally frequent.
            power = self.class_weight != "balanced"
            return [classes[np.argmax(totals * factors**power)] for classes, totals, factors in tallies]
        labels = list(given) if np.ndim(given) else [given] * len(self._classes)
        if len(labels) != len(self._classes):
            raise ValueError(
                f"outlier_label has {len(labels)} entries, but y has {len(self._classes)} outputs."
            )
        for classes, label in zip(self._classes, labels, strict=True):
            if np.ndim(label) or np.append(classes, label).dtype != classes.dtype:
                raise TypeError(
                    f"The outlier_label {label!r} is not a scalar of the classes' dtype, {classes.dtype}."
                )
        return labels

    def _voters(self, X: MatrixLike | None) -> Neighbors:
        return self._within(X, sort=self.ties == "nearest")

    def _without_votes(
        self, neighbors: Neighbors, output: int, is_silent: NDArray[np.bool_]
    ) -> tuple[Any, Doubles]:
        if self.outlier_label_ is None:
            raise ValueError(
                f"No neighbors found for test samples {np.flatnonzero(is_silent)!r}. "
                "Use a larger radius, or name a class for them in outlier_label."
            )
        label = self.outlier_label_[output]
        is_label = self._classes[output] == label
        if not is_label.any():
            message = f"Outlier label {label} is not in training classes, so outliers get no probability."
            warnings.warn(message, stacklevel=4)
        return label, is_label.astype(np.float64)
