"""One estimator for every pairing of a criterion with a method."""

import contextlib
import copy
import itertools
import math
import warnings
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MetaEstimatorMixin
from sklearn.utils import check_random_state, get_tags

from kernelrs import _parameters as rules
from kernelrs._estimator import all_or_nothing
from kernelrs._progress import progress_bar
from kernelrs._validation import MatrixLike, as_matrix, validate_weights
from kernelrs.kernels import RBF
from kernelrs.model_selection._criteria import CRITERION, make_judge
from kernelrs.model_selection._folds import (
    CV,
    Data,
    configured,
    fit_weighted,
    head_of,
    last_step,
    transformed,
)
from kernelrs.model_selection._methods import METHODS, Task
from kernelrs.model_selection._scoring import SCORING
from kernelrs.model_selection._space import Box, boxes_of
from kernelrs.model_selection._standardizer import moments
from kernelrs.model_selection._trials import BudgetSpent, Trials
from kernelrs.model_selection._tuned import Tuned

# For each box, unless a limit is given.
EVALUATIONS = 50
# Candidates without ranges go in batches: enough to share work, few enough to keep most if time ends.
BATCH = 32


class KernelSearch(MetaEstimatorMixin, Tuned):
    """Tunes an estimator by any criterion and any method, in the logarithms of its parameters.

    A candidate that fails or stalls is recorded, and the search goes on. Ctrl-C ends the search with a
    warning, and the best candidate so far is refitted.

    Parameters
    ----------
    estimator : estimator
    space : dict or list of dicts
        Maps a parameter's name to a range `(low, high)` or to a list of choices. The method runs once for
        each combination of choices. A range with a vector at either end is that of a vector, such as one
        gamma per feature. A list of dicts gives each kernel its own parameters.
    criterion : str or callable, default="cross_validation"
        "cross_validation", "leave_one_out", "xi_alpha", "gacv", "span_estimate", "srm_bound",
        "radius_margin", "smoothed_span" or "smoothed_validation_error". Or a positive loss to minimise,
        called as those functions are.
    method : {"pattern", "grid", "gradient", "annealing", "genetic"}, default="pattern"
        "gradient" needs one of the last three criteria.
    scoring : str or callable, default=None
        For "cross_validation" and "leave_one_out". None means the estimator's own score.
    cv : int, splitter or iterable, default=5
        For the criteria that use folds. A number means shuffled folds that keep each of the `groups`
        together.
    max_evaluations : int, default=None
        For all combinations of choices together. None means 50 for each, or no limit if there is a
        `max_time`. "grid" is the finest that fits this number.
    max_time : float, default=None
        Seconds for the search, without the refit.
    refit : bool, default=True
    random_state : int or RandomState, default=0
        Draws the folds, and the moves of "annealing" and "genetic".
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    best_params_ : dict
    best_score_ : float
        Higher is better, so errors and bounds are negated.
    best_estimator_ : estimator
        Only if `refit`.
    history_ : list of Trial
        Everything that was tried, in order.
    stop_reason_ : {"finished", "max_evaluations", "max_time", "interrupted"}
    feature_importances_ : ndarray of shape (n_features,)
        Only if the refitted kernel is an `RBF` with a gamma per feature: each gamma times its feature's
        variance, as shares of their sum.
    """

    _rules: ClassVar = {
        "estimator": rules.Rule("an estimator", lambda estimator: hasattr(estimator, "fit")),
        "space": rules.instance_of(dict) | rules.instance_of(list),
        "criterion": CRITERION,
        "method": rules.one_of(*METHODS),
        "scoring": SCORING,
        "cv": CV,
        "max_evaluations": rules.NONE | rules.integer(1),
        "max_time": rules.NONE | rules.POSITIVE,
        "refit": rules.BOOLEAN,
        "random_state": rules.RANDOM_STATE,
        "verbose": rules.VERBOSE,
    }

    def __init__(
        self,
        estimator: Any,
        space: dict[str, Any] | list[dict[str, Any]],
        *,
        criterion: Any = "cross_validation",
        method: str = "pattern",
        scoring: Any = None,
        cv: Any = None,
        max_evaluations: int | None = None,
        max_time: float | None = None,
        refit: bool = True,
        random_state: Any = 0,
        verbose: bool | int = False,
    ) -> None:
        self.estimator = estimator
        self.space = space
        self.criterion = criterion
        self.method = method
        self.scoring = scoring
        self.cv = cv
        self.max_evaluations = max_evaluations
        self.max_time = max_time
        self.refit = refit
        self.random_state = random_state
        self.verbose = verbose

    def _template(self) -> Any:
        return self.estimator

    def fit(
        self, X: MatrixLike, y: Any = None, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> Self:
        """Search, and refit the best candidate on all rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            Goes to the criterion, and to each step that takes it.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group are never on both sides of a split. Criteria without folds refuse them.
        """
        # Without an earlier model to keep, a refit that fails or is interrupted leaves the search's results.
        with all_or_nothing(self) if hasattr(self, "best_estimator_") else contextlib.nullcontext():
            data = self._choose(X, y, sample_weight, groups)
            if self.stop_reason_ == "interrupted":
                warnings.warn(
                    f"The search was interrupted after {len(self.history_)} evaluations.", stacklevel=2
                )
            if self.refit:
                best = configured(self.estimator, self.best_params_)
                self._adopt(fit_weighted(best, data.copied() if head_of(best) else data))
                self._rank_features(data)
        return self

    def _choose(self, X: MatrixLike, y: Any, sample_weight: ArrayLike | None, groups: Any) -> Data:
        with self._fitting(), progress_bar("KernelSearch", "score", self.verbose) as report:
            data, boxes = Data.checked(X, y, sample_weight), boxes_of(self.space)
            rng = check_random_state(self.random_state)
            planned = self.max_evaluations or sum(EVALUATIONS if box.ranges else 1 for box in boxes)
            trials = Trials(make_judge(self, data, groups, rng), math.inf, self.max_time, planned, report)
            try:
                self.stop_reason_ = self._search(boxes, trials, rng)
            except KeyboardInterrupt:
                if trials.best is None:
                    raise
                self.stop_reason_ = "interrupted"
            if (best := trials.best) is None:
                raise trials.failure()
            self.history_, self.best_params_, self.best_score_ = trials.history, best.params, best.score
            for name in ("best_estimator_", "feature_importances_"):
                self.__dict__.pop(name, None)
            if report:
                report("search", 1, best.score)
        return data

    def _search(self, boxes: list[Box], trials: Trials, rng: np.random.RandomState) -> str:
        """Each box gets an equal share of the evaluations and the seconds that are left."""
        points, boxes = [box.fixed for box in boxes if not box.ranges], [box for box in boxes if box.ranges]
        total, reason = self.max_evaluations or math.inf, "finished"
        trials.most = total
        try:
            for batch in itertools.batched(points, BATCH, strict=False):
                trials.run(batch)
        except BudgetSpent as spent:
            return str(spent)
        for remaining, box in zip(range(len(boxes), 0, -1), boxes, strict=True):
            budget = (
                math.ceil((total - len(trials.history)) / remaining) if self.max_evaluations else EVALUATIONS
            )
            trials.most = (
                len(trials.history) + budget if self.max_evaluations or not self.max_time else math.inf
            )
            trials.allow_share(1 / remaining)
            try:
                METHODS[self.method](Task(box, trials, budget, rng))
            except BudgetSpent as spent:
                reason = str(spent)
        return reason

    def _rank_features(self, data: Data) -> None:
        kernel = getattr(last_step(self.best_estimator_)[1], "kernel_", None)
        if isinstance(kernel, RBF) and np.ndim(kernel.gamma):
            X = as_matrix(transformed(head_of(self.best_estimator_), data).X)
            relevance = kernel.gamma * moments(X, validate_weights(data.weights, X.shape[0]))[1]
            self.feature_importances_ = relevance / (relevance.sum() or 1)

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), copy.deepcopy(get_tags(self.estimator))
        for name in ("estimator_type", "classifier_tags", "regressor_tags", "input_tags", "target_tags"):
            setattr(tags, name, getattr(inner, name))
        return tags
