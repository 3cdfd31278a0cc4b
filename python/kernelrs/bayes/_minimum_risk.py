"""The rule of least conditional risk (Wald, 1950)."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone

from kernelrs._algebra.scores import best_columns
from kernelrs._parameters import Rule
from kernelrs._validation import Doubles, MatrixLike, finite_doubles, validate_target
from kernelrs.bayes._wrapper import Wrapper


class MinimumRiskClassifier(Wrapper):
    """Takes the action whose expected loss is least under another classifier's probabilities.

    Parameters
    ----------
    estimator : classifier with `predict_proba`
        Its probabilities should be calibrated. Wrap it in `FrozenEstimator` if it is already fitted.
    loss_matrix : array-like of shape (n_classes, n_classes) or (n_classes + 1, n_classes)
        `loss_matrix[action, truth]`, both in the order of the sorted classes. An extra last row is the
        loss of rejecting the sample. The default is 0/1 loss.
    reject_label : default=-1
        What `predict` gives for a rejected sample. It must not be a class.

    Attributes
    ----------
    estimator_ : classifier
    classes_ : ndarray of shape (n_classes,)
    actions_ : ndarray of shape (n_actions,)
        The classes, and then `reject_label` if `loss_matrix` has a row for it.
    loss_matrix_ : ndarray of shape (n_actions, n_classes)
    """

    _rules: ClassVar = {
        "estimator": Rule("a classifier with predict_proba", lambda value: hasattr(value, "predict_proba"))
    }

    def __init__(
        self, estimator: Any, loss_matrix: ArrayLike | None = None, *, reject_label: Any = -1
    ) -> None:
        self.estimator = estimator
        self.loss_matrix = loss_matrix
        self.reject_label = reject_label

    def fit(self, X: MatrixLike, y: ArrayLike, **fit_params: Any) -> Self:
        """Fits a clone of the estimator, passing it `fit_params`."""
        with self._fitting():
            self._adopt(clone(self.estimator).fit(X, y, **fit_params))
            size = len(self.classes_)
            self.loss_matrix_ = (
                1 - np.eye(size)
                if self.loss_matrix is None
                else finite_doubles(self.loss_matrix, "loss_matrix").copy()
            )
            if self.loss_matrix_.shape not in ((size, size), (size + 1, size)):
                raise ValueError(
                    f"loss_matrix[action, truth] must have shape {size, size}, or {size + 1, size} with a "
                    f"reject action. Got {self.loss_matrix_.shape}."
                )
            self.actions_ = self.classes_ if len(self.loss_matrix_) == size else self._with_reject()
        return self

    def conditional_risk(self, X: MatrixLike) -> Doubles:
        """The expected loss of each action, of shape (n_samples, n_actions)."""
        risks: Doubles = self.predict_proba(X).dot(self.loss_matrix_.T)
        return risks

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """The action of least risk. A tie goes to the first, and so never to rejection."""
        best = self._best_actions(X)
        actions: NDArray[Any] = self.actions_.take(best)
        return actions

    def predict_proba(self, X: MatrixLike) -> Doubles:
        """The wrapped classifier's probabilities, on which the loss has no effect."""
        return np.asarray(self._handle().predict_proba(X))

    def mean_loss(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The mean loss that the rule's actions incur on labelled samples."""
        actions = self._best_actions(X)
        truths = validate_target(self, y, len(actions))[:, None] == self.classes_
        if not truths.any(axis=1).all():
            raise ValueError(f"y has labels that are not among the classes {self.classes_.tolist()}.")
        weights = None if sample_weight is None else finite_doubles(sample_weight, "sample_weight")
        return float(np.average(self.loss_matrix_[actions, truths.argmax(axis=1)], weights=weights))

    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy, with a rejected sample counted as wrong."""
        actions = self.predict(X)
        weights = None if sample_weight is None else finite_doubles(sample_weight, "sample_weight")
        return float(np.average(actions == validate_target(self, y, len(actions)), weights=weights))

    def _best_actions(self, X: MatrixLike) -> NDArray[np.intp]:
        return best_columns(-self.conditional_risk(X))

    def _with_reject(self) -> NDArray[Any]:
        if self.reject_label in self.classes_.tolist():
            raise ValueError(f"reject_label={self.reject_label!r} is one of the classes. Choose another.")
        kinds = {self.classes_.dtype.kind, np.asarray(self.reject_label).dtype.kind}
        # NumPy would turn a number among strings into a string, and booleans into numbers.
        alike = kinds <= set("iuf") or kinds == {"U"}
        return np.array([*self.classes_.tolist(), self.reject_label], dtype=None if alike else object)
