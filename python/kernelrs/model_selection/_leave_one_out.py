"""Each sample's prediction by the model that is fitted without it."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if

from kernelrs import _core
from kernelrs import _parameters as rules
from kernelrs._algebra.scores import decided
from kernelrs._threads import thread_count
from kernelrs._validation import Doubles, MatrixLike
from kernelrs.model_selection._chains import (
    LEAST_SQUARES,
    NEIGHBORS,
    SVMS,
    adopt_svm,
    is_indefinite,
    prepare_svm,
)
from kernelrs.model_selection._folds import Data, last_step
from kernelrs.model_selection._machines import preprocessed, require, require_independent_rows
from kernelrs.model_selection._scoring import Scoring
from kernelrs.svm import OneClassSVM

NAME = "leave_one_out"


def winners(model: Any, decisions: Doubles, *, break_ties: bool = False) -> NDArray[np.intp]:
    """The position of the class that a fitted classifier chooses, given its pairs' decision values."""
    found: Doubles = model._handle().decide(decisions, "scores" if break_ties else "label")
    return found.argmax(axis=1) if break_ties else found[:, 0].astype(np.intp)


def check_applicable(estimator: Any, groups: Any) -> None:
    model = last_step(estimator)[1]
    require(
        type(model) in SVMS + NEIGHBORS + LEAST_SQUARES,
        NAME,
        f"has no short cut for {type(model).__name__}. Use cross-validation with cv=LeaveOneOut().",
    )
    rules.check_parameters(model, model._rules)
    require_independent_rows(NAME, model, groups)
    if type(model) in SVMS:
        require(not is_indefinite(model), NAME, "needs a positive semidefinite kernel.")
        require(
            model.max_iter == -1 and model.max_time is None, NAME, "needs fits without max_iter or max_time."
        )


def leave_one_out(
    estimator: Any,
    X: MatrixLike,
    y: Any = None,
    *,
    method: str = "predict",
    sample_weight: ArrayLike | None = None,
    groups: Any = None,
) -> NDArray[Any]:
    """Each row's prediction by a fit on all the other rows, exactly, at a fraction of the cost.

    gamma, class weights and a pipeline's preprocessing are fixed on all rows, so steps that need y are
    refused. An SVM is refitted, from the full solution, only for the rows whose result is in doubt.

    Parameters
    ----------
    estimator : an SVM, LS-SVM or k-nearest-neighbours model of kernelrs, or a pipeline that ends in one
    X : array-like or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    method : {"predict", "decision_function", "predict_proba"}, default="predict"
        Only neighbours have "predict_proba".
    sample_weight : array-like of shape (n_samples,), default=None
        A row is left out with all of its weight.
    groups : None
        Refused, since a row's group would stay in the fit.

    Returns
    -------
    ndarray, as `method` returns it for X
    """
    rules.check_parameter(
        NAME, "method", method, rules.one_of("predict", "decision_function", "predict_proba")
    )
    check_applicable(estimator, groups)
    model = clone(last_step(estimator)[1])
    offered = hasattr(model, method) and (method != "predict_proba" or type(model) in NEIGHBORS)
    require(offered, NAME, f"cannot give {method} for {type(model).__name__}.")
    data = preprocessed(NAME, estimator, Data.checked(X, y, sample_weight))
    if type(model) in SVMS:
        return _of_svm(model, data, method)
    model.fit(*data)
    if type(model) in NEIGHBORS:
        held_out: NDArray[Any] = getattr(model, method)(None)
        return held_out
    require(model.n_basis is None, NAME, "needs n_basis=None, since a basis holds rows that are left out.")
    held_out = model.leave_one_out_decision_
    return decided(model.classes_, held_out) if is_classifier(model) and method == "predict" else held_out


def _of_svm(model: Any, data: Data, method: str) -> NDArray[Any]:
    threads, classifies = thread_count(model.n_jobs), is_classifier(model)
    if classifies:
        model.probability = False
    X, training_set = prepare_svm(model, data, threads)
    require(
        training_set[0][1] is not None, NAME, 'takes a Python kernel on this many rows only as "precomputed".'
    )
    n_classes = len(training_set[3])
    signs_only = method == "predict" and classifies and not (model.break_ties and n_classes > 2)
    fit, (samples, pairs, values), converged = _core.svm_leave_one_out(
        model._trainer(model._formulation()), training_set, signs_only=signs_only, threads=threads
    )
    if (warning := adopt_svm(model, fit, X)) or not converged:
        warnings.warn(warning or "A refit stalled short of tol.", ConvergenceWarning, stacklevel=3)
    decisions: Doubles = model._apply(data.X, "pairs")
    decisions[samples, pairs] = values
    if isinstance(model, OneClassSVM) and method == "predict":
        return np.where(decisions[:, 0] > 0, 1, -1)
    if not classifies:
        return decisions[:, 0]
    if method == "predict":
        return np.asarray(model.classes_[winners(model, decisions, break_ties=not signs_only)])
    if n_classes == 2:
        return -decisions[:, 0]
    return (
        np.asarray(model._handle().decide(decisions, "scores"))
        if model.decision_function_shape == "ovr"
        else decisions
    )


class _HeldOut(BaseEstimator):
    """Answers a scorer with leave-one-out predictions for the data that it holds, whatever X is."""

    def __init__(self, estimator: Any, data: Data) -> None:
        self.estimator, self.data = estimator, data

    def fit(self, X: MatrixLike, y: Any) -> _HeldOut:
        """A scorer takes only objects that have this method."""
        return self

    def _answer(self, method: str) -> NDArray[Any]:
        X, y, weights = self.data
        return leave_one_out(self.estimator, X, y, method=method, sample_weight=weights)

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        return self._answer("predict")


class _HeldOutRegressor(RegressorMixin, _HeldOut):
    pass


class _HeldOutClassifier(ClassifierMixin, _HeldOut):
    @property
    def classes_(self) -> NDArray[Any]:
        return np.unique(self.data.y)

    @available_if(lambda self: type(last_step(self.estimator)[1]) not in NEIGHBORS)
    def decision_function(self, X: MatrixLike) -> NDArray[Any]:
        return self._answer("decision_function")

    def predict_proba(self, X: MatrixLike) -> NDArray[Any]:
        return self._answer("predict_proba")


def leave_one_out_score(estimator: Any, data: Data, scoring: Any) -> float:
    """The score of all the held-out predictions together."""
    held_out = (_HeldOutClassifier if is_classifier(estimator) else _HeldOutRegressor)(estimator, data)
    return float(Scoring(held_out, scoring)(held_out, data))
