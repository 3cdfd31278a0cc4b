"""The most powerful test at a given false-alarm rate (Neyman and Pearson, 1933)."""

import math
import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.model_selection import StratifiedGroupKFold, check_cv
from sklearn.utils import _safe_indexing, get_tags, indexable

from kernelrs._algebra.scores import as_decision, class_labels, difference, logarithm
from kernelrs._parameters import Rule, number
from kernelrs._validation import Doubles, MatrixLike
from kernelrs.bayes._wrapper import Wrapper

# In order of preference: probabilities round to 0 and 1, and so tie where the others do not.
_SCORES = ("log_likelihood_ratio", "decision_function", "predict_proba")


class NeymanPearsonClassifier(Wrapper):
    """Detects one of two classes as often as it can while holding false alarms to a given rate.

    Of the n held-out scores of the other class, the threshold is the ceil((1 - false_alarm)(n + 1))-th
    smallest, and only a greater score raises an alarm. The rate is then met on average over training sets.

    Parameters
    ----------
    estimator : classifier
        The score is its `log_likelihood_ratio`, else its `decision_function`, else its log odds. Wrap it in
        `FrozenEstimator` if it is already fitted, and fit this on other data.
    false_alarm : float in (0, 1), default=0.05
    cv : int, splitter or iterable of splits, default=5
        With several splits the estimator is then fitted to all the data, and its scores are taken to be like
        those held out. With one split its model is kept, which makes the guarantee exact.
    pos_label : default=the second of the sorted classes
        The class to detect.

    Attributes
    ----------
    estimator_ : classifier
    classes_ : ndarray of shape (2,)
    pos_label_ : the class that is detected
    threshold_ : float
        On the score for `pos_label_`. Infinite, with a warning, if the samples are too few for the rate.
    false_alarm_, power_ : float
        The shares of held-out samples above the threshold, in the other class and in the detected one.
    """

    _rules: ClassVar = {
        "estimator": Rule(
            "a classifier with scores or probabilities",
            lambda value: any(hasattr(value, name) for name in _SCORES),
        ),
        "false_alarm": number(0, 1),
    }

    def __init__(
        self, estimator: Any, false_alarm: float = 0.05, *, cv: Any = 5, pos_label: Any = None
    ) -> None:
        self.estimator = estimator
        self.false_alarm = false_alarm
        self.cv = cv
        self.pos_label = pos_label

    def fit(self, X: MatrixLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fits the estimator and the threshold. Samples of one group are held out together."""
        with self._fitting():
            X, y, groups = indexable(X, y, groups)
            classes, labels = class_labels(self, y, 0 if y is None else len(y))  # type: ignore[arg-type]
            if len(classes) > 2:
                raise ValueError(
                    f"Only binary classification is supported, but y has {len(classes)} classes."
                )
            if self.pos_label is not None and self.pos_label not in classes.tolist():
                raise ValueError(f"pos_label={self.pos_label!r} is not one of {classes.tolist()}.")
            self._positive = 1 if self.pos_label is None else classes.tolist().index(self.pos_label)
            self.pos_label_, target = classes[self._positive], classes[labels]
            by_group = groups is not None and isinstance(self.cv, Integral)
            splitter = (
                StratifiedGroupKFold(self.cv) if by_group else check_cv(self.cv, target, classifier=True)
            )
            splits = [
                [np.arange(len(labels))[part] for part in split]
                for split in splitter.split(X, target, groups)
            ]
            scores = []
            for train, test in splits:
                if len(np.unique(labels[train])) < 2:
                    raise ValueError("A split leaves only one class to train on. Use other splits or groups.")
                model = clone(self.estimator).fit(self._part(X, train, train), target[train])
                scores.append(self._scorer(model)(self._part(X, test, train)))
            held_out = np.concatenate([test for _, test in splits])
            self._set_threshold(np.concatenate(scores), held_out, labels[held_out] == self._positive)
            # A model of some of a kernel matrix's columns could not read new rows of it.
            keeps_model = len(splits) == 1 and not get_tags(self.estimator).input_tags.pairwise
            self._adopt(model if keeps_model else clone(self.estimator).fit(X, target))
        return self

    def decision_function(self, X: MatrixLike) -> Doubles:
        """The score's distance from the threshold, signed so that it favours the second class."""
        excess = difference(self._handle()(X), self.threshold_)
        return excess if self._positive else -excess

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """`pos_label_` where the score exceeds the threshold, and the other class elsewhere."""
        alarms = self._handle()(X) > self.threshold_
        labels: NDArray[Any] = self.classes_.take(alarms if self._positive else ~alarms)
        return labels

    def _build_handle(self) -> Callable[[MatrixLike], Doubles]:
        return self._scorer(self.estimator_)

    def _scorer(self, model: Any) -> Callable[[MatrixLike], Doubles]:
        method, positive = next(name for name in _SCORES if hasattr(model, name)), self._positive

        def score(X: MatrixLike) -> Doubles:
            scores = np.asarray(getattr(model, method)(X), dtype=np.float64)
            scores = as_decision(logarithm(scores)) if method == "predict_proba" else scores
            return scores if positive else -scores

        return score

    def _part(self, X: MatrixLike, rows: NDArray[np.intp], train: NDArray[np.intp]) -> MatrixLike:
        part = _safe_indexing(X, rows)
        return _safe_indexing(part, train, axis=1) if get_tags(self.estimator).input_tags.pairwise else part

    def _set_threshold(self, scores: Doubles, rows: NDArray[np.intp], is_positive: NDArray[np.bool_]) -> None:
        null, signal = np.sort(scores[~is_positive]), scores[is_positive]
        # A sample that is held out twice is still one sample.
        count = len(np.unique(rows[~is_positive]))
        rank = count + 1 - math.floor(self.false_alarm * (count + 1) * (1 + 1e-12))
        if rank > count:
            warnings.warn(
                f"A false-alarm rate of {self.false_alarm} needs {math.ceil(1 / self.false_alarm) - 1} "
                f"held-out samples of the other class, but there are {count}. Nothing is detected.",
                stacklevel=3,
            )
        self.threshold_ = math.inf if rank > count else float(null[-(-rank * len(null) // count) - 1])
        self.false_alarm_, self.power_ = (
            float(np.mean(part > self.threshold_)) if len(part) else math.nan for part in (null, signal)
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
