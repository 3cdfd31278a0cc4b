"""Splits of the data, and the rows of one split as a pipeline's last step sees them."""

import copy
from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, check_random_state, indexable
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import has_fit_parameter

from kernelrs import _parameters as rules
from kernelrs._labels import naming_mixed_labels
from kernelrs._validation import Doubles, MatrixLike, validate_weights
from kernelrs.svm._function_kernel import count

type Rows = NDArray[np.intp]
type Split = tuple[Rows, Rows]
type Parameters = Mapping[str, Any]

FOLDS = 5
CV = (
    rules.NONE
    | rules.integer(2)
    | rules.Rule(
        "a splitter or an iterable of splits",
        lambda cv: not isinstance(cv, str) and (hasattr(cv, "split") or hasattr(cv, "__iter__")),
    )
)


class Data(NamedTuple):
    X: MatrixLike
    y: Any
    weights: Doubles | None = None

    @classmethod
    def checked(cls, X: MatrixLike, y: Any, sample_weight: ArrayLike | None) -> Data:
        X, y = indexable(X, y)
        return cls(X, y, None if sample_weight is None else validate_weights(sample_weight, count(X)))

    def take(self, rows: Rows, columns: Rows | None = None) -> Data:
        """`columns` are the training rows, where X holds a value for each pair of samples."""
        X, y, weights = (None if values is None else _take(values, rows) for values in self)
        if columns is not None:
            if len(shape := np.shape(self.X)) != 2 or shape[0] != shape[1]:
                raise ValueError(f"X should be a square kernel matrix. Its shape is {shape}.")
            X = _safe_indexing(X, columns, axis=1)
        return Data(X, y, weights)

    def copied(self) -> Data:
        """For a step that may overwrite its input, as `copy=False` allows."""
        return self._replace(X=copy.deepcopy(self.X))


def _take(values: Any, rows: Rows) -> Any:
    return values[rows] if isinstance(values, np.ndarray) else _safe_indexing(values, rows)


def is_count(cv: Any) -> bool:
    return cv is None or isinstance(cv, Integral)


def has_classes(y: Any, classifies: bool) -> bool:
    with naming_mixed_labels(y):
        return classifies and y is not None and type_of_target(y, "y") in ("binary", "multiclass")


def fold_splitter(n_folds: int, stratified: bool, groups: Any) -> Any:
    if groups is None:
        return (StratifiedKFold if stratified else KFold)(n_folds)
    return (StratifiedGroupKFold if stratified else GroupKFold)(n_folds)


def numbered_splits(splitter: Any, data: Data, groups: Any) -> list[Split]:
    """Each side as row numbers, though the splitter may give masks."""

    def numbers(rows: ArrayLike) -> Rows:
        rows = np.asarray(rows)
        return np.arange(count(data.X))[rows] if rows.dtype == bool else rows

    return [(numbers(train), numbers(test)) for train, test in splitter.split(data.X, data.y, groups)]


def make_splits(cv: Any, data: Data, groups: Any, classifies: bool, random_state: Any) -> list[Split]:
    """Those of `cv`. A number of folds is dealt out at random, by class, with each group in one fold."""
    X, y, _ = data
    if not is_count(cv):
        splits = numbered_splits(check_cv(cv), data, groups)
        if not splits:
            raise ValueError("cv gave no splits. A generator can be used only once.")
        return splits
    stratified = has_classes(y, classifies)
    if groups is not None:
        n_folds = cv or max(2, min(FOLDS, len(np.unique(groups))))
        return list(fold_splitter(n_folds, stratified, groups).split(X, y, groups))
    n_samples = count(X)
    sizes = np.unique(y, return_counts=True)[1].tolist() if stratified else []
    # Scores such as ROC AUC need both classes in every fold.
    n_folds = cv or max(2, min(FOLDS, min(sizes) if len(sizes) == 2 else n_samples // 2))
    if n_folds > n_samples:
        raise ValueError(f"Cannot make {n_folds} folds of n_samples={n_samples}.")
    order = check_random_state(random_state).permutation(n_samples)
    if stratified:
        order = order[np.argsort(np.ravel(y)[order], kind="stable")]
    fold_of = np.argsort(order) % n_folds
    return [(np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in range(n_folds)]


def configured(estimator: Any, parameters: Parameters) -> Any:
    return clone(estimator).set_params(**clone(dict(parameters), safe=False))


def last_step(estimator: Any) -> tuple[str, Any]:
    """The prefix of the last step's parameters, and that step. An estimator is its own last step."""
    if type(estimator) is Pipeline:
        name, step = estimator.steps[-1]
        return f"{name}__", step
    return "", estimator


def head_of(estimator: Any) -> Any:
    """The steps before the last, or None."""
    return estimator[:-1] if type(estimator) is Pipeline and len(estimator) > 1 else None


def fit_weighted(estimator: Any, data: Data, method: str = "fit") -> Any:
    """Calls a fitting method. In a pipeline the weights go to every step that takes them."""
    names = [] if data.weights is None else _weight_arguments(estimator, required=method == "fit")
    with config_context(enable_metadata_routing=False):
        return getattr(estimator, method)(data.X, data.y, **dict.fromkeys(names, data.weights))


def _takes_weights(step: Any) -> bool:
    if not (hasattr(step, "fit") and has_fit_parameter(step, "sample_weight")):
        return False
    if not get_config()["enable_metadata_routing"]:
        return True
    requests = get_routing_for_object(step)
    # A step that routes to others, if only to its callbacks, lists its own requests beside theirs.
    if isinstance(requests, MetadataRouter):
        if (own := dict(requests).get("$self_request")) is None:
            return True
        requests = own.router
    return requests.fit.requests.get("sample_weight") is not False


def _weight_arguments(estimator: Any, required: bool) -> list[str]:
    if type(estimator) is not Pipeline:
        return ["sample_weight"] * (required or _takes_weights(estimator))
    return [
        f"{name}__{argument}"
        for name, step in estimator.steps
        for argument in _weight_arguments(step, required and step is estimator.steps[-1][1])
    ]


def fitted_head(head: Any, data: Data) -> tuple[Any, Data]:
    """A fitted copy of the steps before the last, and what the last step then trains on."""
    if head is None:
        return None, data
    head = clone(head)
    return head, data._replace(X=fit_weighted(head, data.copied(), "fit_transform"))


def transformed(head: Any, data: Data) -> Data:
    # The pipeline's own `transform` would refuse a last step that learns nothing, as not fitted.
    for _, step in head.steps if head else ():
        if step not in (None, "passthrough"):
            data = data._replace(X=step.transform(data.X))
    return data
