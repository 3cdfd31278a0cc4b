"""The criteria by name, each as a judge of candidates."""

import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier

from kernelrs import _parameters as rules
from kernelrs._validation import MatrixLike
from kernelrs.model_selection import _bounds, _smooth
from kernelrs.model_selection._engine import CrossValidator, candidates_of
from kernelrs.model_selection._folds import CV, Data, Parameters, configured, make_splits
from kernelrs.model_selection._kernel_gradient import added
from kernelrs.model_selection._leave_one_out import check_applicable, leave_one_out_score
from kernelrs.model_selection._machines import require
from kernelrs.model_selection._scoring import SCORING, Scoring
from kernelrs.model_selection._trials import Judge, Trial, by_cross_validation, concluded, noting_stalls

SMOOTH = ("radius_margin", "smoothed_span", "smoothed_validation_error")
LOSSES = {name: getattr(_smooth, name) for name in SMOOTH} | {
    name: getattr(_bounds, name) for name in ("xi_alpha", "gacv", "span_estimate", "srm_bound")
}
CRITERION = rules.one_of("cross_validation", "leave_one_out", *LOSSES) | rules.CALLABLE


def cross_validation(
    estimator: Any,
    X: MatrixLike,
    y: Any = None,
    *,
    scoring: Any = None,
    cv: Any = None,
    groups: Any = None,
    random_state: Any = 0,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The mean held-out score over the folds, for any estimator. Higher is better.

    Parameters
    ----------
    estimator : estimator
    X : array-like or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    scoring : str or callable, default=None
        None means the estimator's own `score`.
    cv : int, splitter or iterable, default=5
        A number means shuffled folds, stratified by class.
    groups : array-like of shape (n_samples,), default=None
        Rows of one group are never on both sides of a split.
    random_state : int or RandomState, default=0
    sample_weight : array-like of shape (n_samples,), default=None
        Goes to the scorer, and to each step that takes it.
    """
    rules.check_parameter("cross_validation", "scoring", scoring, SCORING)
    rules.check_parameter("cross_validation", "cv", cv, CV)
    data = Data.checked(X, y, sample_weight)
    splits = make_splits(cv, data, groups, is_classifier(estimator), random_state)
    validator = CrossValidator(estimator, data, splits, Scoring(estimator, scoring))
    scores = [cell.fit_error or cell.scores[0] for cell in validator.cells(candidates_of(estimator, [{}]))]
    for score in scores:
        if isinstance(score, Exception):
            raise score
    return float(np.mean(np.array(scores)))


def name_of(criterion: Any) -> str | None:
    """None for a function of the user's own."""
    if isinstance(criterion, str):
        return criterion
    is_ours = getattr(criterion, "__module__", "").startswith("kernelrs.model_selection")
    return criterion.__name__ if is_ours and CRITERION.accepts(criterion.__name__) else None


def make_judge(search: Any, data: Data, groups: Any, rng: np.random.RandomState) -> Judge:
    """The judge for a `KernelSearch`'s `criterion`, `scoring`, `cv` and `method`."""
    estimator, name, wants_gradient = search.estimator, name_of(search.criterion), search.method == "gradient"
    label = name or "A criterion of your own"
    has_folds = name in ("cross_validation", "smoothed_validation_error")
    require(
        not wants_gradient or name in (*SMOOTH, None),
        label,
        f"has no gradient. These do: {', '.join(SMOOTH)}.",
    )
    require(search.cv is None or has_folds, label, "does not use cv.")
    require(
        search.scoring is None or name in ("cross_validation", "leave_one_out"),
        label,
        "does not use scoring.",
    )
    splits = make_splits(search.cv, data, groups, is_classifier(estimator), rng) if has_folds else []
    if name == "cross_validation":
        scoring = Scoring(estimator, search.scoring)
        return by_cross_validation(CrossValidator(estimator, data, splits, scoring, keeps_folds=True))
    if name == "leave_one_out":

        def score(model: Any) -> tuple[float, None]:
            check_applicable(model, groups)
            return leave_one_out_score(model, data, search.scoring), None

        return functools.partial(_one_by_one, estimator, score)
    given: dict[str, Any] = {"sample_weight": data.weights, "return_gradient": wants_gradient or None}
    given |= {"cv": splits} if has_folds else {"groups": groups}
    options = {key: value for key, value in given.items() if value is not None}

    def negated(model: Any) -> tuple[float, Any]:
        result = LOSSES.get(name or "", search.criterion)(model, data.X, data.y, **options)
        return (-result[0], added(result[1], factor=-1)) if wants_gradient else (-result, None)

    return functools.partial(_one_by_one, estimator, negated)


def _one_by_one(
    estimator: Any, score: Callable[[Any], tuple[float, Any]], settings: Sequence[Parameters], seconds: float
) -> Iterator[tuple[int, Trial]]:
    deadline = time.perf_counter() + seconds
    for position, parameters in enumerate(settings):
        model, start, value, gradient, error = (
            configured(estimator, parameters),
            time.perf_counter(),
            math.nan,
            None,
            None,
        )
        if start >= deadline:
            raise TimeoutError
        with noting_stalls() as take_stall:
            try:
                value, gradient = score(model)
            except Exception as raised:
                error = raised
            stall = take_stall()
        trial = Trial(
            dict(parameters), float(value), math.nan, time.perf_counter() - start, gradient=gradient
        )
        yield position, concluded(trial, error, stall)
